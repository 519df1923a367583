# net1 joins the VRF blue, whose table 100 has all of its routes. Only sockets bound to blue use them.
# Needs the kernel's vrf module.
#   kubectl exec vrf -- ip route show table 100
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: vrf
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: dra.net
        selectors:
        - cel:
            expression: device.attributes["dra.net"].?ifName.orValue("").startsWith("data")
    config:
    - opaque:
        driver: dra.net
        parameters:
          interface:
            name: net1
            addresses: [192.0.2.14/24]
            vrf: {name: blue, table: 100}
          routes:
          - destination: 0.0.0.0/0
            gateway: 192.0.2.1
---
apiVersion: v1
kind: Pod
metadata:
  name: vrf
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: vrf
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
