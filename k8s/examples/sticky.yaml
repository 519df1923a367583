# Each replica of a StatefulSet gets the same address again, on any node, until it is scaled away.
# Needs a link that --share selects: see docs/guides/sharing.md.
#   kubectl get ipaddresses -l dra.net/sticky
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: sticky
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
          sticky: true
          ranges:
          - {subnet: 10.78.0.0/24, rangeStart: 10.78.0.208, rangeEnd: 10.78.0.239}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: sticky
spec:
  spec:
    devices:
      requests:
      - name: nic
        exactly:
          deviceClassName: sticky
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sticky
spec:
  replicas: 2
  selector:
    matchLabels: {app: sticky}
  template:
    metadata:
      labels: {app: sticky}
    spec:
      resourceClaims:
      - name: nic
        resourceClaimTemplateName: sticky
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          claims:
          - name: nic
      terminationGracePeriodSeconds: 1
