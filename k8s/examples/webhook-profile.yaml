# Your webhook turns the profile into config, such as an address, and is told when the claim ends.
# Needs --profile-provider=webhook and --webhook-url: see docs/guides/providers.md.
#   kubectl exec webhook-profile -- ip address show net1
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: webhook-profile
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
          profile: example.com/blue
          interface:
            name: net1
---
apiVersion: v1
kind: Pod
metadata:
  name: webhook-profile
spec:
  resourceClaims:
  - name: nic
    resourceClaimName: webhook-profile
  containers:
  - name: main
    image: busybox:1
    command: [sleep, infinity]
    resources:
      claims:
      - name: nic
  terminationGracePeriodSeconds: 1
