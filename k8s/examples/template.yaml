# A template makes a claim for each pod, so each replica gets a NIC of its own, as net1.
#   kubectl get resourceclaims
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: template
spec:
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
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: template
spec:
  replicas: 2
  selector:
    matchLabels: {app: template}
  template:
    metadata:
      labels: {app: template}
    spec:
      resourceClaims:
      - name: nic
        resourceClaimTemplateName: template
      containers:
      - name: main
        image: busybox:1
        command: [sleep, infinity]
        resources:
          claims:
          - name: nic
      terminationGracePeriodSeconds: 1
