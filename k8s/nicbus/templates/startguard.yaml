{{- $group := "admissionregistration.k8s.io" }}
{{- $served := .Capabilities.APIVersions }}
{{- $version := "" }}
{{- if or ($served.Has (print $group "/v1/MutatingAdmissionPolicy")) (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
{{- $version = "v1" }}
{{- else if $served.Has (print $group "/v1beta1/MutatingAdmissionPolicy") }}
{{- $version = "v1beta1" }}
{{- end }}
{{- if not .Values.startGuard }}
{{- fail "the value startGuard is missing, as --reuse-values takes no new defaults: upgrade with --reset-then-reuse-values" }}
{{- end }}
{{- if and .Values.startGuard.create $version }}
{{- $name := print (include "nicbus.fullname" .) "-start-guard" }}
{{- $container := "nicbus-start-guard" }}
# The runtime holds back only a container that lists a claim. This gives a pod whose first container
# does not list them all an init container that does, so that the whole pod waits for its devices.
apiVersion: {{ $group }}/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  # With Fail, a fault here would stop every pod of the cluster. Prepare refuses a pod that it missed.
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded # A webhook may add a container.
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions:
    # With no init container, the kubelet goes on to the next container when one fails to start.
    # An entry with a `request` does not count, as that request may be another driver's.
    - name: may-start-bare
      expression: >-
        size(object.spec.?resourceClaims.orValue([])) > 0 &&
        object.spec.?os.name.orValue("linux") == "linux" &&
        (size(object.spec.?initContainers.orValue([])) > 0 ? [object.spec.initContainers[0]] : object.spec.containers)
          .exists(container, object.spec.resourceClaims.exists(claim,
            !container.?resources.claims.orValue([]).exists(entry,
              entry.name == claim.name && entry.?request.orValue("") == "")))
  variables:
    # The guard of a pod that was copied from another, or one that a webhook has put a container before.
    - name: earlier
      expression: >-
        object.spec.?initContainers.orValue([])
          .transformList(index, container, container.name == {{ quote $container }}, index)
    - name: user
      expression: object.spec.?securityContext.runAsUser.orValue(0)
    # An init container that asks for what the first container does changes neither the pod's use of
    # a quota nor its QoS class, and is within the same LimitRange.
    {{- range $field := list "requests" "limits" }}
    - name: {{ $field }}
      expression: >-
        object.spec.containers[0].?resources.{{ $field }}.orValue({})
          .transformMap(name, amount, name in ["cpu", "memory", "ephemeral-storage"], string(amount))
    {{- end }}
  # The values are plain maps: from Kubernetes 1.37 on, a patch can't hold a part of `object`.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.earlier.map(index, JSONPatch{op: "remove", path: "/spec/initContainers/" + string(index)}) +
          (size(object.spec.?initContainers.orValue([])) > 0 ? [] :
            [JSONPatch{op: "add", path: "/spec/initContainers", value: []}]) +
          [JSONPatch{op: "add", path: "/spec/initContainers/0", value: {
            "name": dyn({{ quote $container }}),
            "image": dyn({{ toJson .Values.startGuard.image }}),
            "imagePullPolicy": dyn("IfNotPresent"),
            "command": dyn({{ toJson .Values.startGuard.command }}),
            "resources": dyn({
              "claims": dyn(object.spec.resourceClaims.map(claim, {"name": string(claim.name)})),
              "requests": dyn(variables.requests),
              "limits": dyn(variables.limits)
            }),
            "securityContext": dyn({
              "runAsNonRoot": dyn(true),
              "runAsUser": dyn(variables.user > 0 ? variables.user : 65535),
              "allowPrivilegeEscalation": dyn(false),
              "readOnlyRootFilesystem": dyn(true),
              "capabilities": dyn({"drop": ["ALL"]}),
              "seccompProfile": dyn({"type": "RuntimeDefault"})
            })
          }}]
---
apiVersion: {{ $group }}/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "nicbus.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- else if not (or .Values.args.unlistedClaims .Values.cleanup) }}
{{- $cause := "startGuard.create is false" }}
{{- if .Values.startGuard.create }}
{{- $cause = print "the cluster serves no MutatingAdmissionPolicy (before Kubernetes 1.36 the API server needs --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=" $group "/v1beta1=true; `helm template` needs --api-versions=" $group "/v1beta1/MutatingAdmissionPolicy)" }}
{{- end }}
{{- fail (print "nothing would make a pod that does not list its claims in resources.claims wait for its devices, as " $cause ".\nMend that, or choose what becomes of such a pod:\n  --set args.unlistedClaims=refuse   it does not start, and its Event gives the lines to add\n  --set args.unlistedClaims=allow    it starts as under DraNet: without its devices, if nicbus is down") }}
{{- end }}
