{{- if .Values.server.enabled }}
{{- $server := .Values.server }}
{{- $name := printf "%s-server" .Release.Name }}
{{- $tls := not (empty $server.tlsSecret) }}
{{- if not (or $tls .Values.allowPlainHttp) }}
{{- fail "the server would listen unencrypted: set server.tlsSecret, or allowPlainHttp=true" }}
{{- end }}
{{- if and (gt (int $server.replicas) 1) (not (and $server.databaseSecret (eq $server.volume.accessMode "ReadWriteMany"))) }}
{{- fail "several servers must share a store and traces: set server.databaseSecret and server.volume.accessMode=ReadWriteMany" }}
{{- end }}
{{- /* With a database, each server has a home of its own. */}}
{{- $settings := dict "bind" "0.0.0.0" "allow_plain_http" .Values.allowPlainHttp
      "home" ($server.databaseSecret | empty | ternary "/var/lib/warpwatch/server" "/tmp/server")
      "trace_dir" "/var/lib/warpwatch/traces"
      "tls_cert" ($tls | ternary "/etc/warpwatch/tls/tls.crt" "")
      "tls_key" ($tls | ternary "/etc/warpwatch/tls/tls.key" "") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warpwatch.labels" (list . "server") | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  # An SQLite store has one server, and an old server must not write to a migrated one. The daemons spool meanwhile.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "warpwatch.labels" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warpwatch.labels" (list . "server") | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
        {{- range $label, $value := omit $server.nodeSelector "kubernetes.io/os" }}
        {{ $label | quote }}: {{ $value | quote }}
        {{- end }}
      tolerations: {{ toJson $server.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: {{ include "warpwatch.image" . }}
          args: [serve]
          {{- with compact (list $server.secret $server.databaseSecret) }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          env:
            - {name: HOME, value: /tmp}
            # The image asks for every GPU, which would tie the server to the node's driver.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- include "warpwatch.env" (mergeOverwrite $settings $server.settings) | trim | nindent 12 }}
          ports:
            - {name: api, containerPort: {{ $server.settings.port | default 8642 }}}
          # No liveness probe: it would cut a long migration short.
          readinessProbe:
            httpGet: {path: /healthz, port: api, scheme: {{ $tls | ternary "HTTPS" "HTTP" }}}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson $server.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/warpwatch}
            - {name: tmp, mountPath: /tmp}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/warpwatch/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: {{ $server.volume.existingClaim | default $name | quote }}}}
        - {name: tmp, emptyDir: {}}
        {{- if $tls }}
        - {name: tls, secret: {secretName: {{ $server.tlsSecret | quote }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warpwatch.labels" (list . "server") | nindent 4 }}
spec:
  type: {{ $server.serviceType }}
  selector: {{- include "warpwatch.labels" (list . "server") | nindent 4 }}
  ports:
    - {name: api, port: 8642, targetPort: api}
{{- if not $server.volume.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $server.volume.accessMode }}]
  {{- with $server.volume.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $server.volume.size | quote }}}
{{- end }}
{{- end }}
