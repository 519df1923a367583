# One claim, two NICs, and a config for each: front has 192.0.2.11 and back has 10.80.0.11.
#   kubectl exec two-nics -- ip address
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: two-nics
spec:
  devices:
    requests:
    - name: front
      exactly:
        deviceClassName: dra.net
        selectors:
        - cel:
            expression: device.attributes["dra.net"].?ifName.orValue("").startsWith("data")
    - name: back
      exactly:
        deviceClassName: dra.net
        selectors:
        - cel:
            expression: device.attributes["dra.net"].?ifName.orValue("").startsWith("data")
    config:
    - requests: [front]
      opaque:
        driver: dra.net
        parameters:
          interface:
            name: front
            addresses: [192.0.2.11/24]
    - requests: [back]
      opaque:
        driver: dra.net
        parameters:
          interface:
            name: back
            addresses: [10.80.0.11/24]
---
apiVersion: v1
kind: Pod
metadata:
  name: two-nics
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: two-nics
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
