{{- if .Values.admissionPolicy.create -}}
# RBAC can only grant all of pods/status, on every node. This cuts it down to what the plugin does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "nicbus.fullname" . }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/status]
  matchConditions:
    - name: by-nicbus
      expression: request.userInfo.username == {{ include "nicbus.user" . | quote }}
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
    - name: before
      expression: oldObject.metadata.?annotations.orValue({})
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: statuses
      expression: "[dyn(oldObject.status), dyn(object.status)]"
    # The conditions of each, less that of nicbus's readiness gate.
    - name: others
      expression: >-
        variables.statuses.map(status, status.?conditions.orValue([]).filter(condition,
          condition.?type.orValue("") != "dra.net/NetworkReady"))
  validations:
    - expression: variables.node != "" && variables.node == oldObject.spec.?nodeName.orValue("")
      message: nicbus may change only pods on the node that its token is bound to (admissionPolicy.create)
      reason: Forbidden
    - expression: >-
        variables.others[0] == variables.others[1] &&
        variables.statuses.all(status, status.all(key, key == "conditions" ||
          variables.statuses.all(other, key in other && other[key] == status[key])))
      message: nicbus may not change a pod's status, but for the condition dra.net/NetworkReady (admissionPolicy.create)
      reason: Forbidden
    # The API server itself keeps the spec and the rest of the metadata.
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?generateName == oldObject.metadata.?generateName &&
        variables.before.all(key, key.startsWith("dra.net/") || key in variables.after) &&
        variables.after.all(key, key.startsWith("dra.net/") ||
          {{- if .Values.args.networkStatus }}
          key == "k8s.v1.cni.cncf.io/network-status" ||
          {{- end }}
          (key in variables.before && variables.before[key] == variables.after[key]))
      message: nicbus may change only a pod's dra.net/ annotations (admissionPolicy.create)
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "nicbus.fullname" . }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  policyName: {{ include "nicbus.fullname" . }}
  validationActions: [Deny]
{{- end }}
