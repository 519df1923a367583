{{- define "nicbus.controller.monitoringMeta" -}}
name: {{ include "nicbus.controller.name" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- merge (deepCopy (.Values.monitoring.labels | default dict)) (((.Values.prometheus).monitor).labels | default dict) (include "nicbus.controller.labels" . | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- $monitoring := .Values.monitoring | default dict }}
{{- if and .Values.controller.enabled (include "nicbus.podMonitor" .) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "nicbus.controller.monitoringMeta" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nicbus.controller.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - { action: replace, replacement: nicbus-controller, targetLabel: job }
{{- end }}
{{- if and .Values.controller.enabled $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nicbus.controller.monitoringMeta" . | nindent 2 }}
spec:
  {{- .Files.Get "files/controller-alerts.yaml" | nindent 2 }}
{{- end }}
