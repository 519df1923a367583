{{- if .Values.rbac.create -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nicbus.fullname" . }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
rules:
  # publisher: the slices, and the Node that owns them.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # events
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # plugin: which of this node's pods have claims, and what those claims ask for.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # plugin: an annotation that makes the kubelet retry a waiting pod at once.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch, update]
  # From Kubernetes 1.36, writing a device's status needs this too.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [dra.net]
    verbs: ["associated-node:patch", "associated-node:update"]
  # publisher: the API server's addresses, whose link must stay with the node.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
  # plugin: the classes' subnets and gateways, which a claim with addresses of its own may not take,
  # and a running pod may not pose as.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list, watch]
  # plugin: IPAM.
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get, list, watch, create, patch, delete]
  # plugin: whether the replica that a sticky address is kept for still exists.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  # plugin: the Services' subnets, which a pod with defaultRoute goes on reaching by eth0.
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  # plugin: the indexes that other nodes' labels have taken, for perNodePrefix; and the pods'
  # subnets, for defaultRoute.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  {{- if ne (toString .Values.args.networkPolicy) "false" }}
  # plugin: MultiNetworkPolicies, whether their CRD exists, and the peers that they select.
  - apiGroups: [k8s.cni.cncf.io]
    resources: [multi-networkpolicies]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [multi-networkpolicies.k8s.cni.cncf.io]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "nicbus.fullname" . }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "nicbus.fullname" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "nicbus.serviceAccount" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}
