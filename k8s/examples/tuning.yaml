# net1 gets jumbo frames, its own MAC, BIG TCP sizes, strict ARP and no TCP segmentation offload.
# All of it is undone when the pod ends.
#   kubectl exec tuning -- ip link show net1
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: tuning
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
            mtu: 9000
            hardwareAddr: 02:00:5e:00:53:15
            gsoMaxSize: 131072
            groMaxSize: 131072
            gsoIPv4MaxSize: 131072
            groIPv4MaxSize: 131072
            arpIgnore: 1
            arpAnnounce: 2
          ethtool:
            features: {tso: false, gro: true}
---
apiVersion: v1
kind: Pod
metadata:
  name: tuning
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: tuning
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
