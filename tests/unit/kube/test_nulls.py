"""Any list or map in an answer of the API server may be null."""

import json

import pytest

from nicbus.kube.claims import Claim
from nicbus.kube.client import decode
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import Fields
from nicbus.kube.pods import Pod
from nicbus.kube.resource_slice import Slice

POOL = {"name": "n", "generation": 1, "resourceSliceCount": 1}


def read(kind, **fields):
    return decode(json.dumps({"metadata": {"name": "a"}, **fields}, indent=1).encode(), kind)


def test_a_slice_may_have_null_for_its_devices_or_within_one():
    spec = {"driver": "dra.net", "pool": POOL}
    meta = {"labels": None, "ownerReferences": None}
    empty = read(Slice, metadata=meta, spec=spec | {"devices": None})
    assert (empty.spec.devices, empty.metadata.labels) == ((), {})

    capacity = {"c": {"value": "1k", "requestPolicy": {"validValues": None}}}
    devices = [{"name": "d", "attributes": None, "taints": None, "capacity": capacity}]
    (device,) = read(Slice, spec=spec | {"devices": devices}).spec.devices
    assert (device.attributes, device.taints, device.capacity["c"].value) == ({}, (), "1000")


def test_a_pod_may_have_null_for_its_lists():
    spec = {"containers": [{"resources": {"claims": None}}], "initContainers": None}
    spec["resourceClaims"] = [{"name": "x", "resourceClaimName": "y"}]
    assert read(Pod, spec=spec, status={"resourceClaimStatuses": None}).claim_names() == ("y",)


def test_a_claim_may_too_and_the_users_config_keeps_its_own_nulls():
    parameters = {"routes": None, "interface": {"mtu": None}}
    opaque = {"driver": "dra.net", "parameters": parameters}
    devices = {"results": None, "config": [{"source": "s", "requests": None, "opaque": opaque}]}
    claim = read(Claim, status={"allocation": {"devices": devices}, "reservedFor": None})
    assert (claim.results(), claim.status.reserved_for) == ([], ())
    (entry,) = claim.status.allocation.devices.config
    assert json.loads(bytes(entry.opaque.parameters)) == parameters


def test_a_list_or_map_with_no_default_is_empty_when_null():
    class Both(Fields):
        items: list[int]
        names: dict[str, str]

    assert read(Both, items=None, names=None) == Both([], {})


@pytest.mark.parametrize(
    "spec",
    [None, {"driver": None, "pool": POOL}, {"devices": None, "driver": "d", "pool": []}],
)
def test_what_must_be_there_or_has_the_wrong_type_is_still_refused(spec):
    with pytest.raises(ApiError, match="can't be read"):
        read(Slice, spec=spec)
