{{- define "tidepool.runnersNamespace" -}}
{{ .Values.runners.namespace | default (printf "%s-runners" .Release.Name) }}
{{- end }}

{{- define "tidepool.selector" -}}
app.kubernetes.io/name: tidepool
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The metadata of an object in the runners' namespace. Takes the root and a suffix for its name. */}}
{{- define "tidepool.runnersMetadata" -}}
{{- $root := index . 0 -}}
name: {{ $root.Release.Name }}{{ index . 1 }}
namespace: {{ include "tidepool.runnersNamespace" $root }}
labels: {{- include "tidepool.selector" $root | nindent 2 }}
{{- end }}

{{/* Not the server's name, or its service would select workers too. */}}
{{- define "tidepool.workerSelector" -}}
app.kubernetes.io/name: tidepool-worker
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tidepool.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Entries of a container's env. Takes the settings by their variables. */}}
{{- define "tidepool.settings" -}}
{{- range $name, $value := . }}
- name: {{ quote $name }}
  value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
{{- end }}
{{- end }}
