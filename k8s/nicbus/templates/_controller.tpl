{{- define "nicbus.controller.name" -}}
{{ include "nicbus.fullname" . | trunc 52 | trimSuffix "-" }}-controller
{{- end }}

{{- define "nicbus.controller.serviceAccount" -}}
{{ .Values.controller.serviceAccount | default (include "nicbus.controller.name" .) }}
{{- end }}

{{/* None of the driver's names, or the DaemonSet and `nicbus check` would count these pods. */}}
{{- define "nicbus.controller.selector" -}}
app.kubernetes.io/name: {{ include "nicbus.name" . | trunc 52 | trimSuffix "-" }}-controller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nicbus.controller.labels" -}}
{{ include "nicbus.controller.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "nicbus.controller.meta" -}}
name: {{ include "nicbus.controller.name" . }}
labels:
  {{- include "nicbus.controller.labels" . | nindent 2 }}
{{- end }}
