# The pod gets an RDMA NIC as net1, with its device files and rdma_cm. The container starts once the
# port is active and has a GID for the address. Needs a RoCE NIC, or InfiniBand with IPoIB.
#   kubectl exec rdma -- ls /dev/infiniband
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: rdma
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: dra.net
        selectors:
        - cel:
            expression: device.attributes["dra.net"].rdma && "ifName" in device.attributes["dra.net"]
    config:
    - opaque:
        driver: dra.net
        parameters:
          interface:
            name: net1
            addresses: [192.0.2.16/24]
---
apiVersion: v1
kind: Pod
metadata:
  name: rdma
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: rdma
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    securityContext:
      capabilities:
        add: [IPC_LOCK]  # to register memory
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
