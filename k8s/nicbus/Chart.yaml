apiVersion: v2
name: nicbus
description: A DRA driver that gives pods NICs, RDMA devices and VFs, as dra.net
type: application
# `make install-yaml` copies both from nicbus/__init__.py.
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.34.0-0"
