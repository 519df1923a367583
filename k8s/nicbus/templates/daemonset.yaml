apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "nicbus.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app: {{ include "nicbus.name" . | quote }}
  {{- $strategy := .Values.updateStrategy | default dict }}
  {{- /* A node with leftovers stays unready, and must not keep the others from their cleanup. */}}
  {{- if .Values.cleanup }}{{ $strategy = dict "rollingUpdate" (dict "maxUnavailable" "100%") }}{{ end }}
  minReadySeconds: {{ .Values.minReadySeconds | default 0 | int64 }}
  updateStrategy:
    type: {{ $strategy.type | default "RollingUpdate" }}
    {{- if ne (toString $strategy.type) "OnDelete" }}
    rollingUpdate:
      {{- /* Two pods on a node would fight over the ports, the sockets and the journal. */}}
      maxSurge: 0
      maxUnavailable: {{ dig "rollingUpdate" "maxUnavailable" .Values.maxUnavailable $strategy }}
    {{- end }}
  template:
    metadata:
      labels:
        {{- merge (omit .Values.podLabels "app") (include "nicbus.labels" . | fromYaml) | toYaml | nindent 8 }}
      annotations:
        {{- $default := dict "kubectl.kubernetes.io/default-container" (ternary "cleanup" "netagent" .Values.cleanup) }}
        {{- merge (deepCopy .Values.podAnnotations) $default | toYaml | nindent 8 }}
    spec:
      {{- include "nicbus.podSettings" . | nindent 6 }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- include (ternary "nicbus.cleanupContainers" "nicbus.driverContainers" .Values.cleanup) . | nindent 6 }}
      volumes:
        - { name: bus, emptyDir: { medium: Memory } }
        - { name: status, emptyDir: { medium: Memory } }
        {{- include "nicbus.tokenVolume" . | nindent 8 }}
        {{- with include "nicbus.metricsSecret" . }}
        {{- /* A missing Secret must not keep the driver from starting. */}}
        - { name: metrics-token, secret: { secretName: {{ quote . }}, optional: true } }
        {{- end }}
        - { name: bpf-programs, hostPath: { path: /sys/fs/bpf } }
        - { name: host-usr, hostPath: { path: /usr } }
        {{- $folders := dict
          "device-plugin" (print .Values.kubeletRootDir "/plugins/dra.net")
          "plugin-registry" (print .Values.kubeletRootDir "/plugins_registry")
          "nri-plugin" (dir .Values.nriSocket)
          "cdi" .Values.cdiDir
          "state" .Values.stateDir
          "pins" "/run/nicbus/pins"
          "pods" "/run/nicbus/pods"
          "netns" (include "nicbus.netnsDir" .)
          "dranet-run" "/var/run/dranet"
        }}
        {{- with .Values.cniResultsDir }}{{ $_ := set $folders "cni-results" . }}{{ end }}
        {{- range $name, $path := $folders }}
        - { name: {{ $name }}, hostPath: { path: {{ quote $path }}, type: DirectoryOrCreate } }
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
