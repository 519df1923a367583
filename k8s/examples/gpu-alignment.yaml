# The pod gets a GPU and a NIC that hang from the same PCIe root. To settle for the same NUMA node,
# match resource.kubernetes.io/numaNode.
# Needs a GPU driver that publishes the attribute: put its class in place of gpu.example.com.
#   kubectl get resourceclaim gpu-alignment -o jsonpath='{.status.allocation.devices.results}'
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: gpu-alignment
spec:
  devices:
    requests:
    - name: gpu
      exactly:
        deviceClassName: gpu.example.com
    - name: nic
      exactly:
        deviceClassName: dra.net
    constraints:
    - matchAttribute: resource.kubernetes.io/pcieRoot
    config:
    - requests: [nic]
      opaque:
        driver: dra.net
        parameters:
          interface:
            name: net1
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-alignment
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: gpu-alignment
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
