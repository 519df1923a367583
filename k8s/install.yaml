# Rendered from k8s/nicbus by `make install-yaml`: edit the chart, not this file.
---
# Source: nicbus/templates/controller-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nicbus-controller
  labels:
    app.kubernetes.io/name: nicbus-controller
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
  namespace: kube-system
automountServiceAccountToken: false
---
# Source: nicbus/templates/serviceaccount.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nicbus
  namespace: kube-system
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
automountServiceAccountToken: false
---
# Source: nicbus/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nicbus-controller
  labels:
    app.kubernetes.io/name: nicbus-controller
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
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
# Source: nicbus/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nicbus
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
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
---
# Source: nicbus/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nicbus-controller
  labels:
    app.kubernetes.io/name: nicbus-controller
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nicbus-controller
subjects:
  - kind: ServiceAccount
    name: nicbus-controller
    namespace: kube-system
---
# Source: nicbus/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nicbus
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nicbus
subjects:
  - kind: ServiceAccount
    name: nicbus
    namespace: kube-system
---
# Source: nicbus/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nicbus-controller
  labels:
    app.kubernetes.io/name: nicbus-controller
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
  namespace: kube-system
rules:
  # It makes its Lease with a PUT, so `create` too is held to the name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [nicbus-controller]
    verbs: [get, create, update]
---
# Source: nicbus/templates/controller-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nicbus-controller
  labels:
    app.kubernetes.io/name: nicbus-controller
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nicbus-controller
subjects:
  - kind: ServiceAccount
    name: nicbus-controller
    namespace: kube-system
