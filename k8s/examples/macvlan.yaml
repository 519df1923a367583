# Two pods on one NIC, which stays on the node. Each gets a macvlan child as net1, with a MAC of its
# own and an address from the range.
# Needs a link that --share selects: see docs/guides/sharing.md.
#   kubectl exec deployment/macvlan -- ip address show net1
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: macvlan
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net" && device.allowMultipleAllocations
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: macvlan
spec:
  spec:
    devices:
      requests:
      - name: nic
        exactly:
          deviceClassName: macvlan
      config:
      - opaque:
          driver: dra.net
          parameters:
            interface:
              name: net1
              type: Macvlan
              macvlan: {mode: bridge}
            ipam:
              ranges:
              - {subnet: 192.0.2.0/24, rangeStart: 192.0.2.32, rangeEnd: 192.0.2.47}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: macvlan
spec:
  replicas: 2
  selector:
    matchLabels: {app: macvlan}
  template:
    metadata:
      labels: {app: macvlan}
    spec:
      resourceClaims:
      - name: nic
        resourceClaimTemplateName: macvlan
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          claims:
          - name: nic
      terminationGracePeriodSeconds: 1
