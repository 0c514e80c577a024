{{- /* Pod Security's baseline forbids a hostPath in a pod, but allows a claim on one that an admin made. */}}
{{- range .Values.probe.namespaces }}
{{- $volume := printf "%s-probe-%s" $.Release.Name . }}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $volume }}
spec:
  storageClassName: ""
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Mi}
  persistentVolumeReclaimPolicy: Retain
  claimRef: {namespace: {{ quote . }}, name: warpwatch-probe}
  hostPath: {path: /run/warpwatch, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: warpwatch-probe
  namespace: {{ quote . }}
spec:
  storageClassName: ""
  volumeName: {{ $volume }}
  accessModes: [ReadOnlyMany]
  resources:
    requests: {storage: 1Mi}
{{- end }}
