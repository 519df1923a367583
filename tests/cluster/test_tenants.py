"""What a claim may say, and what one node's token may change."""

from tests.support import Driver, wait_for
from tests.support.account import make_account  # noqa: F401

# ruff: noqa: F811 (the fixture)
REFUSED = "ClaimPrepareFailed"
OTHERS = "may not take a lock from another node"


def test_the_flags_and_a_final_class_bind_a_claim_and_leave_the_class_free(cluster, node):
    node.add_nics(["data0", "data1", "data2", "data3"])
    node.add_nic("data4", "192.0.2.2/24")
    fields = "--claim-fields=interface.name,interface.addresses,interface.mtu"
    Driver(node, fields, "--reserved-subnets=192.0.2.0/28").start()
    final = {"final": True, "interface": {"mtu": 1400}}
    route = {"routes": [{"destination": "198.51.100.0/24", "scope": 253}]}
    refused = {
        "--claim-fields": cluster.claim("data0", route),
        "--reserved-subnets": cluster.claim(
            "data1", {"interface": {"addresses": ["192.0.2.1/24"]}}
        ),
        "is final": cluster.claim("data2", {"interface": {"mtu": 9000}}, class_config=final),
        "192.0.2.0/28": cluster.claim("data4"),
    }
    waiting = [cluster.pod(claim) for claim in refused.values()]
    own = {"interface": {"name": "net1", "addresses": ["192.0.2.20/24"]}}
    pod = cluster.start_pod(cluster.claim("data3", own, class_config=final | route))

    assert pod.net.links()["net1"]["mtu"] == 1400
    assert pod.net.ip_json("route get 198.51.100.1")[0]["dev"] == "net1"
    for rule, claim in refused.items():
        claim.wait_event(REFUSED, rule)
    assert not any(one.has_started() for one in waiting)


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
    account = make_account("admissionPolicy.nodeScope=true")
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


def test_a_nodes_token_keeps_off_other_nodes_locks_and_services_addresses(make_account):
    account = make_account("admissionPolicy.nodeScope=true")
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
