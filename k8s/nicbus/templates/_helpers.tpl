{{- define "nicbus.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "nicbus.fullname" -}}
{{- $name := include "nicbus.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- .Values.fullnameOverride | default $joined | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "nicbus.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "nicbus.fullname" .) }}
{{- end }}

{{- define "nicbus.user" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "nicbus.serviceAccount" . }}
{{- end }}

{{/* The Secret whose token shows the series that name a pod. Empty if there is none. */}}
{{- define "nicbus.metricsSecret" -}}
{{- if .Values.monitoring.tokenSecret }}{{ .Values.monitoring.tokenSecret }}
{{- else if and (include "nicbus.podMonitor" .) (not .Values.args.publicPodMetrics) }}
{{- include "nicbus.fullname" . }}-metrics
{{- end }}
{{- end }}

{{- define "nicbus.labels" -}}
app: {{ include "nicbus.name" . | quote }}
app.kubernetes.io/name: {{ include "nicbus.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- /* Monitors and scripts written for DraNet select by these two. */}}
k8s-app: {{ .Values.nameOverride | default "dranet" | quote }}
tier: node
{{- end }}

{{- define "nicbus.image" -}}
{{- $tagged := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
image: {{ list $tagged .Values.image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Not empty if there are to be PodMonitors. `prometheus.monitor` is DraNet's name for them. */}}
{{- define "nicbus.podMonitor" -}}
{{- $served := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PodMonitor" }}
{{- if or (.Values.monitoring).podMonitor (and $served ((.Values.prometheus).monitor).enabled) }}true{{ end }}
{{- end }}

{{/* One value of `args` as a flag's text. Helm reads every number as a float. */}}
{{- define "nicbus.flagValue" -}}
{{- if kindIs "slice" . }}{{ join "," . }}
{{- else if kindIs "map" . }}
{{- $pairs := list }}
{{- range $key, $value := . }}
{{- if kindIs "map" $value }}
{{- range $name, $inner := $value }}{{ $pairs = append $pairs (printf "%s.%s=%v" $key $name $inner) }}{{ end }}
{{- else }}{{ $pairs = append $pairs (printf "%s=%v" $key $value) }}{{ end }}
{{- end }}
{{- join "," $pairs }}
{{- else if kindIs "float64" . }}{{ int64 . }}
{{- else }}{{ . }}
{{- end }}
{{- end }}

{{/* Every command takes every flag, so all containers get the same. */}}
{{- define "nicbus.flags" -}}
args:
  - --v={{ .Values.logVerbosity }}
  - --hostname-override=$(NODE_NAME)
  - --bind-address=:{{ .Values.metricsPort | default 9177 }}
  - {{ print "--kubelet-root-dir=" .Values.kubeletRootDir | quote }}
  - {{ print "--nri-socket=" .Values.nriSocket | quote }}
  - {{ print "--cdi-dir=" .Values.cdiDir | quote }}
  - {{ print "--cni-results-dir=" (.Values.cniResultsDir | default "") | quote }}
  - --host-usr-dir=/host/usr
  {{- range $key, $value := .Values.args }}
  {{- /* As in DraNet's chart, an empty filter means the default one. */}}
  {{- if or (ne $key "filter") $value }}
  {{- $flag := regexReplaceAll "([a-z])([A-Z])" (replace "IBI" "IbI" $key) "${1}-${2}" | lower }}
  {{- if and (eq $key "sriovVFs") (kindIs "slice" $value) }}{{ $value = join "; " $value }}{{ end }}
  - {{ printf "--%s=%s" $flag (include "nicbus.flagValue" $value) | quote }}
  {{- end }}
  {{- end }}
  {{- range .Values.extraArgs }}
  - {{ quote . }}
  {{- end }}
env:
  {{- range $name, $field := dict "NODE_NAME" "spec.nodeName" "NODE_IP" "status.hostIP" "NODE_IPS" "status.hostIPs" }}
  - name: {{ $name }}
    valueFrom: { fieldRef: { fieldPath: {{ $field }} } }
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes the user id. */}}
{{- define "nicbus.confined" -}}
securityContext:
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  runAsNonRoot: {{ ne . 0 }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* Takes a quantity of memory. */}}
{{- define "nicbus.bytes" -}}
{{- $units := dict "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $unit := regexFind "[kKMGT]i?$" (toString .) }}
{{- mulf (toString . | trimSuffix $unit | float64) (get $units $unit | default 1) | int64 }}
{{- end }}

{{/*
Takes the chart's context and a service's name. A values file for DraNet asks for less memory
than a service uses, which would make the pod the first to be evicted.
*/}}
{{- define "nicbus.resources" -}}
{{- $own := get (first .).Values.containerResources (last .) | default dict }}
{{- $merged := mergeOverwrite (deepCopy $own) (deepCopy (first .).Values.resources) }}
{{- with dig "requests" "memory" "" $own }}
{{- $limit := dig "limits" "memory" "" $merged | default . }}
{{- $least := lt (include "nicbus.bytes" $limit | int64) (include "nicbus.bytes" . | int64) | ternary $limit . }}
{{- if or (lt (include "nicbus.bytes" $merged.requests.memory | int64) (include "nicbus.bytes" . | int64)) (ne (toString $least) (toString .)) }}
{{- $_ := set $merged.requests "memory" $least }}
{{- end }}
{{- end }}
{{- toYaml $merged }}
{{- end }}

{{/* Takes the chart's context and a service's name. */}}
{{- define "nicbus.service" -}}
{{- $ := index . 0 }}
{{- $name := index . 1 -}}
name: {{ $name }}
{{ include "nicbus.image" $ }}
command: [nicbus, {{ $name }}]
{{ include "nicbus.flags" $ }}
  {{- if and (eq $name "events") (include "nicbus.metricsSecret" $) }}
  - { name: NICBUS_METRICS_TOKEN_FILE, value: /run/nicbus/metrics/token }
  {{- end }}
resources:
  {{- include "nicbus.resources" . | nindent 2 }}
{{- /* A service rewrites its status file every 10 s, whether or not the node can work. */}}
livenessProbe:
  exec:
    command: [sh, -c, 'test -n "$(find /run/nicbus/status/{{ $name }}.json -mmin -1)"']
  initialDelaySeconds: 60
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 2
{{- end }}

{{/* Takes the chart's context, then the bus users whose passwords the container may see. */}}
{{- define "nicbus.serviceMounts" -}}
- { name: status, mountPath: /run/nicbus/status }
{{- range rest . }}
- { name: bus, subPath: bus/{{ . }}, mountPath: /run/nicbus/bus/{{ . }}, readOnly: true }
{{- end }}
{{- with (first .).Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "nicbus.tokenMount" -}}
- { name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
{{- end }}

{{- define "nicbus.tokenVolume" -}}
- name: token
  projected:
    sources:
      - serviceAccountToken: { path: token }
      - configMap:
          name: kube-root-ca.crt
          items: [{ key: ca.crt, path: ca.crt }]
{{- end }}

{{/* What the driver's pods and the hook's have in common. */}}
{{- define "nicbus.podSettings" -}}
hostNetwork: true
serviceAccountName: {{ include "nicbus.serviceAccount" . }}
automountServiceAccountToken: false
enableServiceLinks: false
{{- range $key := list "dnsPolicy" "priorityClassName" "imagePullSecrets" "nodeSelector" "affinity" }}
{{- if get $.Values $key }}
{{ pick $.Values $key | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "nicbus.netnsDir" -}}
{{ .Values.netnsDir | default "/var/run/netns" | clean }}
{{- end }}

{{- define "nicbus.kernelMounts" -}}
- { name: state, mountPath: /var/lib/nicbus }
{{- /* A pin must outlive the container that made it. */}}
- { name: pins, mountPath: /run/nicbus/pins, mountPropagation: Bidirectional }
- { name: netns, mountPath: /run/netns, mountPropagation: HostToContainer }
{{- /* netagent searches /run/netns, but opens a sandbox by the path that the runtime gives. */}}
{{- $netns := include "nicbus.netnsDir" . }}
{{- if not (has $netns (list "/run/netns" "/var/run/netns")) }}
- { name: netns, mountPath: {{ quote $netns }}, mountPropagation: HostToContainer }
{{- end }}
- { name: bpf-programs, mountPath: /sys/fs/bpf, mountPropagation: HostToContainer }
- { name: dranet-run, mountPath: /run/dranet, readOnly: true }
{{- end }}
