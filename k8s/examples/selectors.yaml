# The pod gets a NIC with jumbo frames if one is free, and else any data NIC. Either is net1.
# docs/reference/attributes.md lists what a selector can read.
#   kubectl exec selectors -- ip link show net1
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: selectors
spec:
  devices:
    requests:
    - name: nic
      firstAvailable:
      - name: jumbo
        deviceClassName: dra.net
        selectors:
        - cel:
            expression: device.attributes["dra.net"].?mtu.orValue(0) >= 9000
      - name: any
        deviceClassName: dra.net
        selectors:
        - cel:
            expression: device.attributes["dra.net"].?ifName.orValue("").startsWith("data")
    config:
    - requests: [nic]
      opaque:
        driver: dra.net
        parameters:
          interface:
            name: net1
---
apiVersion: v1
kind: Pod
metadata:
  name: selectors
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: selectors
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
