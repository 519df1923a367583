# The pod gets the NIC data0 under its own name, with the addresses and routes that it had on the
# node. When the pod ends, the node has it back as it was.
#   kubectl exec whole-nic -- ip address show data0
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: whole-nic
spec:
  devices:
    requests:
    - name: nic
      exactly:
        deviceClassName: dra.net
        selectors:
        - cel:
            expression: device.attributes["dra.net"].?ifName.orValue("") == "data0"
---
apiVersion: v1
kind: Pod
metadata:
  name: whole-nic
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: whole-nic
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
