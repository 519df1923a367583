apiVersion: v2
name: nicbus
description: A DRA driver that gives pods NICs, RDMA devices and VFs, as dra.net
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.34.0-0"
