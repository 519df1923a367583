# net1 is the pod's default route, and the node, the Services and other pods stay reachable by eth0.
# The claim asks for one address of its class's pool.
# Needs a link that --share selects: see docs/guides/sharing.md.
#   kubectl exec default-route -- ip route
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: default-route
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
        interface: {name: net1}
        ipam:
          allowRequests: true
          ranges:
          - {subnet: 10.78.0.0/24, rangeStart: 10.78.0.48, rangeEnd: 10.78.0.55}
        defaultRoute: [10.78.0.1]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: default-route
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: default-route
    config:
    - opaque:
        driver: dra.net
        parameters:
          interface:
            addresses: [10.78.0.50/24]
---
apiVersion: v1
kind: Pod
metadata:
  name: default-route
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: default-route
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
