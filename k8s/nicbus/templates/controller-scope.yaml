{{- /* RBAC can't hold a right to one label, or to the objects that have one. */}}
{{- if and .Values.controller.enabled .Values.admissionPolicy.create -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "nicbus.controller.meta" . | nindent 2 }}
spec:
  policyName: {{ include "nicbus.controller.name" . }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "nicbus.controller.meta" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-the-controller
      expression: >-
        request.userInfo.username ==
        "system:serviceaccount:{{ .Release.Namespace }}:{{ include "nicbus.controller.serviceAccount" . }}"
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes] }
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE, DELETE]
        resources: [ipaddresses]
      - apiGroups: [discovery.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [endpointslices]
  variables:
    - name: sides
      expression: "[object, oldObject].filter(side, side != null)"
    - name: labels
      expression: variables.sides.map(side, side.metadata.?labels.orValue({}))
    - name: annotations
      expression: variables.sides.map(side, side.metadata.?annotations.orValue({}))
  validations:
    - expression: >-
        request.resource.resource != "nodes" ||
        object.?spec == oldObject.?spec &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [variables.labels, variables.annotations].all(pair, pair.all(side, side.all(key,
          key.startsWith("dra.net/leaf-") || pair[0][?key] == pair[1][?key])))
      message: nicbus's controller may change only a Node's leaf group (admissionPolicy.create)
      reason: Forbidden
    - expression: >-
        request.resource.resource != "ipaddresses" || variables.labels.all(side,
          side[?"ipaddress.kubernetes.io/managed-by"].orValue("") == "dra.net")
      message: nicbus's controller may change only nicbus's IPAddresses (admissionPolicy.create)
      reason: Forbidden
    - expression: >-
        request.resource.resource != "endpointslices" || variables.labels.all(side,
          side[?"endpointslice.kubernetes.io/managed-by"].orValue("") == "endpoints.dra.net")
      message: nicbus's controller may change only its own EndpointSlices (admissionPolicy.create)
      reason: Forbidden
{{- end }}