---
# Source: nicbus/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nicbus
  namespace: kube-system
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  selector:
    matchLabels:
      app: "nicbus"
  minReadySeconds: 0
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      labels:
        app: nicbus
        app.kubernetes.io/instance: nicbus
        app.kubernetes.io/name: nicbus
        app.kubernetes.io/version: 0.2.0
        k8s-app: dranet
        tier: node
      annotations:
        kubectl.kubernetes.io/default-container: netagent
    spec:
      hostNetwork: true
      serviceAccountName: nicbus
      automountServiceAccountToken: false
      enableServiceLinks: false
      dnsPolicy: Default
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      initContainers:
        - name: bus-init
          image: "nicbus:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command:
            - sh
            - -ec
            - "[ -e /run/nicbus/done ] || nicbus bus-init --bus-port=9178; touch /run/nicbus/done"
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: bus, mountPath: /run/nicbus }
        - name: nats
          restartPolicy: Always
          image: "nicbus:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command: [nats-server, --config, /run/nicbus/bus/server/nats.conf]
          resources:
            requests:
              cpu: 10m
              memory: 24Mi
          livenessProbe:
            exec:
              command: [bash, -c, "read -rt 8 </dev/tcp/127.0.0.1/9178"]
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 2
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: bus, subPath: bus/server, mountPath: /run/nicbus/bus/server }
      containers:
        - name: netagent
          image: "nicbus:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command: [nicbus, netagent]
          args:
            - --v=4
            - --hostname-override=$(NODE_NAME)
            - --bind-address=:9177
            - "--kubelet-root-dir=/var/lib/kubelet"
            - "--nri-socket=/var/run/nri/nri.sock"
            - "--cdi-dir=/var/run/cdi"
            - "--cni-results-dir=/var/lib/cni/results"
            - --host-usr-dir=/host/usr
          env:
            - name: NODE_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            - name: NODE_IPS
              valueFrom: { fieldRef: { fieldPath: status.hostIPs } }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          resources:
            requests:
              cpu: 40m
              memory: 56Mi
          livenessProbe:
            exec:
              command: [sh, -c, 'test -n "$(find /run/nicbus/status/netagent.json -mmin -1)"']
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 2
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - { name: state, mountPath: /var/lib/nicbus }
            - { name: pins, mountPath: /run/nicbus/pins, mountPropagation: Bidirectional }
            - { name: netns, mountPath: /run/netns, mountPropagation: HostToContainer }
            - { name: bpf-programs, mountPath: /sys/fs/bpf, mountPropagation: HostToContainer }
            - { name: dranet-run, mountPath: /run/dranet, readOnly: true }
            - { name: status, mountPath: /run/nicbus/status }
            - { name: bus, subPath: bus/netagent, mountPath: /run/nicbus/bus/netagent, readOnly: true }
            - { name: bus, subPath: bus/tap, mountPath: /run/nicbus/bus/tap, readOnly: true }
        - name: plugin
          image: "nicbus:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command: [nicbus, plugin]
          args:
            - --v=4
            - --hostname-override=$(NODE_NAME)
            - --bind-address=:9177
            - "--kubelet-root-dir=/var/lib/kubelet"
            - "--nri-socket=/var/run/nri/nri.sock"
            - "--cdi-dir=/var/run/cdi"
            - "--cni-results-dir=/var/lib/cni/results"
            - --host-usr-dir=/host/usr
          env:
            - name: NODE_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            - name: NODE_IPS
              valueFrom: { fieldRef: { fieldPath: status.hostIPs } }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          resources:
            requests:
              cpu: 30m
              memory: 64Mi
          livenessProbe:
            exec:
              command: [sh, -c, 'test -n "$(find /run/nicbus/status/plugin.json -mmin -1)"']
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 2
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
            seLinuxOptions: { type: "spc_t", level: s0 }
          volumeMounts:
            - { name: device-plugin, mountPath: "/var/lib/kubelet/plugins/dra.net" }
            - { name: plugin-registry, mountPath: "/var/lib/kubelet/plugins_registry" }
            - { name: nri-plugin, mountPath: "/var/run/nri", readOnly: true }
            - { name: cdi, mountPath: "/var/run/cdi" }
            - { name: cni-results, mountPath: "/var/lib/cni/results", readOnly: true }
            - { name: host-usr, mountPath: /host/usr, readOnly: true }
            - { name: pods, mountPath: /run/nicbus/pods }
            - { name: dranet-run, mountPath: /run/dranet, readOnly: true }
            - { name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
            - { name: status, mountPath: /run/nicbus/status }
            - { name: bus, subPath: bus/plugin, mountPath: /run/nicbus/bus/plugin, readOnly: true }
            - { name: bus, subPath: bus/tap, mountPath: /run/nicbus/bus/tap, readOnly: true }
        - name: publisher
          image: "nicbus:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command: [nicbus, publisher]
          args:
            - --v=4
            - --hostname-override=$(NODE_NAME)
            - --bind-address=:9177
            - "--kubelet-root-dir=/var/lib/kubelet"
            - "--nri-socket=/var/run/nri/nri.sock"
            - "--cdi-dir=/var/run/cdi"
            - "--cni-results-dir=/var/lib/cni/results"
            - --host-usr-dir=/host/usr
          env:
            - name: NODE_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            - name: NODE_IPS
              valueFrom: { fieldRef: { fieldPath: status.hostIPs } }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          resources:
            requests:
              cpu: 10m
              memory: 56Mi
          livenessProbe:
            exec:
              command: [sh, -c, 'test -n "$(find /run/nicbus/status/publisher.json -mmin -1)"']
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 2
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
            - { name: status, mountPath: /run/nicbus/status }
            - { name: bus, subPath: bus/publisher, mountPath: /run/nicbus/bus/publisher, readOnly: true }
        - name: events
          image: "nicbus:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command: [nicbus, events]
          args:
            - --v=4
            - --hostname-override=$(NODE_NAME)
            - --bind-address=:9177
            - "--kubelet-root-dir=/var/lib/kubelet"
            - "--nri-socket=/var/run/nri/nri.sock"
            - "--cdi-dir=/var/run/cdi"
            - "--cni-results-dir=/var/lib/cni/results"
            - --host-usr-dir=/host/usr
          env:
            - name: NODE_IP
              valueFrom: { fieldRef: { fieldPath: status.hostIP } }
            - name: NODE_IPS
              valueFrom: { fieldRef: { fieldPath: status.hostIPs } }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          resources:
            requests:
              cpu: 10m
              memory: 48Mi
          livenessProbe:
            exec:
              command: [sh, -c, 'test -n "$(find /run/nicbus/status/events.json -mmin -1)"']
            initialDelaySeconds: 60
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 2
          ports:
            - { name: metrics, containerPort: 9177 }
          readinessProbe:
            httpGet: { path: "/healthz", port: metrics }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 2
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true }
            - { name: status, mountPath: /run/nicbus/status }
            - { name: bus, subPath: bus/events, mountPath: /run/nicbus/bus/events, readOnly: true }
      volumes:
        - { name: bus, emptyDir: { medium: Memory } }
        - { name: status, emptyDir: { medium: Memory } }
        - name: token
          projected:
            sources:
              - serviceAccountToken: { path: token }
              - configMap:
                  name: kube-root-ca.crt
                  items: [{ key: ca.crt, path: ca.crt }]
        - { name: bpf-programs, hostPath: { path: /sys/fs/bpf } }
        - { name: host-usr, hostPath: { path: /usr } }
        - { name: cdi, hostPath: { path: "/var/run/cdi", type: DirectoryOrCreate } }
        - { name: cni-results, hostPath: { path: "/var/lib/cni/results", type: DirectoryOrCreate } }
        - { name: device-plugin, hostPath: { path: "/var/lib/kubelet/plugins/dra.net", type: DirectoryOrCreate } }
        - { name: dranet-run, hostPath: { path: "/var/run/dranet", type: DirectoryOrCreate } }
        - { name: netns, hostPath: { path: "/var/run/netns", type: DirectoryOrCreate } }
        - { name: nri-plugin, hostPath: { path: "/var/run/nri", type: DirectoryOrCreate } }
        - { name: pins, hostPath: { path: "/run/nicbus/pins", type: DirectoryOrCreate } }
        - { name: plugin-registry, hostPath: { path: "/var/lib/kubelet/plugins_registry", type: DirectoryOrCreate } }
        - { name: pods, hostPath: { path: "/run/nicbus/pods", type: DirectoryOrCreate } }
        - { name: state, hostPath: { path: "/var/lib/nicbus", type: DirectoryOrCreate } }
