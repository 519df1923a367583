# net1 leases its address. nicbus renews the lease and releases it with the claim. The pod's default
# route stays on eth0, unless you add `dhcpDefaultRoute: true`.
# Needs a DHCP server on the NIC's network.
#   kubectl get resourceclaim dhcp -o jsonpath='{.status.devices[0].networkData}'
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: dhcp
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
            dhcp: true
---
apiVersion: v1
kind: Pod
metadata:
  name: dhcp
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: dhcp
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
