# A training pod with the probe on. Its image needs nothing installed.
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
    # The folder, not the socket, which a restart of the daemon replaces.
    - name: warpwatch
      hostPath:
        path: /run/warpwatch
        type: DirectoryOrCreate
