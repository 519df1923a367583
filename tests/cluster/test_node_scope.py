"""What one node's token may change with the chart's defaults, asked of the real API server."""

from tests.support import wait_for
from tests.support.account import make_account  # noqa: F401

# ruff: noqa: F811 (the fixture)
OTHERS = "may not take a lock from another node"


def slice_of(node, name, driver="dra.net"):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool}
    return {"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}


def lock(address, node, **labels):
    parent = {"group": "resource.k8s.io", "resource": "resourceclaims", "name": "a"}
    labels = {"ipaddress.kubernetes.io/managed-by": "dra.net", **labels}
    metadata = {"name": address, "labels": labels, "annotations": {"dra.net/node": node}}
    return {"kind": "IPAddress", "metadata": metadata, "spec": {"parentRef": parent}}


def until_refused(account, words, *call):
    """For the API server to take up a policy or its parameter. The call must be repeatable."""
    wait_for(lambda: account.attempt(*call), until=lambda said: words in said)


def test_a_nodes_token_changes_only_that_nodes_slices_and_statuses(control_plane, make_account):
    account = make_account()
    api, here, there = account.api, account.token("here"), account.token("there")
    until_refused(account, "only the dra.net slices", here, "create", slice_of("there", "probe"))
    assert account.attempt(there, "create", slice_of("there", "theirs")) == ""
    assert "only the dra.net slices" in account.attempt(here, "delete", "ResourceSlice", "theirs")
    for token, foreign in (
        (here, slice_of("here", "x", "gpu.example.com")),
        (account.token(), slice_of("here", "x")),
    ):
        assert "only the dra.net slices" in account.attempt(token, "create", foreign)
    assert account.attempt(there, "delete", "ResourceSlice", "theirs") == ""

    claim, device = control_plane.claim(), {"driver": "dra.net", "pool": "there", "device": "a"}
    allocated = {"allocation": {"devices": {"results": [{"request": "nic", **device}]}}}
    api.patch("ResourceClaim", claim.name, {"status": allocated}, part="status")

    def write(token, **status):
        patch = {"status": status}
        return account.attempt(token, "patch", "ResourceClaim", claim.name, patch, part="status")

    assert write(there, devices=[device]) == ""
    forged = [device | {"networkData": {"interfaceName": "forged"}}]
    for devices in (forged, None):
        assert "only the status of devices on the node" in write(here, devices=devices)
    assert "allocation" in write(there, allocation=None, devices=None)
    assert write(there, devices=None) == ""
    marked = {"metadata": {"labels": {"a": "b"}, "finalizers": ["example.com/stay"]}}
    account.attempt(here, "patch", "ResourceClaim", claim.name, marked, part="status")
    assert not claim.get()["metadata"].keys() & {"labels", "finalizers"}


def test_a_nodes_token_keeps_off_other_nodes_locks_and_services_addresses(make_account):
    account = make_account()
    api, here, there = account.api, account.token("here"), account.token("there")
    until_refused(account, "ServiceCIDR", here, "create", lock("198.18.0.1", "here"))
    assert "only for the node" in account.attempt(here, "create", lock("192.0.2.9", "there"))
    assert "none of a Service's" in account.attempt(here, "delete", "IPAddress", "198.18.0.1")
    for address in ("192.0.2.1", "192.0.2.2"):
        assert account.attempt(there, "create", lock(address, "there")) == ""
    api.create(lock("192.0.2.3", "there", **{"dra.net/kept-by": "x"}))
    api.create(lock("192.0.2.4", "gone"))
    until_refused(
        account,
        OTHERS,
        here,
        "patch",
        "IPAddress",
        "192.0.2.1",
        {"metadata": {"annotations": {"dra.net/node": "here"}}},
    )

    assert OTHERS in account.attempt(here, "delete", "IPAddress", "192.0.2.1")
    for token, address in ((there, "192.0.2.2"), (here, "192.0.2.3"), (here, "192.0.2.4")):
        assert account.attempt(token, "delete", "IPAddress", address) == ""
    down = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    api.patch("Node", "there", down, part="status")
    wait_for(lambda: not account.attempt(here, "delete", "IPAddress", "192.0.2.1"))
    assert api.list("IPAddress", labels="ipaddress.kubernetes.io/managed-by=dra.net") == []


def event(name, node, kind="Pod", about="a", component="dra.net"):
    return {
        "kind": "Event",
        "metadata": {"name": name, "namespace": "default"},
        "involvedObject": {"kind": kind, "name": about, "namespace": "default"},
        "source": {"component": component, "host": node},
        "reportingComponent": component,
        "reportingInstance": node,
    }


def test_a_nodes_token_writes_only_that_nodes_events(make_account):
    account = make_account()
    here, there = account.token("here"), account.token("there")
    others, subjects = "only Events that come from dra.net on the node", "its own Node"
    assert account.attempt(there, "create", event("theirs", "there")) == ""
    assert account.attempt(here, "create", event("mine", "here", "Node", "here")) == ""
    change = {"message": "changed"}
    until_refused(account, others, here, "patch", "Event", "theirs", change, "default")

    assert account.attempt(here, "patch", "Event", "mine", change, "default") == ""
    taken_over = event("theirs", "here")
    assert others in account.attempt(here, "patch", "Event", "theirs", taken_over, "default")
    for forged, rule in (
        (event("a", "there"), others),
        (event("b", "here", component="kubelet"), others),
        (event("c", "here", "Node", "there"), subjects),
        (event("d", "here", "Deployment"), subjects),
    ):
        refusal = account.attempt(here, "create", forged)
        assert rule in refusal
        assert "admissionPolicy.nodeScope" in refusal
