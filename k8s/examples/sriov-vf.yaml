# The pod gets a VF as net1. Its PF keeps it on VLAN 310 and below 500 Mbit/s, and drops frames from
# another MAC. Only a class may set `vf`. Needs VFs: see docs/guides/sriov.md.
#   ip link show <PF>    # on the node
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vlan-310
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net"
  - cel:
      expression: device.attributes["dra.net"].?isSriovVf.orValue(false)
  config:
  - opaque:
      driver: dra.net
      parameters:
        vf:
          vlan: 310
          spoofCheck: true
          trust: false
          maxTxRate: 500
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: sriov-vf
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: vlan-310
    config:
    - opaque:
        driver: dra.net
        parameters:
          interface:
            name: net1
            addresses: [192.0.2.19/24]
---
apiVersion: v1
kind: Pod
metadata:
  name: sriov-vf
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: sriov-vf
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
