"""What tests import. These fixtures come from its modules:

    host            a node with no Kubernetes, and its switch
    lab             a switch, into which `add_host()` plugs such nodes
    loopback_bus    nats-server with nicbus's config
    control_plane   a cluster with no kubelet
    cluster, node   a one-node cluster, with a new namespace for the test
    node2           a second kubelet in that cluster
    driver          nicbus on `node`, as five processes that can be killed or frozen singly
    controller      `nicbus controller` with the chart's rights; `start_controller` takes flags
    make_cluster    a cluster of the test's own, with other options
    guest           the QEMU guest

A worker reuses its `cluster` and `control_plane`, and tidies them after each test. A failure's
report ends with what each of the lab's processes logged. Mark a test that has real deadlines
`alone`, and no other runs beside it.
"""

from nicbus_lab.api import ApiError
from nicbus_lab.driver import NICBUS, PARTS
from nicbus_lab.errors import CommandFailed, TimedOut
from nicbus_lab.image import IMAGE
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import device_class, opaque, request
from tests.support.driver import Driver

__all__ = [
    "IMAGE",
    "NICBUS",
    "PARTS",
    "ApiError",
    "CommandFailed",
    "Driver",
    "TimedOut",
    "device_class",
    "opaque",
    "request",
    "wait_for",
]
