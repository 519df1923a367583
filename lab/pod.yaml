# A pod for compose.yaml's cluster: any one NIC, with an address from the switch's DHCP server.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: demo
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: dra.net
            selectors:
              - cel:
                  expression: device.attributes["dra.net"].ifName.startsWith("data")
      config:
        - opaque:
            driver: dra.net
            parameters:
              interface: { name: net1, dhcp: true }
---
apiVersion: v1
kind: Pod
metadata:
  name: demo
spec:
  resourceClaims:
    - { name: nic, resourceClaimTemplateName: demo }
  containers:
    - name: main
      image: nicbus.test/busybox:1
      resources:
        claims: [{ name: nic }]
