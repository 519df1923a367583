# The pod reserves 100 Mbit/s of a shared NIC. The scheduler places it only where that much is left,
# and net1 sends no faster.
# Needs a link that --share selects: see docs/guides/sharing.md.
#   kubectl get resourceclaim bandwidth -o jsonpath='{.status.allocation.devices.results}'
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: bandwidth
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net" && device.allowMultipleAllocations
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: bandwidth
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: bandwidth
        capacity:
          requests: {bandwidth: 100M}
    config:
    - opaque:
        driver: dra.net
        parameters:
          interface:
            name: net1
            addresses: [192.0.2.18/24]
---
apiVersion: v1
kind: Pod
metadata:
  name: bandwidth
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: bandwidth
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
