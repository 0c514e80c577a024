# docs/install.md has the steps.

# Built from deploy/Containerfile, with its tag or digest. Required.
image: ""
imagePullSecrets: []

# What provides the GPUs: gpu-operator, gpu-operator-nri, gke or device-plugin.
platform: gpu-operator

# Tells this cluster's jobs from those of others that report to the same server.
cluster: ""

# Lets tokens and data cross the network unencrypted.
allowPlainHttp: false

gpuOperator:
  # The Operator turns this node label off to stop the daemon for a driver upgrade.
  # Before Operator 26.7, use nvidia.com/gpu.deploy.device-plugin.
  clientLabel: nvidia.com/gpu.deploy.client

daemon:
  enabled: true
  # The server's URL. Required unless this release runs the server.
  server: ""
  # A Secret of yours with WARPWATCH_TOKEN, a join token. Its other keys become variables too.
  secret: warpwatch
  # A Secret with ca.crt, if a private authority signed the server's certificate.
  caSecret: ""
  # Lists pods for their labels, owners and images. Without it, names come from the node alone.
  readPods: true
  # Only for gpu-operator and device-plugin. Empty if NVIDIA's runtime is the nodes' default.
  runtimeClassName: nvidia
  # Added to the platform's own. Required for device-plugin, which labels no nodes.
  nodeSelector: {}
  tolerations:
    - operator: Exists
  priorityClassName: ""
  # Any of docs/settings.md, such as {source: dcgm}.
  settings: {}
  resources:
    requests: {cpu: 20m, memory: 128Mi}

probe:
  # Each gets a claim, warpwatch-probe, that its pods can mount to be traceable.
  namespaces: []

server:
  enabled: false
  # More than one needs databaseSecret and a ReadWriteMany volume.
  replicas: 1
  # A kubernetes.io/tls Secret for RELEASE-server.NAMESPACE.svc. Required unless allowPlainHttp is set.
  tlsSecret: ""
  # A Secret with WARPWATCH_DATABASE, a PostgreSQL URL. Without it, the volume holds an SQLite store.
  databaseSecret: ""
  # A Secret whose keys become variables, for settings that hold passwords.
  secret: ""
  # Holds the traces, and the SQLite store. It outlives `helm uninstall`.
  volume:
    existingClaim: ""
    size: 50Gi
    storageClassName: ""
    accessMode: ReadWriteOnce
  serviceType: ClusterIP
  nodeSelector: {}
  tolerations: []
  settings: {}
  resources:
    requests: {cpu: 250m, memory: 512Mi}
