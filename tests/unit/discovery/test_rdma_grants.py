"""`umad` and `issm` go only to a pod that has the whole RDMA device."""

import msgspec
import pytest

from nicbus.bus import messages as m
from nicbus.bus.claim_messages import DeviceNode
from nicbus_netagent.claims import status
from nicbus_netagent.claims.seams import DeviceHealth
from nicbus_netagent.journal.records import (
    ClaimRecord,
    DeviceRecord,
    PodInterface,
    RdmaSnapshot,
    Snapshot,
)
from nicbus_netagent.kernel.links import Link
from nicbus_plugin.nri import hooks
from tests.support.agent import allocation

FOR_ALL, ONE_PORT = {"uverbs0", "rdma_cm"}, {"umad0", "issm0"}
TWO_PORTS = ONE_PORT | {"umad1", "issm1"}


def device(mode="move", management=ONE_PORT, *, index=2, exclusive=False, **link):
    nodes = tuple(DeviceNode(f"/dev/infiniband/{name}", 231, 0) for name in FOR_ALL | management)
    saved = None if mode == "rdma" else Link(index=index, name=f"ib{index}", **link)
    return DeviceRecord(
        allocation(f"nic{index}"),
        mode,
        m.Device(f"nic{index}", rdma_device="mlx5_0"),
        Snapshot(1, saved, rdma=RdmaSnapshot("mlx5_0", exclusive)),
        interface=PodInterface(nodes=nodes),
    )


CASES = {
    "a whole NIC": ([device()], ONE_PORT),
    "a whole IPoIB link": ([device(kind="ipoib")], ONE_PORT),
    "a function with no link": ([device("rdma", TWO_PORTS)], TWO_PORTS),
    "a child": ([device("child")], set()),
    "the node's VLAN": ([device(kind="vlan", parent=9)], set()),
    "the node's macvlan": ([device(kind="macvlan", parent=9)], set()),
    "an IPoIB partition": ([device(kind="ipoib", parent=9)], set()),
    "one port of two": ([device("move", TWO_PORTS)], set()),
    "both ports": ([device("move", TWO_PORTS, index=index) for index in (2, 3)], TWO_PORTS),
    "one port that takes the device along": (
        [device("move", TWO_PORTS, exclusive=True)],
        TWO_PORTS,
    ),
}


@pytest.mark.parametrize(("devices", "management"), CASES.values(), ids=CASES)
def test_management_files_need_the_whole_device_whatever_the_journal_lists(devices, management):
    claim = m.Ref("default", "claim", "uid")
    record = ClaimRecord(
        claim, devices=tuple(devices), sandbox=m.Sandbox("id", claim, ""), attached=True
    )
    journalled = msgspec.json.decode(msgspec.json.encode(record), type=ClaimRecord)

    attachment = status.attachment(journalled, [DeviceHealth()] * len(journalled.devices))

    wanted = {f"/dev/infiniband/{name}" for name in FOR_ALL | management}
    assert {node.path for node in attachment.devices[0].nodes} == wanted
    assert {
        node.path for node in hooks._adjustment([attachment], {}).adjust.linux.devices
    } == wanted
