{{- if and .Values.admissionPolicy.networkStatus (ne (toString .Values.args.networkPolicy) "false") -}}
# MultiNetworkPolicy takes the addresses of Multus's pods from this annotation. Multus writes it
# through pods/status. A tenant who could write it could make any address a peer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "nicbus.fullname" . }}-network-status
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [pods]
  matchConditions:
    - name: of-multus
      expression: >-
        object.metadata.?annotations["k8s.v1.cni.cncf.io/networks"].orValue("") != "" &&
        object.metadata.?annotations["k8s.v1.cni.cncf.io/network-status"].orValue("") != ""
    - name: new-or-changed
      expression: >-
        oldObject == null ||
        oldObject.metadata.?annotations["k8s.v1.cni.cncf.io/networks"].orValue("") == "" ||
        oldObject.metadata.?annotations["k8s.v1.cni.cncf.io/network-status"].orValue("") !=
          object.metadata.?annotations["k8s.v1.cni.cncf.io/network-status"].orValue("")
  validations:
    - expression: >-
        authorizer.group("").resource("pods").subresource("status").namespace(request.namespace)
          .check("update").allowed()
      message: >-
        only Multus may write k8s.v1.cni.cncf.io/network-status, as network policies trust it:
        leave that annotation out (nicbus's admissionPolicy.networkStatus)
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "nicbus.fullname" . }}-network-status
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  policyName: {{ include "nicbus.fullname" . }}-network-status
  validationActions: [Deny]
{{- end }}
