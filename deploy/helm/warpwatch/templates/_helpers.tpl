{{/* The labels that select one part's pods. Takes the root and the part's name. */}}
{{- define "warpwatch.labels" -}}
app.kubernetes.io/name: warpwatch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "warpwatch.image" -}}
{{ required "image is not set: build deploy/Containerfile, push it, and give its name and tag" .Values.image | quote }}
{{- end }}

{{/* A map of settings as WARPWATCH_* variables, without the empty ones. */}}
{{- define "warpwatch.env" -}}
{{- range $name, $value := . }}
{{- if ne (toString $value) "" }}
- name: WARPWATCH_{{ $name | upper | replace "-" "_" }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "warpwatch.serverUrl" -}}
{{- if .Values.daemon.server -}}
{{ .Values.daemon.server }}
{{- else if .Values.server.enabled -}}
{{ .Values.server.tlsSecret | empty | ternary "http" "https" }}://{{ .Release.Name }}-server.{{ .Release.Namespace }}.svc:8642
{{- else -}}
{{ fail "the daemons have no server: set daemon.server to its URL, or server.enabled=true" }}
{{- end }}
{{- end }}
