# A values file written for DraNet's chart works here, once its `image` is changed.

nameOverride: ""
fullnameOverride: ""

image:
  # No image is published: push your own with `make push IMAGE=...`.
  repository: nicbus
  tag: "" # Empty means the chart's appVersion.
  digest: "" # sha256:...
  pullPolicy: IfNotPresent
imagePullSecrets: []

rbac:
  create: true
# These bind the service account, whichever role it has.
admissionPolicy:
  # Limits `patch` on pods/status to pods on the token's own node: their dra.net/ annotations, and
  # the condition dra.net/NetworkReady.
  create: true
  # Keeps each node's token to that node's slices, claim statuses, address locks and Events.
  nodeScope: true
  # This one binds tenants: it keeps them from writing the addresses that Multus reports for a pod.
  networkStatus: true
multiNetworkPolicy:
  createCRD: false # nicbus enforces the policies wherever their CRD exists, whoever made it.
# The init container that the API server puts first in a pod that does not list its claims. The
# runtime holds it back, and so the pod, until the devices are there. It must exit at once.
startGuard:
  create: true # Without it, or without mutating policies in the cluster, set args.unlistedClaims.
  image: registry.k8s.io/pause:3.10
  command: [/pause, -v]
serviceAccount:
  create: true
  name: "" # Empty means the release's full name.
  annotations: {}

# The first two need the Prometheus operator's CRDs, and the third Grafana's sidecar.
monitoring:
  podMonitor: false
  alerts: false
  dashboard: false
  labels: {} # For all three, such as the `release` that your Prometheus selects by.
  # A Secret of yours, in the release's namespace, whose key `token` shows the series that name a
  # pod. Empty means that the chart makes one for its PodMonitor.
  tokenSecret: ""

# A class of the devices that a pod takes whole.
deviceClass:
  create: false
  name: dra.net
  sharedLinks: false # With true, it also has the links that args.share selects.
  extendedResourceName: "" # Such as example.com/nic. It needs the gate DRAExtendedResource.

podAnnotations: {}
podLabels: {}
nodeSelector: {}
affinity: {}
# Every taint: a pod with a claim can't finish ending on a node that the driver has left.
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
# How many nodes a rolling update takes at a time.
maxUnavailable: 1
# As in a DaemonSet, but that maxSurge is always 0.
updateStrategy: {}
minReadySeconds: 0

logVerbosity: 4
metricsPort: null # 9177
metricsPath: /healthz # The readiness probe's path.
busPort: 9178 # On the node's loopback.

# Places on the node.
kubeletRootDir: /var/lib/kubelet
nriSocket: /var/run/nri/nri.sock
cdiDir: /var/run/cdi
# Read so that devices move while the runtime starts a sandbox. Empty turns that off.
cniResultsDir: /var/lib/cni/results
stateDir: /var/lib/nicbus
netnsDir: /var/run/netns # Where the runtime keeps its sandboxes' network namespaces.

# Under SELinux, container_t may not use the kubelet's folders or the NRI socket.
# Empty leaves the type to the runtime.
pluginSELinuxType: spc_t
# ClusterFirstWithHostNet lets args.webhookURL name a Service.
dnsPolicy: Default

# Flags for every service. One that is left out keeps its default: see `nicbus up --help`.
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
# More words for every service's command line, and more variables, such as NICBUS_*.
extraArgs: []
extraEnv: []

# The mounts go to each of the four services.
extraVolumes: []
extraVolumeMounts: []

# `resources` is laid over each of the four services' own. It never lowers a memory request, except
# to a limit.
resources: {}
containerResources:
  nats:
    requests: { cpu: 10m, memory: 24Mi }
  netagent:
    requests: { cpu: 40m, memory: 56Mi }
  plugin:
    requests: { cpu: 30m, memory: 64Mi }
  publisher:
    requests: { cpu: 10m, memory: 56Mi }
  events:
    requests: { cpu: 10m, memory: 48Mi }

# It frees what dead nodes left, reports on pools, writes Services' endpoints and labels Nodes.
# Pods start and end without it.
controller:
  enabled: true
  replicas: 2 # One works, and the other takes over if that one's node dies.
  serviceAccount: "" # One of yours. Empty means that the chart makes one.
  leaseDuration: 15s
  # How long a Node must have been gone before its addresses are freed.
  retiredNodeGrace: 5m
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  nodeSelector: { kubernetes.io/os: linux }
  affinity: {}
  tolerations:
    - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
    - { key: CriticalAddonsOnly, operator: Exists }
  extraEnv: []
  resources:
    requests: { cpu: 10m, memory: 64Mi }

# The step before `helm uninstall`: in place of the driver, each node runs `nicbus cleanup`. A
# node's pod is ready once nothing is left. It is refused while pods use dra.net claims.
cleanup: false
# With `cleanup`, go on although pods use claims, and take their devices away.
forceCleanup: false
