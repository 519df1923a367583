apiVersion: v1
kind: ConfigMap
metadata: {name: sriovdp-config}
data:
  config.json: |
    {"resourceList": [
      {"resourceName": "left", "selectors": {"vendors": ["8086"], "pfNames": ["ens1f0#0-2,5"]}},
      {"resourceName": "right", "selectors": [
        {"vendors": ["8086"], "devices": ["154c"], "rootDevices": ["0000:3b:00.1"]},
        {"pciAddresses": ["0000:3B:0A.0"], "isRdma": true}]},
      {"resourcePrefix": "example.com", "resourceName": "fast_path",
       "selectors": {"devices": ["154c"], "drivers": ["vfio-pci"]}}]}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: left
  annotations: {k8s.v1.cni.cncf.io/resourceName: intel.com/left}
spec:
  config: '{"type": "sriov", "vlan": 30, "spoofchk": "off", "trust": "on", "max_tx_rate": 900}'
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: right
  annotations: {k8s.v1.cni.cncf.io/resourceName: intel.com/right}
spec:
  config: '{"type": "sriov", "vlan": 30}'
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: both}
spec:
  config: '{"type": "bond", "mode": "active-backup", "miimon": "50", "failOverMac": 1,
    "linksInContainer": true, "links": [{"name": "net1"}, {"name": "net2"}],
    "ipam": {"type": "whereabouts", "range": "192.0.2.10-192.0.2.19/24"}}'
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: upf}
spec:
  selector:
    matchLabels: {app: upf}
  template:
    metadata:
      labels: {app: upf}
      annotations:
        k8s.v1.cni.cncf.io/networks: left, right, both
    spec:
      initContainers:
      - {name: wait, image: "busybox:1", env: [{name: ANSWER, value: "y"}, {name: SIZE, value: "1e3"}]}
      containers:
      - name: main
        image: busybox:1
        resources:
          limits: {intel.com/left: 1, intel.com/right: "1", example.com/fast_path: 2, memory: 1Gi}
