# Two VFs as the ports of bond0 in the pod, which keeps its address while either has carrier.
# Needs VFs: see docs/guides/sriov.md.
#   kubectl exec bond -- cat /proc/net/bonding/bond0
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: bond
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "dra.net" &&
        device.attributes["dra.net"].?isSriovVf.orValue(false)
  config:
  - opaque:
      driver: dra.net
      parameters:
        interface:
          name: 'port{index}'
          bond: {name: bond0, mode: active-backup, miimon: 100, failOverMac: active}
        reserveSubnets: false # Other examples' claims have fixed addresses in this subnet.
        ipam:
          ranges:
          - {subnet: 192.0.2.0/24, rangeStart: 192.0.2.96, rangeEnd: 192.0.2.99}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: bond
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: bond
        count: 2
---
apiVersion: v1
kind: Pod
metadata:
  name: bond
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: bond
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
