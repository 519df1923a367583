"""Which of an RDMA device's files a pod's containers get.

`umad` and `issm` manage a port for all who use it, so they are for a pod that has the whole device.
The journal lists every file and this choice is made at each use, so it holds for old records too.
"""

from collections.abc import Sequence

from nicbus.bus.claim_messages import DeviceNode
from nicbus_netagent.journal.records import DeviceRecord

_UMAD, _ISSM = "/dev/infiniband/umad", "/dev/infiniband/issm"
_STACKED_KINDS = ("vlan", "macvlan", "ipvlan")  # These use the RDMA device of their parent.


def granted(
    nodes: Sequence[DeviceNode], record: DeviceRecord, claimed: Sequence[DeviceRecord]
) -> tuple[DeviceNode, ...]:
    """`claimed` holds all of the claim's devices."""
    port_count = sum(node.path.startswith(_UMAD) for node in nodes)
    if _has_whole_device(record, claimed, port_count):
        return tuple(nodes)
    return tuple(node for node in nodes if not node.path.startswith((_UMAD, _ISSM)))


def _has_whole_device(
    record: DeviceRecord, claimed: Sequence[DeviceRecord], port_count: int
) -> bool:
    if not (rdma := record.snapshot.rdma) or not _has_port_alone(record):
        return False
    if rdma.exclusive or not record.snapshot.link:
        return True
    # Each port of a device that has several is a link, which another pod or the node may have.
    ports = (other for other in claimed if other.device.rdma_device == rdma.name)
    return sum(map(_has_port_alone, ports)) >= port_count


def _has_port_alone(record: DeviceRecord) -> bool:
    if record.mode == "child":
        return False
    if not (link := record.snapshot.link):
        return True
    is_partition = link.kind == "ipoib" and link.parent not in (0, link.index)
    return not (is_partition or link.kind in _STACKED_KINDS)
