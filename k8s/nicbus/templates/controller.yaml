{{- if .Values.controller.enabled -}}
{{- $own := .Values.controller -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "nicbus.controller.meta" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  replicas: {{ $own.replicas | int64 }}
  selector:
    matchLabels:
      {{- include "nicbus.controller.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "nicbus.controller.labels" . | fromYaml) (omit .Values.podLabels "app" "k8s-app") | toYaml | nindent 8 }}
      {{- with $own.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "nicbus.controller.serviceAccount" . }}
      automountServiceAccountToken: true
      enableServiceLinks: false
      {{- range $key := list "priorityClassName" "nodeSelector" "affinity" "tolerations" }}
      {{- if get $own $key }}
      {{- pick $own $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "nicbus.controller.selector" . | nindent 14 }}
      containers:
        - name: controller
          {{- include "nicbus.image" . | nindent 10 }}
          command: [nicbus, controller]
          args:
            - --v={{ .Values.logVerbosity }}
            - --log-format={{ .Values.args.logFormat | default "text" }}
            - --bind-address=:9177
            - --lease-namespace={{ .Release.Namespace }}
            - --lease-duration={{ $own.leaseDuration }}
            - --retired-node-grace={{ $own.retiredNodeGrace }}
          {{- with $own.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - { name: metrics, containerPort: 9177 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $own.resources | nindent 12 }}
          {{- include "nicbus.confined" 65532 | nindent 10 }}
{{- end }}
