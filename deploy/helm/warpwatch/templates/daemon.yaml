{{- if .Values.daemon.enabled }}
{{- $daemon := .Values.daemon }}
{{- $platform := .Values.platform }}
{{- $operator := hasPrefix "gpu-operator" $platform }}
{{- $url := include "warpwatch.serverUrl" . }}
{{- if and (hasPrefix "http://" $url) (not .Values.allowPlainHttp) }}
{{- fail "the daemons would report unencrypted: use an https URL or server.tlsSecret, or set allowPlainHttp=true" }}
{{- end }}
{{- if and (eq $platform "device-plugin") (not $daemon.nodeSelector) }}
{{- fail "the device plugin labels no nodes: set daemon.nodeSelector to a label of the GPU nodes" }}
{{- end }}
{{- /* The home is below its volume, so that the daemon creates it and only root can read it. */}}
{{- $settings := dict "server" $url "cluster" .Values.cluster "allow_plain_http" .Values.allowPlainHttp
      "host_root" "/host" "home" "/var/lib/warpwatch/node" "socket" "/run/warpwatch/probe.sock"
      "kubernetes_api" ($daemon.readPods | ternary "https://kubernetes.default.svc" "")
      "ca_file" ($daemon.caSecret | empty | ternary "" "/etc/warpwatch/ca/ca.crt") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-daemon
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warpwatch.labels" (list . "daemon") | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "warpwatch.labels" (list . "daemon") | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: {{- include "warpwatch.labels" (list . "daemon") | nindent 8 }}
      {{- if eq $platform "gpu-operator-nri" }}
      annotations:
        # With its NRI plugin the Operator has no runtime class, and this brings in the driver.
        nvidia.cdi.k8s.io/container.daemon: management.nvidia.com/gpu=all
      {{- end }}
    spec:
      {{- if $daemon.readPods }}
      serviceAccountName: {{ .Release.Name }}-daemon
      {{- end }}
      automountServiceAccountToken: {{ $daemon.readPods }}
      # NVML reports the host's pids.
      hostPID: true
      {{- if and $daemon.runtimeClassName (has $platform (list "gpu-operator" "device-plugin")) }}
      # It brings in the driver without taking a GPU.
      runtimeClassName: {{ $daemon.runtimeClassName | quote }}
      {{- end }}
      {{- if or $operator $daemon.nodeSelector }}
      nodeSelector:
        {{- if $operator }}
        # The Operator waits only for pods that have this in a nodeSelector, not in an affinity.
        {{ .Values.gpuOperator.clientLabel }}: "true"
        {{- end }}
        {{- range $label, $value := $daemon.nodeSelector }}
        {{ $label | quote }}: {{ $value | quote }}
        {{- end }}
      {{- end }}
      {{- if eq $platform "gke" }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: cloud.google.com/gke-accelerator, operator: Exists}
      {{- end }}
      tolerations: {{ toJson $daemon.tolerations }}
      {{- with $daemon.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      # A Service named warpwatch would otherwise set WARPWATCH_PORT.
      enableServiceLinks: false
      {{- if or $operator (eq $platform "gke") }}
      # A container that starts before the driver is ready never sees it.
      initContainers:
        - name: wait-for-driver
          image: {{ include "warpwatch.image" . }}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources: {{ toJson $daemon.resources }}
          {{- if $operator }}
          command: [sh, -c, "until [ -f /run/nvidia/validations/toolkit-ready ]; do sleep 5; done"]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          volumeMounts:
            - {name: validations, mountPath: /run/nvidia/validations, readOnly: true}
          {{- else }}
          command: [/usr/local/nvidia/bin/nvidia-smi, -L]
          env:
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
          volumeMounts:
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
          {{- end }}
      {{- end }}
      containers:
        - name: daemon
          image: {{ include "warpwatch.image" . }}
          args: [daemon]
          envFrom:
            - secretRef: {name: {{ $daemon.secret | quote }}}
          env:
            - name: WARPWATCH_HOST
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- include "warpwatch.env" (mergeOverwrite $settings $daemon.settings) | trim | nindent 12 }}
            {{- if eq $platform "gke" }}
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
            {{- end }}
          securityContext:
            # For other pods' /proc entries, the host's cgroup namespace, MIG instances and CUPTI's counters.
            privileged: true
            readOnlyRootFilesystem: true
          resources: {{ toJson $daemon.resources }}
          volumeMounts:
            - {name: proc, mountPath: /host/proc, readOnly: true}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: passwd, mountPath: /host/etc/passwd, readOnly: true}
            - {name: pod-logs, mountPath: /host/var/log/pods, readOnly: true}
            - {name: device-plugins, mountPath: /host/var/lib/kubelet/device-plugins, readOnly: true}
            - {name: state, mountPath: /var/lib/warpwatch}
            - {name: socket, mountPath: /run/warpwatch}
            - {name: tmp, mountPath: /tmp}
            {{- if eq $platform "gke" }}
            - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
            {{- end }}
            {{- if $daemon.caSecret }}
            - {name: ca, mountPath: /etc/warpwatch/ca, readOnly: true}
            {{- end }}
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
        {{- if $operator }}
        - {name: validations, hostPath: {path: /run/nvidia/validations, type: DirectoryOrCreate}}
        {{- else if eq $platform "gke" }}
        # GKE mounts this by itself only into pods that take a GPU.
        - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia, type: Directory}}
        {{- end }}
        {{- with $daemon.caSecret }}
        # The certificate alone, since the same Secret may hold the server's key.
        - {name: ca, secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}}
        {{- end }}
{{- end }}
