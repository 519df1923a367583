{{- $classes := .Values.admissionPolicy.listRequestsOf }}
{{- $version := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" | ternary "v1" "v1beta1" }}
{{- range $kind, $spec := ternary (dict "Claim" "spec" "ClaimTemplate" "spec.spec") (dict) (not (empty $classes)) }}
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
  mutations:
    {{- range $field := list "initContainers" "containers" }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          size(variables.wanted) == 0 ? [] :
          object.spec.?{{ $field }}.orValue([]).map(container, container.?resources.claims.orValue([]))
            .transformList(index, listed, JSONPatch{
              op: "add",
              path: "/spec/{{ $field }}/" + string(index) + "/resources/claims",
              value: listed + (
                size(variables.ours) == size(variables.all) && !listed.exists(one, one.name in variables.claims)
                ? variables.claims.map(claim, {"name": claim})
                : variables.wanted.filter(entry, !listed.exists(one,
                    one.name == entry.name && one.?request.orValue("") in ["", entry.request])))
            })
    {{- end }}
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
{{- end }}
