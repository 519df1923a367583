{{- /* Without the driver, a pod with a claim can't finish ending, and its NIC does not come back. */}}
{{- if not (and .Values.cleanup .Values.forceCleanup) -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "nicbus.fullname" . | trunc 46 | trimSuffix "-" }}-no-claims-in-use
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete{{ if .Values.cleanup }},pre-upgrade{{ end }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      {{- /* None of the driver's labels, or the DaemonSet and `nicbus check` would count this pod. */}}
      labels:
        {{- omit .Values.podLabels "app" | toYaml | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "nicbus.podSettings" . | nindent 6 }}
      {{- /* It goes where the driver does, cordoned or not, but never to a node that is down. */}}
      tolerations:
        - { operator: Exists, effect: NoSchedule }
      containers:
        - name: in-use
          {{- include "nicbus.image" . | nindent 10 }}
          command: [nicbus, in-use]
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          resources:
            {{- toYaml .Values.containerResources.publisher | nindent 12 }}
          {{- include "nicbus.confined" 65532 | nindent 10 }}
          volumeMounts:
            {{- include "nicbus.tokenMount" . | nindent 12 }}
      volumes:
        {{- include "nicbus.tokenVolume" . | nindent 8 }}
{{- end }}
