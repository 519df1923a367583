# The pod gets an ipvlan child as net1. It has its parent's MAC, which suits a network that allows
# one MAC a port. A parent carries ipvlan or macvlan children, never both at once.
# Needs a link that --share selects: see docs/guides/sharing.md.
#   kubectl exec ipvlan -- ip address show net1
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: ipvlan
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net" && device.allowMultipleAllocations
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: ipvlan
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: ipvlan
    config:
    - opaque:
        driver: dra.net
        parameters:
          interface:
            name: net1
            type: IPVLAN
            ipvlan: {mode: l2, flag: bridge}
            addresses: [192.0.2.17/24]
---
apiVersion: v1
kind: Pod
metadata:
  name: ipvlan
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: ipvlan
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
