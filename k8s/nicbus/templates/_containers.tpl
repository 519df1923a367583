{{- define "nicbus.driverContainers" -}}
initContainers:
  - name: bus-init
    {{- include "nicbus.image" . | nindent 4 }}
    {{- /* The kubelet may run this again, which must not change a running server's passwords. */}}
    command:
      - sh
      - -ec
      - "[ -e /run/nicbus/done ] || nicbus bus-init --bus-port={{ .Values.busPort }}; touch /run/nicbus/done"
    resources:
      {{- toYaml .Values.containerResources.events | nindent 6 }}
    {{- include "nicbus.confined" 65532 | nindent 4 }}
    volumeMounts:
      - { name: bus, mountPath: /run/nicbus }
  - name: nats
    restartPolicy: Always
    {{- include "nicbus.image" . | nindent 4 }}
    command: [nats-server, --config, /run/nicbus/bus/server/nats.conf]
    resources:
      {{- toYaml .Values.containerResources.nats | nindent 6 }}
    {{- /* The kernel accepts connections for a frozen server too, so wait for its greeting. */}}
    livenessProbe:
      exec:
        command: [bash, -c, "read -rt 8 </dev/tcp/127.0.0.1/{{ .Values.busPort }}"]
      initialDelaySeconds: 60
      periodSeconds: 30
      timeoutSeconds: 10
      failureThreshold: 2
    {{- include "nicbus.confined" 65532 | nindent 4 }}
    volumeMounts:
      - { name: bus, subPath: bus/server, mountPath: /run/nicbus/bus/server }
containers:
  - {{ include "nicbus.service" (list . "netagent") | indent 4 | trim }}
    securityContext:
      privileged: true
      runAsUser: 0
      readOnlyRootFilesystem: true
    volumeMounts:
      {{- include "nicbus.kernelMounts" . | nindent 6 }}
      {{- include "nicbus.serviceMounts" (list . "netagent" "tap") | nindent 6 }}
  - {{ include "nicbus.service" (list . "plugin") | indent 4 | trim }}
    {{- /* The kubelet's and the runtime's sockets are root's. */}}
    {{- include "nicbus.confined" 0 | nindent 4 }}
      {{- with .Values.pluginSELinuxType }}
      {{- /* With no level it gets categories of its own, and so may the volumes that it shares. */}}
      seLinuxOptions: { type: {{ quote . }}, level: s0 }
      {{- end }}
    volumeMounts:
      - { name: device-plugin, mountPath: {{ print .Values.kubeletRootDir "/plugins/dra.net" | quote }} }
      - { name: plugin-registry, mountPath: {{ print .Values.kubeletRootDir "/plugins_registry" | quote }} }
      - { name: nri-plugin, mountPath: {{ dir .Values.nriSocket | quote }}, readOnly: true }
      - { name: cdi, mountPath: {{ quote .Values.cdiDir }} }
      {{- with .Values.cniResultsDir }}
      - { name: cni-results, mountPath: {{ quote . }}, readOnly: true }
      {{- end }}
      {{- /* Only to see whether the node has the `test` program that the CDI hook runs. */}}
      - { name: host-usr, mountPath: /host/usr, readOnly: true }
      - { name: pods, mountPath: /run/nicbus/pods }
      - { name: dranet-run, mountPath: /run/dranet, readOnly: true }
      {{- include "nicbus.tokenMount" . | nindent 6 }}
      {{- include "nicbus.serviceMounts" (list . "plugin" "tap") | nindent 6 }}
  - {{ include "nicbus.service" (list . "publisher") | indent 4 | trim }}
    {{- include "nicbus.confined" 65532 | nindent 4 }}
    volumeMounts:
      {{- include "nicbus.tokenMount" . | nindent 6 }}
      {{- include "nicbus.serviceMounts" (list . "publisher") | nindent 6 }}
  - {{ include "nicbus.service" (list . "events") | indent 4 | trim }}
    ports:
      - { name: metrics, containerPort: {{ .Values.metricsPort | default 9177 }} }
    {{- /* It answers for the bus and all four services. */}}
    readinessProbe:
      httpGet: { path: {{ quote .Values.metricsPath }}, port: metrics }
      periodSeconds: 10
      timeoutSeconds: 5
      failureThreshold: 2
    {{- include "nicbus.confined" 65532 | nindent 4 }}
    volumeMounts:
      {{- include "nicbus.tokenMount" . | nindent 6 }}
      {{- if include "nicbus.metricsSecret" . }}
      - { name: metrics-token, mountPath: /run/nicbus/metrics, readOnly: true }
      {{- end }}
      {{- include "nicbus.serviceMounts" (list . "events") | nindent 6 }}
{{- end }}

{{- define "nicbus.cleanupContainers" -}}
initContainers:
  - name: cleanup
    {{- include "nicbus.image" . | nindent 4 }}
    command: [nicbus, cleanup{{ if .Values.forceCleanup }}, --force{{ end }}]
    {{- include "nicbus.flags" . | nindent 4 }}
    resources:
      {{- toYaml .Values.containerResources.netagent | nindent 6 }}
    securityContext:
      privileged: true
      runAsUser: 0
      readOnlyRootFilesystem: true
    volumeMounts:
      {{- include "nicbus.kernelMounts" . | nindent 6 }}
containers:
  - name: done
    {{- include "nicbus.image" . | nindent 4 }}
    command: [sh, -c, "trap exit TERM; sleep infinity & wait"]
    resources:
      {{- toYaml .Values.containerResources.nats | nindent 6 }}
    {{- include "nicbus.confined" 65532 | nindent 4 }}
{{- end }}
