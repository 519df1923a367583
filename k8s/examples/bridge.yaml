# A veth into the node's bridge, with settings of the link's own.
# Needs a bridge that --share selects: see docs/guides/sharing.md.
#   kubectl exec bridge -- ip address show net1
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: bridge
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "dra.net" &&
        device.attributes["dra.net"].?type.orValue("") == "bridge"
  config:
  - opaque:
      driver: dra.net
      parameters:
        interface:
          name: net1
          type: Bridge
          promiscuous: true
          allMulticast: true
          txQueueLen: 2000
          acceptRA: false
          sysctls:
            net.ipv4.conf.IFNAME.arp_filter: 1
        ipam:
          ranges:
          - {subnet: 10.77.0.0/24, gateway: 10.77.0.1}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: bridge
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: bridge
---
apiVersion: v1
kind: Pod
metadata:
  name: bridge
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: bridge
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
