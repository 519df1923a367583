# The admin's class defines the network, and a claim only names the class. Each pod gets an IPv4 and
# an IPv6 address that no other has, and a route through the gateway. No claim can choose others.
# Needs a link that --share selects: see docs/guides/sharing.md.
#   kubectl get ipaddresses -l ipaddress.kubernetes.io/managed-by=dra.net
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: storage-network
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net"
  - cel:
      expression: device.allowMultipleAllocations
  config:
  - opaque:
      driver: dra.net
      parameters:
        interface:
          name: storage
        ipam:
          ranges:
          - subnet: 10.78.0.0/24
            rangeStart: 10.78.0.64
            rangeEnd: 10.78.0.95
            gateway: 10.78.0.1
          - subnet: 2001:db8:78::/64
            exclude: ["2001:db8:78::/112"]
        routes:
        - destination: 198.51.100.0/24
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: ipam-class
spec:
  spec:
    devices:
      requests:
      - name: nic
        exactly:
          deviceClassName: storage-network
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ipam-class
spec:
  replicas: 2
  selector:
    matchLabels: {app: ipam-class}
  template:
    metadata:
      labels: {app: ipam-class}
    spec:
      resourceClaims:
      - name: nic
        resourceClaimTemplateName: ipam-class
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          claims:
          - name: nic
      terminationGracePeriodSeconds: 1
