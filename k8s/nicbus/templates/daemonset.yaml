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
      hostNetwork: true
      serviceAccountName: {{ include "nicbus.serviceAccount" . }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- range $key := list "dnsPolicy" "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" "tolerations" }}
      {{- if get $.Values $key }}
      {{- pick $.Values $key | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- include (ternary "nicbus.cleanupContainers" "nicbus.driverContainers" .Values.cleanup) . | nindent 6 }}
      volumes:
        - { name: bus, emptyDir: { medium: Memory } }
        - { name: status, emptyDir: { medium: Memory } }
        - name: token
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap:
                  name: kube-root-ca.crt
                  items: [{ key: ca.crt, path: ca.crt }]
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
