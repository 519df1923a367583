# A VF for DPDK, bound to vfio-pci while the pod lives. The container gets its /dev/vfio files, and its
# PCI address in PCIDEVICE_DRA_NET_NIC, which is named after the request.
# Needs VFs, an IOMMU and the vfio-pci module.
#   kubectl exec vfio -- printenv PCIDEVICE_DRA_NET_NIC
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dpdk
spec:
  selectors:
  - cel:
      expression: device.driver == "dra.net"
  - cel:
      expression: device.attributes["dra.net"].?vfIndex.hasValue()
  config:
  - opaque:
      driver: dra.net
      parameters:
        vf:
          driver: vfio-pci
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: vfio
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: dpdk
---
apiVersion: v1
kind: Pod
metadata:
  name: vfio
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: vfio
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    securityContext:
      capabilities:
        add: [IPC_LOCK]  # to map memory for DMA
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
