{{- $classes := .Values.admissionPolicy.listRequestsOf }}
{{- $version := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" | ternary "v1" "v1beta1" }}
{{- $read := "dra.net/claims-read" }}
{{- if $classes }}
{{- /* The API server would refuse the policies that list, and take the one that denies. */}}
{{- range $classes }}{{ $_ := mustRegexMatch . "" }}{{ end }}
{{- range $kind, $spec := dict "Claim" "spec" "ClaimTemplate" "spec.spec" }}
{{- $name := printf "%s-list-%ss" (include "nicbus.fullname" $) (kebabcase $kind) }}
---
# The runtime holds back only a container that lists a request. This lists nicbus's in every one.
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "nicbus.labels" $ | nindent 4 }}
spec:
  # With Fail, a fault here would stop every pod of the cluster, with a claim or not.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded # For a sidecar that a webhook adds.
  paramKind: { apiVersion: resource.k8s.io/v1, kind: Resource{{ $kind }} }
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    - name: uses-it
      expression: >-
        object.spec.?resourceClaims.orValue([]).exists(claim,
          claim.?resource{{ $kind }}Name.orValue("") == params.metadata.name)
  variables:
    - name: claims
      expression: >-
        object.spec.resourceClaims.filter(claim,
          claim.?resource{{ $kind }}Name.orValue("") == params.metadata.name).map(claim, claim.name)
    - name: all
      expression: params.{{ $spec }}.devices.?requests.orValue([])
    - name: ours
      expression: >-
        variables.all.filter(one, (has(one.exactly) ? dyn([one.exactly]) : one.firstAvailable).all(choice,
          choice.deviceClassName.matches({{ printf "^(%s)$" (join "|" $classes) | toJson }}))).map(one, one.name)
    # Each as CLAIM/REQUEST. This CEL can flatten a list only by way of text.
    - name: wanted
      expression: >-
        variables.claims.map(claim, variables.ours.map(name, claim + "/" + name).join(" "))
          .join(" ").split(" ").filter(pair, pair != "").map(pair, pair.split("/"))
          .map(pair, {"name": pair[0], "request": pair[1]})
    - name: read
      expression: >-
        object.metadata.?annotations[{{ quote $read }}].orValue("").split(",")
          .filter(name, name != "" && !(name in variables.claims))
  # One patch, so that a claim is never noted as read without being listed.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          {{- range $field := list "initContainers" "containers" }}
          (size(variables.wanted) == 0 ? [] :
          object.spec.?{{ $field }}.orValue([]).map(container, container.?resources.claims.orValue([]))
            .transformList(index, listed, JSONPatch{
              op: "add",
              path: "/spec/{{ $field }}/" + string(index) + "/resources/claims",
              value: listed + (
                size(variables.ours) == size(variables.all) && !listed.exists(one, one.name in variables.claims)
                ? variables.claims.map(claim, {"name": claim})
                : variables.wanted.filter(entry, !listed.exists(one,
                    one.name == entry.name && one.?request.orValue("") in ["", entry.request])))
            })) +
          {{- end }}
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}]) +
          [JSONPatch{
            op: "add",
            path: "/metadata/annotations/" + jsonpatch.escapeKey({{ quote $read }}),
            value: (variables.read + variables.claims).join(",")
          }]
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "nicbus.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  paramRef: { selector: {}, parameterNotFoundAction: Allow }
---
# Once no binding names a kind, the API server freezes its cache of that kind until it restarts.
# This pair matches nothing and outlives the release, so that the policy can be turned on again.
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}-cache
  annotations: { helm.sh/resource-policy: keep }
  labels:
    {{- include "nicbus.labels" $ | nindent 4 }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: { apiVersion: resource.k8s.io/v1, kind: Resource{{ $kind }} }
  matchConstraints:
    resourceRules:
      - { apiGroups: [dra.net], apiVersions: [v1], operations: [CREATE], resources: [none] }
  mutations:
    - { patchType: JSONPatch, jsonPatch: { expression: '[JSONPatch{op: "test", path: "/kind", value: "None"}]' } }
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-cache
  annotations: { helm.sh/resource-policy: keep }
  labels:
    {{- include "nicbus.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}-cache
  paramRef: { selector: {}, parameterNotFoundAction: Allow }
{{- end }}
---
# The policies above see a claim only once it is in the API server's cache, and a pod's containers
# can't be changed later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "nicbus.fullname" . }}-claims-read
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  variables:
    - name: read
      expression: object.metadata.?annotations[{{ quote $read }}].orValue("").split(",")
    - name: unread
      expression: >-
        object.spec.?resourceClaims.orValue([]).filter(claim, !(claim.name in variables.read))
          .map(claim, has(claim.resourceClaimName)
            ? "ResourceClaim " + claim.resourceClaimName
            : "ResourceClaimTemplate " + claim.?resourceClaimTemplateName.orValue(""))
  validations:
    - expression: size(variables.unread) == 0
      messageExpression: >-
        "the API server does not know " + variables.unread[0] + " yet, so it can't make the pod's containers wait " +
        "for their network devices. Make that object first; if you just did, try again. " +
        "If this lasts, check the MutatingAdmissionPolicies {{ include "nicbus.fullname" . }}-list-*"
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "nicbus.fullname" . }}-claims-read
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  policyName: {{ include "nicbus.fullname" . }}-claims-read
  validationActions: [{{ .Values.admissionPolicy.onUnknownClaim | default "Deny" }}]
{{- end }}
