"""The label dra.net/leaf-group, from invented slices on a real API server."""

import asyncio

import pytest

from nicbus.kube.client import connect
from nicbus.settings.model import Settings
from nicbus_controller import leaf_groups
from nicbus_controller.leaf_groups import group_of
from nicbus_controller.term import Term
from tests.support import wait_for

LABEL = "dra.net/leaf-group"


def publish(api, node, *switches):
    """A rail for each switch, of which "" is not heard, and a storage link that is no rail."""

    def device(name, switch, is_rdma):
        heard = {"dra.net/switch": {"string": switch}} if switch else {}
        return {"name": name, "attributes": {"dra.net/rdma": {"bool": is_rdma}, **heard}}

    devices = [device(f"rail{number}", switch, True) for number, switch in enumerate(switches)]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "dra.net", "nodeName": node, "pool": pool}
    spec["devices"] = [*devices, device("storage", f"storage-{node}", False)]
    api.apply({"kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec})


def test_the_label_follows_the_cabling_and_outlasts_silence(control_plane, start_controller):
    api, nodes = control_plane.api, ["a", "b", "c", "d", "own", "witness"]
    for name in nodes:
        labels = {LABEL: "by-hand"} if name == "own" else {}
        api.create({"kind": "Node", "metadata": {"name": name, "labels": labels}})
        publish(api, name, "leaf1", "leaf2")

    def groups():
        return [api.get("Node", name)["metadata"].get("labels", {}).get(LABEL) for name in nodes]

    publish(api, "b", "leaf2", "leaf1")
    controller = start_controller(control_plane)
    first = group_of(["leaf1", "leaf2"])
    wait_for(groups, until=[first, first, first, first, "by-hand", first].__eq__)

    controller.stop()
    publish(api, "a", "leaf1", "")
    publish(api, "b", "leaf2")
    api.delete("ResourceSlice", "c")
    publish(api, "d", "leaf3", "")  # Its other cable may have moved too.
    start_controller(control_plane)
    for switch in ("leaf5", "leaf6"):
        publish(api, "witness", switch, switch)
        wait_for(lambda switch=switch: groups()[-1] == group_of([switch]))
    assert groups()[:4] == [first] * 4

    publish(api, "d", "leaf3", "leaf4")
    wait_for(lambda: groups()[3] == group_of(["leaf3", "leaf4"]))


async def test_a_silent_rail_only_delays_a_change_and_a_lost_one_is_forgotten(
    control_plane, monkeypatch
):
    monkeypatch.setattr(leaf_groups, "SETTLE_S", 0.1)
    monkeypatch.setattr(leaf_groups, "FORGET_S", 0.2)
    api = control_plane.api
    api.create({"kind": "Node", "metadata": {"name": "a"}})

    async def after_publishing(switches, group):
        def label():
            return api.get("Node", "a")["metadata"]["labels"][LABEL]

        publish(api, "a", *switches)
        await asyncio.to_thread(wait_for, label, until=group_of(group).__eq__)

    with control_plane.control_plane.entered():
        settings = Settings(kubeconfig=str(control_plane.kubeconfig))
        async with await connect(settings) as client:
            term = Term(client, settings, "test", lambda: True)
            running = asyncio.create_task(term.run([leaf_groups.leaf_groups]))
            try:
                await after_publishing(["leaf1", "leaf2", ""], ["leaf1", "leaf2"])
                await after_publishing(["leaf1"], ["leaf1"])
            finally:
                running.cancel()
                await asyncio.wait([running])


@pytest.mark.parametrize("name", ["", "<b>\n/", "-x_" * 50, "\u00e9"])
def test_any_name_makes_a_labels_value(name):
    value = group_of([name, "~"])
    assert len(value) <= 63
    assert value[0].isalnum()
    assert value.replace("-", "").isalnum()
    assert value.isascii()
