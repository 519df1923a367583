# Whatever the pod sends from 192.0.2.13 leaves by net1 and its gateway, so that replies go back the
# way their requests came. All else keeps the pod's default route.
#   kubectl exec policy-routing -- ip route get 203.0.113.1 from 192.0.2.13
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: policy-routing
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
            addresses: [192.0.2.13/24]
          routes:
          - destination: 192.0.2.0/24
            scope: 253  # on the link
            table: 100
          - destination: 0.0.0.0/0
            gateway: 192.0.2.1
            table: 100
          rules:
          - source: 192.0.2.13/32
            table: 100
            priority: 1000
---
apiVersion: v1
kind: Pod
metadata:
  name: policy-routing
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: policy-routing
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
