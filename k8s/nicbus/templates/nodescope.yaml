{{- /* Takes the chart's context, the policy's suffix, and the API version and kind of its parameter. */}}
{{- define "nicbus.scopeHead" -}}
{{- $ := index . 0 }}
{{- $name := printf "%s-%s" (include "nicbus.fullname" $) (index . 1) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "nicbus.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  {{- if gt (len .) 2 }}
  paramRef: { selector: {}, parameterNotFoundAction: Allow }
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "nicbus.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  {{- if gt (len .) 2 }}
  paramKind: { apiVersion: {{ index . 2 }}, kind: {{ index . 3 }} }
  {{- end }}
  matchConditions:
    - name: by-nicbus
      expression: request.userInfo.username == {{ include "nicbus.user" $ | quote }}
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
{{- end }}

{{- /* Takes the name of a CEL variable that is a lock. */}}
{{- define "nicbus.lockNode" -}}
({{ . }}.spec.parentRef.resource == "nodes" ? {{ . }}.spec.parentRef.name : {{ . }}.metadata.?annotations["dra.net/node"].orValue(""))
{{- end }}

{{- if .Values.admissionPolicy.nodeScope -}}
{{ include "nicbus.scopeHead" (list . "slices") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices]
  validations:
    - expression: >-
        variables.node != "" && (object == null || object.spec.pool.name == variables.node) &&
        [object, oldObject].all(slice, slice == null ||
          slice.spec.driver == "dra.net" && slice.spec.?nodeName.orValue("") == variables.node)
      message: nicbus may change only the dra.net slices of the node that its token is bound to (admissionPolicy.nodeScope)
      reason: Forbidden
---
{{ include "nicbus.scopeHead" (list . "claims") }}
    - name: before
      expression: oldObject.?status.devices.orValue([])
    - name: after
      expression: object.?status.devices.orValue([])
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [resourceclaims/status]
  validations:
    - expression: >-
        object.?status.allocation == oldObject.?status.allocation &&
        object.?status.reservedFor == oldObject.?status.reservedFor
      message: nicbus may not change a claim's allocation or its users (admissionPolicy.nodeScope)
      reason: Forbidden
    - expression: >-
        (variables.before + variables.after).all(entry,
          entry.driver == "dra.net" && entry.pool == variables.node ||
          entry in variables.before && entry in variables.after)
      message: nicbus may change only the status of devices on the node that its token is bound to (admissionPolicy.nodeScope)
      reason: Forbidden
---
{{ include "nicbus.scopeHead" (list . "events") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [events]
  validations:
    - expression: >-
        variables.node != "" && [object, oldObject].all(event, event == null ||
          event.?source.component.orValue("") == "dra.net" &&
          event.?source.host.orValue("") == variables.node &&
          event.?reportingComponent.orValue("") == "dra.net" &&
          event.?reportingInstance.orValue("") == variables.node)
      message: nicbus may write only Events that come from dra.net on the node that its token is bound to (admissionPolicy.nodeScope)
      reason: Forbidden
    - expression: >-
        object.involvedObject.kind in ["Pod", "ResourceClaim"] ||
        object.involvedObject.kind == "Node" && object.involvedObject.name == variables.node
      message: nicbus may write Events only about pods, claims and its own Node (admissionPolicy.nodeScope)
      reason: Forbidden
---
{{ include "nicbus.scopeHead" (list . "locks") }}
    - name: holder
      expression: >-
        {{ include "nicbus.lockNode" "object" }}
    - name: oldHolder
      expression: >-
        {{ include "nicbus.lockNode" "oldObject" }}
    - name: isReclaimed
      expression: >-
        [object, oldObject].exists(lock, lock != null && "dra.net/reclaim" in lock.metadata.?labels.orValue({}))
  matchConstraints:
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [ipaddresses]
  validations:
    - expression: >-
        [object, oldObject].all(lock, lock == null ||
          lock.spec.parentRef.resource in ["resourceclaims", "pods", "nodes"] &&
          lock.metadata.?labels["ipaddress.kubernetes.io/managed-by"].orValue("") == "dra.net")
      message: nicbus may change only its own IPAddresses, and none of a Service's (admissionPolicy.nodeScope)
      reason: Forbidden
    - expression: >-
        variables.node != "" && (object == null || variables.holder == variables.node ||
          variables.isReclaimed && oldObject != null && variables.holder == variables.oldHolder)
      message: nicbus may lock an address only for the node that its token is bound to (admissionPolicy.nodeScope)
      reason: Forbidden
    # A sticky address that no claim has goes where its replica does.
    - expression: >-
        oldObject == null || variables.oldHolder == variables.node || variables.isReclaimed ||
        "dra.net/kept-by" in oldObject.metadata.labels
      message: nicbus must label another node's lock dra.net/reclaim before it takes it (admissionPolicy.nodeScope)
      reason: Forbidden
---
# It is evaluated for each Node, so the lock of a node that has gone meets no objection. That is
# costly in a large cluster, and so only done for a lock with the label that the policy above asks for.
{{ include "nicbus.scopeHead" (list . "others-locks" "v1" "Node") }}
    - name: holder
      expression: >-
        {{ include "nicbus.lockNode" "oldObject" }}
  matchConstraints:
    objectSelector:
      matchExpressions: [{ key: dra.net/reclaim, operator: Exists }]
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE, DELETE]
        resources: [ipaddresses]
  validations:
    # A node's label may have taken it off its index.
    - expression: >-
        params.metadata.name != variables.holder || variables.holder == variables.node ||
        "dra.net/kept-by" in oldObject.metadata.labels ||
        (oldObject.spec.parentRef.resource == "nodes"
          ? params.metadata.?labels["dra.net/node-index"].orValue(oldObject.metadata.labels["dra.net/node-index"])
            != oldObject.metadata.labels["dra.net/node-index"]
          : params.?status.conditions.orValue([]).exists(one, one.type == "Ready" && one.status != "True"))
      message: >-
        nicbus may not take a lock from another node, unless that node is not ready or has gone
        (admissionPolicy.nodeScope). If no pod has the address, delete its IPAddress
      reason: Forbidden
---
{{ include "nicbus.scopeHead" (list . "service-addresses" "networking.k8s.io/v1" "ServiceCIDR") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [ipaddresses]
  validations:
    # In a named network the lock's name is a hash, and its label has the address.
    - expression: >-
        [object.metadata.name, object.metadata.?labels["dra.net/address"].orValue(object.metadata.name)].all(address,
          !params.spec.cidrs.exists(subnet, cidr(subnet).containsIP(ip(address.replace("-", ":")))))
      message: >-
        nicbus may not lock an address in a ServiceCIDR (admissionPolicy.nodeScope). Move the pool
        out of the Services' subnet
      reason: Forbidden
{{- end }}
