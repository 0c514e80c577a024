# A training pod with the probe on. Its image needs nothing installed.
# List its namespace in the Helm chart's probe.namespaces, which makes the claim.
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  restartPolicy: Never
  containers:
    - name: train
      image: pytorch/pytorch
      command: [python, train.py]
      env:
        # This replaces a PYTHONPATH set by the image: list that one after it.
        - name: PYTHONPATH
          value: /run/warpwatch
      resources:
        limits:
          nvidia.com/gpu: 1
      volumeMounts:
        - name: warpwatch
          mountPath: /run/warpwatch
          readOnly: true
  volumes:
    # The node's /run/warpwatch. Pod Security's baseline would refuse it as a hostPath.
    - name: warpwatch
      persistentVolumeClaim:
        claimName: warpwatch-probe
        readOnly: true
