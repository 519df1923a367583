# Each pod of a job gets its node's eight rails as rail0 to rail7. Every rail is a routed /31 of that
# rail's own subnet, and no container starts until each gateway has answered a 9000-byte ping.
# Needs links named fabric0 to fabric7, and the fabric of docs/guides/gpu-clusters.md.
#   kubectl logs -l job-name=gpu-rails
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: rails
spec:
  selectors:
  - cel:
      expression: >-
        device.driver == "dra.net" &&
        device.attributes["dra.net"].?ifName.orValue("").startsWith("fabric")
  config:
  - opaque:
      driver: dra.net
      parameters:
        interface: {name: "rail{index}", mtu: 9000}
        sourceRouting: true
        verify: {gateway: true, mtu: true, minSpeed: 10G}
        ipam:
          ranges:
          - {subnet: 10.100.0.0/16, perNodePrefix: 31, gatewayIndex: 0, when: 'attributes["dra.net/ifName"].StringValue == "fabric0"'}
          - {subnet: 10.101.0.0/16, perNodePrefix: 31, gatewayIndex: 0, when: 'attributes["dra.net/ifName"].StringValue == "fabric1"'}
          - {subnet: 10.102.0.0/16, perNodePrefix: 31, gatewayIndex: 0, when: 'attributes["dra.net/ifName"].StringValue == "fabric2"'}
          - {subnet: 10.103.0.0/16, perNodePrefix: 31, gatewayIndex: 0, when: 'attributes["dra.net/ifName"].StringValue == "fabric3"'}
          - {subnet: 10.104.0.0/16, perNodePrefix: 31, gatewayIndex: 0, when: 'attributes["dra.net/ifName"].StringValue == "fabric4"'}
          - {subnet: 10.105.0.0/16, perNodePrefix: 31, gatewayIndex: 0, when: 'attributes["dra.net/ifName"].StringValue == "fabric5"'}
          - {subnet: 10.106.0.0/16, perNodePrefix: 31, gatewayIndex: 0, when: 'attributes["dra.net/ifName"].StringValue == "fabric6"'}
          - {subnet: 10.107.0.0/16, perNodePrefix: 31, gatewayIndex: 0, when: 'attributes["dra.net/ifName"].StringValue == "fabric7"'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rails
spec:
  spec:
    devices:
      requests:
      - name: rails
        exactly: {deviceClassName: rails, count: 8}
      config:
      - opaque:
          driver: dra.net
          parameters:
            env:
              NCCL_IB_HCA: "={rdmaDevices}"
              NCCL_IB_GID_INDEX: "{gidIndex}"
              RAILS: "{interfaces}"
              RAIL_ADDRESSES: "{addresses}"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gpu-rails
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
      - {name: rails, resourceClaimTemplateName: rails}
      containers:
      - name: main
        image: busybox:1
        command: [sh, -c, 'echo "$JOB_COMPLETION_INDEX $RAILS $RAIL_ADDRESSES"; exec sleep infinity']
        resources:
          claims: [{name: rails}]
      terminationGracePeriodSeconds: 1
