"""What `explain` says when the devices that match a request are not free."""

import pytest

from nicbus.kube.claims import Choice
from nicbus.kube.objects import Taint
from nicbus.kube.resource_slice import Entry
from nicbus_cli.cluster import allocation
from nicbus_cli.cluster.reader import Device


def why_not(*names):
    taint = Taint(key="dra.net/unhealthy", value="Unreachable", effect="NoSchedule")
    devices = [Device("node1", Entry(name=name, taints=(taint,))) for name in names]
    with pytest.raises(allocation.Unallocatable) as refusal:
        allocation._available(devices, Choice(device_class_name="dra.net"), {})
    return refusal.value.args


def test_a_shortage_is_worded_for_one_device_and_for_several():
    assert why_not("data0")[0].endswith("the only one that matches is not free")
    assert why_not("data0", "data1")[0].endswith("of the 2 that match, none is free")


def test_a_failed_verify_points_to_its_pod_since_the_node_gets_no_event():
    _, remedy = why_not("data0")
    assert "`verify` failed; see that pod's Events" in remedy
