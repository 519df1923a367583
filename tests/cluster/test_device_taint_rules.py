"""A device that an administrator has drained does not look free."""

import json

from nicbus_lab import workloads
from tests.support import NICBUS


def test_get_and_explain_show_a_device_that_a_rule_has_drained(control_plane):
    api = control_plane.api
    devices = [{"name": name} for name in ("data0", "data1")]
    pool = {"name": "drained", "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "dra.net", "nodeName": "drained", "pool": pool, "devices": devices}
    api.create({"kind": "Node", "metadata": {"name": "drained"}})
    api.create({"kind": "ResourceSlice", "metadata": {"name": "drained"}, "spec": spec})
    api.apply(workloads.device_class("dra.net"))
    claim = {"devices": {"requests": [workloads.request(None, count=2)]}}
    api.create({"kind": "ResourceClaim", "metadata": {"name": "both"}, "spec": claim})
    rule = {
        "apiVersion": "resource.k8s.io/v1alpha3",
        "kind": "DeviceTaintRule",
        "metadata": {"name": "new-cable"},
        "spec": {
            "deviceSelector": {"driver": "dra.net", "pool": "drained", "device": "data1"},
            "taint": {"key": "example.com/repair", "effect": "NoSchedule"},
        },
    }

    def nicbus(*args):
        return control_plane.control_plane.attempt(*NICBUS, *args, "-n", api.namespace).stdout

    control_plane.kubectl("create", "-f", "-", stdin=json.dumps(rule))
    try:
        listed = json.loads(nicbus("get", "devices", "--node=drained", "-o", "json"))["items"]
        explained = nicbus("explain", "claim/both")
    finally:
        control_plane.kubectl("delete", "-f", "-", stdin=json.dumps(rule))

    assert [device["faults"] for device in listed] == [[], ["DeviceTaintRule/new-cable"]]
    assert "DeviceTaintRule/new-cable: drained/data1. To mend it, delete that rule" in explained
