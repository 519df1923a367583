"""The node's end of a pod's own veth, when it is first seen as that pod ends."""

import pytest

from nicbus_netagent.kernel import links
from tests.support import wait_for

SANDBOX = "cni-0a1b2c3d-0000-4000-8000-0123456789ab"


@pytest.fixture
def before_the_peer_is_read(monkeypatch):
    """Runs a function once, between discovery's read of a veth and its read of the peer."""
    get, due = links.get, {}

    def interrupted(route, which, *, netns_id=None):
        if function := due.pop(netns_id, None):
            function()
        return get(route, which, netns_id=netns_id)

    monkeypatch.setattr(links, "get", interrupted)
    return lambda link, function: due.update({link["link_netnsid"]: function})


async def test_it_is_withheld_while_the_namespace_outlives_its_name(host, discover):
    sandbox = host.add_netns(SANDBOX)
    host.ip(f"link add veth1 up type veth peer name eth0 netns {SANDBOX}")
    with host.path(sandbox.path).open():
        sandbox.delete()

        found = await discover()

        assert [device.name for device in found.pod_links()] == ["veth1"]
        assert found.offered() == set()


@pytest.mark.parametrize("deleted", ["link", "namespace"])
async def test_it_is_never_offered_if_it_goes_as_it_is_read(
    host, discover, before_the_peer_is_read, deleted
):
    sandbox = host.add_netns(SANDBOX)
    host.ip(f"link add veth1 up type veth peer name eth0 netns {SANDBOX}")

    def delete():
        if deleted == "link":
            sandbox.ip("link delete eth0")
        else:
            sandbox.delete()
        wait_for(lambda: "veth1" not in host.links())

    before_the_peer_is_read(host.links()["veth1"], delete)
    found = await discover()
    host.add_nic("data0")
    await found.until(lambda: "data0" in found.inventories[-1] if found.inventories else False)

    assert "veth1" not in host.links()
    assert not any("veth1" in inventory for inventory in found.inventories)


async def test_another_veth_is_offered_though_its_peer_moves_as_it_is_read(
    host, discover, before_the_peer_is_read
):
    first, second = host.add_netns("first"), host.add_netns("second")
    host.ip(f"link add near type veth peer name far netns {first.name}")
    move = f"link set far netns {second.name}"
    before_the_peer_is_read(host.links()["near"], lambda: first.ip(move))

    found = await discover()

    assert "far" in second.links()
    assert found.offered() == {"near"}
