# A macvlan child on VLAN 200 of a shared NIC, which many pods can share. nicbus makes the VLAN
# on the node, and removes it after the last of them.
# Needs a link that --share selects: see docs/guides/sharing.md.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: macvlan-on-vlan
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "dra.net" &&
        device.allowMultipleAllocations &&
        device.attributes["dra.net"].?type.orValue("") != "bridge"
  config:
  - opaque:
      driver: dra.net
      parameters:
        interface:
          name: net1
          type: Macvlan
          vlan: {id: 200}
        ipam:
          ranges:
          - {subnet: 203.0.113.0/24, gateway: 203.0.113.1}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: macvlan-on-vlan
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: macvlan-on-vlan
---
apiVersion: v1
kind: Pod
metadata:
  name: macvlan-on-vlan
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: macvlan-on-vlan
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
