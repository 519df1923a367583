{{- if .Values.controller.enabled }}
{{- $account := include "nicbus.controller.serviceAccount" . }}
{{- if eq $account (include "nicbus.serviceAccount" .) }}
{{- fail "The controller and the nodes have the same service account, which would give every node the controller's rights. Name another in controller.serviceAccount" }}
{{- end }}
{{- if not .Values.controller.serviceAccount }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "nicbus.controller.meta" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
automountServiceAccountToken: false
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "nicbus.controller.meta" . | nindent 2 }}
rules:
  # The caches. `get` is for a last look before an address is freed.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Pools: the locks that dead nodes and departed replicas left.
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [list, watch, patch, delete]
  # Services on claimed networks.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch, create, update, delete]
  # The label dra.net/leaf-group.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "nicbus.controller.meta" . | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
  # It makes its Lease with a PUT, so `create` too is held to the name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nicbus-controller]
    verbs: [get, create, update]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "nicbus.controller.meta" $ | nindent 2 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "nicbus.controller.name" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}
