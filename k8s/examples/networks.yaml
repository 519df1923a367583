# Two tenants' networks have the same subnet, each on a link of its own. Both pods get 10.79.0.10.
# Needs the links red0 and blue0, which --share selects: see docs/guides/sharing.md.
#   kubectl get ipaddresses -l dra.net/network -L dra.net/network,dra.net/address
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: red
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net" && device.attributes["dra.net"].?ifName.orValue("") == "red0"
  config:
  - opaque:
      driver: dra.net
      parameters:
        network: red
        interface: {name: net1}
        ipam:
          ranges:
          - {subnet: 10.79.0.0/24, rangeStart: 10.79.0.10, rangeEnd: 10.79.0.10}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: blue
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net" && device.attributes["dra.net"].?ifName.orValue("") == "blue0"
  config:
  - opaque:
      driver: dra.net
      parameters:
        network: blue
        interface: {name: net1}
        ipam:
          ranges:
          - {subnet: 10.79.0.0/24, rangeStart: 10.79.0.10, rangeEnd: 10.79.0.10}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: networks-red
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: red
---
apiVersion: v1
kind: Pod
metadata:
  name: networks-red
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: networks-red
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: networks-blue
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: blue
---
apiVersion: v1
kind: Pod
metadata:
  name: networks-blue
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: networks-blue
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
