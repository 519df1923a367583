apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetworkNodePolicy
metadata: {name: storage}
spec:
  resourceName: storage
  numVfs: 8
  nicSelector: {vendor: "15b3", pfNames: ["ens2f0#4-7"]}
  deviceType: netdevice
  isRdma: true
---
apiVersion: sriovnetwork.openshift.io/v1
kind: SriovNetwork
metadata: {name: storage}
spec:
  resourceName: storage
  vlan: 40
  vlanQoS: 3
  linkState: auto
  ipam: |
    {"type": "host-local", "ranges": [
      [{"subnet": "198.51.100.0/24", "rangeStart": "198.51.100.10", "rangeEnd": "198.51.100.19"},
       {"subnet": "198.51.100.0/24", "rangeStart": "198.51.100.30", "rangeEnd": "198.51.100.39"}],
      [{"subnet": "2001:db8:4::/64"}]],
     "routes": [{"dst": "0.0.0.0/0"}]}
  metaPlugins: |
    {"type": "tuning", "sysctl": {"net.ipv6.conf.IFNAME.accept_ra": "0"}},
    {"type": "vrf", "vrfname": "blue"}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: backup}
spec:
  schedule: "0 3 * * *"
  jobTemplate:
    spec:
      template:
        metadata:
          annotations:
            k8s.v1.cni.cncf.io/networks: |
              [{"name": "storage", "interface": "data", "ips": ["198.51.100.12"]}]
        spec:
          restartPolicy: Never
          containers:
          - {name: main, image: "busybox:1"}
