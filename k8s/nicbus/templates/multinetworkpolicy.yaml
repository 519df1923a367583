{{- define "nicbus.selectorSchema" -}}
type: object
x-kubernetes-map-type: atomic
properties:
  matchLabels:
    type: object
    additionalProperties: {type: string, maxLength: 63}
  matchExpressions:
    type: array
    items:
      type: object
      required: [key, operator]
      properties:
        key: {type: string, maxLength: 317}
        operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
        values:
          type: array
          items: {type: string, maxLength: 63}
{{- end }}

{{- /* The argument is the key of the rule's peers. */}}
{{- define "nicbus.rulesSchema" -}}
type: array
items:
  type: object
  properties:
    {{ . }}:
      description: Any one of these may be the other end. With none, anybody may.
      type: array
      items:
        type: object
        oneOf:
          - required: [ipBlock]
          - anyOf: [{required: [podSelector]}, {required: [namespaceSelector]}]
        properties:
          podSelector:
            description: Pods of the policy's namespace, or of those that namespaceSelector selects.
            {{- include "nicbus.selectorSchema" . | nindent 12 }}
          namespaceSelector:
            description: The namespaces whose pods count.
            {{- include "nicbus.selectorSchema" . | nindent 12 }}
          ipBlock:
            description: The addresses of cidr, less those of except.
            type: object
            required: [cidr]
            properties:
              cidr: {type: string, format: cidr}
              except:
                type: array
                items: {type: string, format: cidr}
    ports:
      description: Any one of these may be the destination. With none, every protocol passes.
      type: array
      items:
        type: object
        properties:
          protocol:
            description: TCP if left out.
            type: string
            enum: [TCP, UDP, SCTP]
          port:
            description: A number, or the name of a port of the receiving pod. All if left out.
            x-kubernetes-int-or-string: true
            minimum: 1
            maximum: 65535
            maxLength: 15
          endPort:
            description: The last port of a range that begins at port.
            type: integer
            minimum: 1
            maximum: 65535
{{- end }}

{{- if .Values.multiNetworkPolicy.createCRD -}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multi-networkpolicies.k8s.cni.cncf.io
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
  annotations:
    # Deleting the CRD would delete every policy.
    helm.sh/resource-policy: keep
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names:
    kind: MultiNetworkPolicy
    plural: multi-networkpolicies
    singular: multi-networkpolicy
    shortNames: [multi-policy]
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Networks
          type: string
          jsonPath: .metadata.annotations.k8s\.v1\.cni\.cncf\.io/policy-for
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          description: >-
            A NetworkPolicy for the networks that its annotation k8s.v1.cni.cncf.io/policy-for names.
          type: object
          properties:
            spec:
              type: object
              properties:
                podSelector:
                  description: The pods of this namespace that the policy isolates. All if empty.
                  {{- include "nicbus.selectorSchema" . | nindent 18 }}
                policyTypes:
                  description: If left out, Ingress, and Egress too if there is an egress rule.
                  type: array
                  items: {type: string, enum: [Ingress, Egress]}
                ingress:
                  description: The connections that the pods may receive.
                  {{- include "nicbus.rulesSchema" "from" | nindent 18 }}
                egress:
                  description: The connections that the pods may open.
                  {{- include "nicbus.rulesSchema" "to" | nindent 18 }}
{{- end }}
