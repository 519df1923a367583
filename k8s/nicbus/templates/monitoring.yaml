{{- define "nicbus.monitoringMeta" -}}
name: {{ include "nicbus.fullname" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- merge (deepCopy (.Values.monitoring.labels | default dict)) (((.Values.prometheus).monitor).labels | default dict) (include "nicbus.labels" . | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- $monitoring := .Values.monitoring | default dict }}
{{- $secret := include "nicbus.metricsSecret" . }}
{{- if and $secret (not $monitoring.tokenSecret) }}
{{- if .Values.args.metricsTokenFile }}
{{- fail "The PodMonitor can't read args.metricsTokenFile. Name the Secret that has that token in monitoring.tokenSecret" }}
{{- end }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $secret }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $secret | dig "data" "token" (randAlphaNum 43 | b64enc) | quote }}
{{- end }}
{{- if include "nicbus.podMonitor" . }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "nicbus.monitoringMeta" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app: {{ include "nicbus.name" . | quote }}
  podMetricsEndpoints:
    - port: metrics
      {{- with ((.Values.prometheus).monitor).interval }}
      interval: {{ quote . }}
      {{- end }}
      {{- with $secret }}
      authorization:
        credentials: { name: {{ quote . }}, key: token }
      {{- end }}
      {{- /* `namespace` and `pod` are those of the pod that has the device, not nicbus's own. */}}
      honorLabels: true
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
        - { action: replace, replacement: nicbus, targetLabel: job }
        - { action: labeldrop, regex: namespace|pod|container }
{{- end }}
{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "nicbus.monitoringMeta" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "nicbus.monitoringMeta" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  nicbus.json: {{ .Files.Get "files/dashboard.json" | fromJson | toJson | quote }}
{{- end }}
