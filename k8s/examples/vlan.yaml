# VLAN 100 of a shared NIC, as the pod's net1. One pod on each node can have it.
# Needs a link that --share selects: see docs/guides/sharing.md.
#   kubectl exec vlan -- ip address show net1
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vlan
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
          type: VLAN
          vlan: {id: 100}
        ipam:
          ranges:
          - {subnet: 198.51.100.0/24, gateway: 198.51.100.1}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: vlan
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: vlan
---
apiVersion: v1
kind: Pod
metadata:
  name: vlan
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: vlan
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