---
# Source: nicbus/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nicbus-controller
  labels:
    app.kubernetes.io/name: nicbus-controller
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
  namespace: kube-system
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: nicbus-controller
      app.kubernetes.io/instance: "nicbus"
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: nicbus
        app.kubernetes.io/name: nicbus-controller
        app.kubernetes.io/version: 0.2.0
    spec:
      serviceAccountName: nicbus-controller
      automountServiceAccountToken: true
      enableServiceLinks: false
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: nicbus-controller
              app.kubernetes.io/instance: "nicbus"
      containers:
        - name: controller
          image: "nicbus:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          command: [nicbus, controller]
          args:
            - --v=4
            - --log-format=text
            - --bind-address=:9177
            - --lease-namespace=kube-system
            - --lease-duration=15s
            - --retired-node-grace=5m
          ports:
            - { name: metrics, containerPort: 9177 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
          securityContext:
            runAsUser: 65532
            runAsGroup: 65532
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# Source: nicbus/templates/startguard.yaml
# The runtime holds back only a container that lists a claim. This gives a pod whose first container
# does not list them all an init container that does, so that the whole pod waits for its devices.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: nicbus-start-guard
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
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
          .transformList(index, container, container.name == "nicbus-start-guard", index)
    - name: user
      expression: object.spec.?securityContext.runAsUser.orValue(0)
    # An init container that asks for what the first container does changes neither the pod's use of
    # a quota nor its QoS class, and is within the same LimitRange.
    - name: requests
      expression: >-
        object.spec.containers[0].?resources.requests.orValue({})
          .transformMap(name, amount, name in ["cpu", "memory", "ephemeral-storage"], string(amount))
    - name: limits
      expression: >-
        object.spec.containers[0].?resources.limits.orValue({})
          .transformMap(name, amount, name in ["cpu", "memory", "ephemeral-storage"], string(amount))
  # The values are plain maps: from Kubernetes 1.37 on, a patch can't hold a part of `object`.
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.earlier.map(index, JSONPatch{op: "remove", path: "/spec/initContainers/" + string(index)}) +
          (size(object.spec.?initContainers.orValue([])) > 0 ? [] :
            [JSONPatch{op: "add", path: "/spec/initContainers", value: []}]) +
          [JSONPatch{op: "add", path: "/spec/initContainers/0", value: {
            "name": dyn("nicbus-start-guard"),
            "image": dyn("registry.k8s.io/pause:3.10"),
            "imagePullPolicy": dyn("IfNotPresent"),
            "command": dyn(["/pause","-v"]),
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
# Source: nicbus/templates/startguard.yaml
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: nicbus-start-guard
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  policyName: nicbus-start-guard
---
# Source: nicbus/templates/admissionpolicy.yaml
# RBAC can only grant all of pods/status, on every node. This cuts it down to what the plugin does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nicbus
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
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
      expression: request.userInfo.username == "system:serviceaccount:kube-system:nicbus"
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
          (key in variables.before && variables.before[key] == variables.after[key]))
      message: nicbus may change only a pod's dra.net/ annotations (admissionPolicy.create)
      reason: Forbidden
---
# Source: nicbus/templates/controller-scope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nicbus-controller
  labels:
    app.kubernetes.io/name: nicbus-controller
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-the-controller
      expression: >-
        request.userInfo.username ==
        "system:serviceaccount:kube-system:nicbus-controller"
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
---
# Source: nicbus/templates/networkstatus.yaml
# MultiNetworkPolicy takes the addresses of Multus's pods from this annotation. Multus writes it
# through pods/status. A tenant who could write it could make any address a peer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nicbus-network-status
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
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
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nicbus-slices
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-nicbus
      expression: request.userInfo.username == "system:serviceaccount:kube-system:nicbus"
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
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
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nicbus-claims
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-nicbus
      expression: request.userInfo.username == "system:serviceaccount:kube-system:nicbus"
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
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
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nicbus-events
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-nicbus
      expression: request.userInfo.username == "system:serviceaccount:kube-system:nicbus"
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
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
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nicbus-locks
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  failurePolicy: Fail
  matchConditions:
    - name: by-nicbus
      expression: request.userInfo.username == "system:serviceaccount:kube-system:nicbus"
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
    - name: holder
      expression: >-
        (object.spec.parentRef.resource == "nodes" ? object.spec.parentRef.name : object.metadata.?annotations["dra.net/node"].orValue(""))
    - name: oldHolder
      expression: >-
        (oldObject.spec.parentRef.resource == "nodes" ? oldObject.spec.parentRef.name : oldObject.metadata.?annotations["dra.net/node"].orValue(""))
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
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nicbus-others-locks
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  failurePolicy: Fail
  paramKind: { apiVersion: v1, kind: Node }
  matchConditions:
    - name: by-nicbus
      expression: request.userInfo.username == "system:serviceaccount:kube-system:nicbus"
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
    - name: holder
      expression: >-
        (oldObject.spec.parentRef.resource == "nodes" ? oldObject.spec.parentRef.name : oldObject.metadata.?annotations["dra.net/node"].orValue(""))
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
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nicbus-service-addresses
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  failurePolicy: Fail
  paramKind: { apiVersion: networking.k8s.io/v1, kind: ServiceCIDR }
  matchConditions:
    - name: by-nicbus
      expression: request.userInfo.username == "system:serviceaccount:kube-system:nicbus"
  variables:
    - name: node
      expression: request.userInfo.?extra["authentication.kubernetes.io/node-name"][0].orValue("")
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
---
# Source: nicbus/templates/admissionpolicy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nicbus
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  policyName: nicbus
  validationActions: [Deny]
---
# Source: nicbus/templates/controller-scope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nicbus-controller
  labels:
    app.kubernetes.io/name: nicbus-controller
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: nicbus-controller
  validationActions: [Deny]
---
# Source: nicbus/templates/networkstatus.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nicbus-network-status
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  policyName: nicbus-network-status
  validationActions: [Deny]
---
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nicbus-slices
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  policyName: nicbus-slices
  validationActions: [Deny]
---
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nicbus-claims
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  policyName: nicbus-claims
  validationActions: [Deny]
---
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nicbus-events
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  policyName: nicbus-events
  validationActions: [Deny]
---
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nicbus-locks
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  policyName: nicbus-locks
  validationActions: [Deny]
---
# Source: nicbus/templates/nodescope.yaml
# It is evaluated for each Node, so the lock of a node that has gone meets no objection. That is
# costly in a large cluster, and so only done for a lock with the label that the policy above asks for.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nicbus-others-locks
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  policyName: nicbus-others-locks
  validationActions: [Deny]
  paramRef: { selector: {}, parameterNotFoundAction: Allow }
---
# Source: nicbus/templates/nodescope.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nicbus-service-addresses
  labels:
    app: "nicbus"
    app.kubernetes.io/name: "nicbus"
    app.kubernetes.io/instance: "nicbus"
    app.kubernetes.io/version: "0.2.0"
    k8s-app: "dranet"
    tier: node
spec:
  policyName: nicbus-service-addresses
  validationActions: [Deny]
  paramRef: { selector: {}, parameterNotFoundAction: Allow }
