{{- if .Values.deviceClass.create -}}
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ quote .Values.deviceClass.name }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  {{- with .Values.deviceClass.extendedResourceName }}
  extendedResourceName: {{ quote . }}
  {{- end }}
  selectors:
    - cel:
        expression: device.driver == "dra.net"
    {{- if not .Values.deviceClass.sharedLinks }}
    {{- /* device.allowMultipleAllocations compiles only with the gate DRAConsumableCapacity. */}}
    # Only a shared link has this capacity.
    - cel:
        expression: '!("interfaces" in device.capacity["dra.net"])'
    {{- end }}
{{- end }}
