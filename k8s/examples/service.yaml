# Each replica has a name on the network `storage`, for as long as its link works.
# Needs a link that --share selects: see docs/guides/sharing.md.
#   kubectl exec web-0 -- wget -qO- web-1.web
apiVersion: v1
kind: Service
metadata:
  name: web
  labels: {dra.net/network: storage}
  annotations: {dra.net/selector: "app=web"}
spec:
  clusterIP: None
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: storage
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
          ranges:
          - subnet: 10.79.0.0/24
          - subnet: fd00:79::/64
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: storage
spec:
  spec:
    devices:
      requests:
      - name: nic
        exactly:
          deviceClassName: storage
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: web
spec:
  serviceName: web
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      readinessGates:
      - conditionType: dra.net/NetworkReady
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: DoNotSchedule
        labelSelector:
          matchLabels: {app: web}
      resourceClaims:
      - name: nic
        resourceClaimTemplateName: storage
      containers:
      - name: main
        image: busybox:1
        command: [sh, -c, "hostname >/tmp/index.html; exec httpd -f -h /tmp"]
        ports: [{name: http, containerPort: 80}]
        resources:
          claims:
          - name: nic
      terminationGracePeriodSeconds: 1
