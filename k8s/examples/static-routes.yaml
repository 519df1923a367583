# net1 gets fixed addresses of both families, routes, and a permanent neighbour. The pod's default
# route stays on eth0.
#   kubectl exec static-routes -- ping -c1 192.0.2.1
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: static-routes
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
            addresses: [192.0.2.12/24, "2001:db8:1::12/64"]
          routes:
          - destination: 198.51.100.0/24
            gateway: 192.0.2.1
          - destination: 2001:db8:2::/64
            gateway: 2001:db8:1::1
          neighbors:
          - destination: 192.0.2.2
            hardwareAddr: 02:00:5e:00:53:02
---
apiVersion: v1
kind: Pod
metadata:
  name: static-routes
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: static-routes
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
