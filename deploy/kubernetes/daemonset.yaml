# One warpwatch daemon on each GPU node. docs/attribution.md has the steps.
apiVersion: v1
kind: Namespace
metadata:
  name: warpwatch
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: warpwatch
  namespace: warpwatch
---
# For pods' labels, owners and images. Without it, names come from the node alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: warpwatch
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: warpwatch
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: warpwatch
subjects:
  - kind: ServiceAccount
    name: warpwatch
    namespace: warpwatch
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: warpwatch
  namespace: warpwatch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: warpwatch
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: warpwatch
    spec:
      serviceAccountName: warpwatch
      # NVML reports the host's pids.
      hostPID: true
      # The GPU Operator's class and label. The class brings in the driver without taking a GPU.
      runtimeClassName: nvidia
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - operator: Exists
      # A Service named warpwatch would otherwise set WARPWATCH_PORT.
      enableServiceLinks: false
      containers:
        - name: daemon
          image: localhost/warpwatch:latest
          imagePullPolicy: IfNotPresent
          args: [daemon]
          envFrom:
            # WARPWATCH_SERVER, WARPWATCH_TOKEN and WARPWATCH_CLUSTER
            - secretRef:
                name: warpwatch
          env:
            - name: WARPWATCH_HOST
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: WARPWATCH_HOST_ROOT
              value: /host
            # Below the volume, so that the daemon creates it and only root can read it.
            - name: WARPWATCH_HOME
              value: /var/lib/warpwatch/node
            - name: WARPWATCH_KUBERNETES_API
              value: https://kubernetes.default.svc
          securityContext:
            # For other pods' /proc entries, the host's cgroup namespace, MIG instances and CUPTI's counters.
            privileged: true
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 20m
              memory: 128Mi
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: passwd, mountPath: /host/etc/passwd, readOnly: true}
            - {name: pod-logs, mountPath: /host/var/log/pods, readOnly: true}
            - {name: device-plugins, mountPath: /host/var/lib/kubelet/device-plugins, readOnly: true}
            - {name: state, mountPath: /var/lib/warpwatch}
            - {name: socket, mountPath: /run/warpwatch}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: proc, hostPath: {path: /proc}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: passwd, hostPath: {path: /etc/passwd}}
        - {name: pod-logs, hostPath: {path: /var/log/pods}}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins}}
        # On the host, so that unsent minutes outlive the pod.
        - {name: state, hostPath: {path: /var/lib/warpwatch, type: DirectoryOrCreate}}
        # Pods that mount this folder can be traced.
        - {name: socket, hostPath: {path: /run/warpwatch, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
