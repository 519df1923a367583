{{- if ne (toString .Values.serviceAccount.create) "false" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nicbus.serviceAccount" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
