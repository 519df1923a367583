# Set these with `--set`, or in a values file. Unknown keys are refused. DraNet's values have the
# same names and meanings, so its values file works here once `image` is changed.

# Replaces the chart's name in the objects' names and labels.
nameOverride: ""
# Replaces the whole name of the DaemonSet and of the objects beside it.
fullnameOverride: ""

image:
  # No image is published, so push your own with `make push IMAGE=...`.
  repository: nicbus
  # Empty means the chart's version.
  tag: ""
  # Pins the image, as in `sha256:...`.
  digest: ""
  # `Always`, `IfNotPresent` or `Never`.
  pullPolicy: IfNotPresent
# The Secrets with which the image is pulled.
imagePullSecrets: []

rbac:
  # With `false`, give the service accounts the rules of the chart's rbac.yaml and
  # controller-rbac.yaml yourself.
  create: true
admissionPolicy:
  # Limits what a node's token may write to pods: the `dra.net/` annotations and the condition
  # `dra.net/NetworkReady`, on its own node. It also holds the controller to nicbus's own objects.
  # The policies bind the service accounts, whichever roles they have.
  create: true
  # Keeps each node's token to that node's slices, claim statuses, address locks and Events.
  nodeScope: true
  # Keeps tenants from writing a pod's `network-status` annotation, which network policies trust.
  networkStatus: true
multiNetworkPolicy:
  # Installs the CRD of MultiNetworkPolicy. nicbus enforces the policies wherever that CRD exists,
  # whoever made it. Uninstalling the chart leaves the CRD and the policies.
  createCRD: false
startGuard:
  # Installs the policy that puts the init container `nicbus-start-guard` first in a pod that does
  # not list its claims. The runtime holds that container back, and so the pod, until the devices
  # are there. Without it, or without mutating policies in the cluster, set `args.unlistedClaims`.
  create: true
  # That container's image. Pods of every namespace pull it, so it must need no pull secret.
  image: registry.k8s.io/pause:3.10
  # Its command, which must exit with 0 at once.
  command: [/pause, -v]
serviceAccount:
  # With `false`, make the nodes' account yourself, for nicbus alone.
  create: true
  # Empty means the DaemonSet's name.
  name: ""
  # Annotations of that account.
  annotations: {}

monitoring:
  # Makes PodMonitors for the Prometheus operator.
  podMonitor: false
  # Makes PrometheusRules with nicbus's alerts.
  alerts: false
  # Makes a ConfigMap with the dashboard, for Grafana's sidecar.
  dashboard: false
  # Labels for all three, such as the `release` that your Prometheus selects by.
  labels: {}
  # A Secret of yours, in the release's namespace, whose key `token` shows the series that name a
  # pod. Empty means that the chart makes the Secret `nicbus-metrics` for its PodMonitor. Set it
  # with `helm template`, or each rendering has a new token.
  tokenSecret: ""

deviceClass:
  # Makes a class of the devices that a pod takes whole.
  create: false
  # That class's name.
  name: dra.net
  # With `true` the class also has the links that `args.share` selects, so any tenant may join
  # their networks with a config of its own.
  sharedLinks: false
  # Lets a pod ask for the class as a resource, such as `example.com/nic`. It needs the feature
  # gate `DRAExtendedResource`.
  extendedResourceName: ""

# More annotations for the nodes' pods.
podAnnotations: {}
# More labels for the nodes' pods.
podLabels: {}
# Chooses the nodes that run nicbus.
nodeSelector: {}
# The affinity of the nodes' pods.
affinity: {}
# Keep every taint tolerated, and choose nodes with `nodeSelector`. A pod with a claim can't finish
# ending on a node that the driver has left.
tolerations:
  - operator: Exists
# The priority of the nodes' pods.
priorityClassName: system-node-critical
# How many nodes a rolling update takes at a time, as a number or a percentage.
maxUnavailable: 1
# As in a DaemonSet, except that `maxSurge` is always 0.
updateStrategy: {}
# The pause after each node of a rolling update.
minReadySeconds: 0

# The flag `--v`.
logVerbosity: 4
# The node's port for metrics and health. `null` means 9177.
metricsPort: null
# The readiness probe's path.
metricsPath: /healthz
# The bus's port, on the node's loopback.
busPort: 9178

# The kubelet's `--root-dir` on the node.
kubeletRootDir: /var/lib/kubelet
# The runtime's NRI socket on the node.
nriSocket: /var/run/nri/nri.sock
# Where the runtime reads CDI specs.
cdiDir: /var/run/cdi
# Where the runtime keeps CNI's results. The plugin reads them, so that devices move while the
# runtime starts a sandbox. Empty turns that off.
cniResultsDir: /var/lib/cni/results
# The journal's folder on the node.
stateDir: /var/lib/nicbus
# Where the runtime keeps its sandboxes' network namespaces, spelled as the runtime spells it. With
# containerd's `netns_mounts_under_state_dir` it is
# `/run/containerd/io.containerd.grpc.v1.cri/netns`.
netnsDir: /var/run/netns

# The SELinux type of the plugin's container, since `container_t` may not use the kubelet's folders
# or the NRI socket. Empty leaves the type to the runtime.
pluginSELinuxType: spc_t
# `Default` is the node's resolver. `ClusterFirstWithHostNet` lets `args.webhookURL` name a
# Service.
dnsPolicy: Default

# Flags for every service, in camel case. One that is left out keeps its default. An empty
# `args.filter` means the default filter, and `"true"` keeps every device.
args: {}
#  filter: 'attributes["dra.net/virtual"].BoolValue == false'
#  dbPath: /var/run/dranet/dranet.db
#  inventoryMinPollInterval: 2s
#  inventoryMaxPollInterval: 1m
#  inventoryPollBurst: 5
#  moveIBInterfaces: true
#  cloudProviderHint: NONE
#  cloudProviderOptions: {oke: {rdma-child-ipv4-cidr: 10.208.0.0/12}}
#  profileProvider: cloud
#  webhookURL: http://127.0.0.1:8080
#  featureGates: DRAListTypeAttributes=true
#  logFormat: json
#  logEvents: true
#  uplinks: [bond0]
#  offerLinks: [wg1]
#  apiServerAddresses: [192.0.2.1]
#  share: 'attributes["dra.net/ifName"].StringValue == "eth1"'
#  shareMaxInterfaces: 256
#  publishVFIO: false
#  vfioNoIOMMU: false
#  sriovVFs: ['8: attributes["dra.net/ifName"].StringValue == "eth2"']
#  metricsTokenFile: /etc/nicbus/metrics-token
#  publicPodMetrics: false
#  unlistedClaims: refuse
#  clusterSubnets: [10.244.0.0/16]
#  networkStatus: false
#  networkPolicy: true
#  claimFields: [interface.name, routes]
#  reservedSubnets: [192.0.2.0/28]
#  linkReadyTimeout: 10s
#  healthRecoveryTime: 10s
#  verifyInterval: 30s
#  degradedFlaps: 5
#  degradedErrors: 100
#  degradedWindow: 5m
#  reconcileInterval: 1m
#  notReadyGrace: 30s
#  metadataEndpoints: {GCE: "http://127.0.0.1:8081"}
#  awsDeviceGroupsFile: /etc/nicbus/groups.json
# More words for every service's command line.
extraArgs: []
# More variables for every service, such as `HTTPS_PROXY`.
extraEnv: []

# More volumes for the nodes' pods.
extraVolumes: []
# More mounts for each of the four services. Mount a `unix://` webhook's folder this way, and open
# its socket to uid 65532.
extraVolumeMounts: []

# Laid over each of the four services' own resources, so it counts four times. It never lowers a
# memory request, except to a limit.
resources: {}
containerResources:
  # The bus's resources. No container has a limit, as memory grows with the number of links and
  # claims.
  nats:
    requests: { cpu: 10m, memory: 24Mi }
  # The resources of the `netagent` container.
  netagent:
    requests: { cpu: 40m, memory: 56Mi }
  # The resources of the `plugin` container.
  plugin:
    requests: { cpu: 30m, memory: 64Mi }
  # The resources of the `publisher` container.
  publisher:
    requests: { cpu: 10m, memory: 56Mi }
  # The resources of the `events` container.
  events:
    requests: { cpu: 10m, memory: 48Mi }

controller:
  # Runs the controller. It frees what dead nodes left, reports on pools, writes Services'
  # endpoints and labels Nodes. Pods start and end without it.
  enabled: true
  # One replica works, and another takes over if that replica's node dies.
  replicas: 2
  # An account of yours, which must not be the nodes'. Empty means that the chart makes one.
  serviceAccount: ""
  # How long a silent controller keeps the Lease.
  leaseDuration: 15s
  # How long a Node must have been gone before its addresses are freed.
  retiredNodeGrace: 5m
  # The priority of its pods.
  priorityClassName: system-cluster-critical
  # More annotations for its pods.
  podAnnotations: {}
  # The nodes that its pods may run on.
  nodeSelector: { kubernetes.io/os: linux }
  # The affinity of its pods.
  affinity: {}
  # The taints that its pods tolerate.
  tolerations:
    - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
    - { key: CriticalAddonsOnly, operator: Exists }
  # More variables for it.
  extraEnv: []
  # Its resources. Request 200Mi for tens of thousands of claims.
  resources:
    requests: { cpu: 10m, memory: 64Mi }

# The step before `helm uninstall`: each node runs `nicbus cleanup` in place of the driver. A
# node's pod is ready once nothing is left. It is refused while pods use `dra.net` claims.
cleanup: false
# With `cleanup`, go on although pods use claims, and take their devices away.
forceCleanup: false
