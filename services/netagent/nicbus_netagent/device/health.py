"""How a device is doing inside its pod."""

from nicbus.messages import Unhealthy
from nicbus_netagent.device import kinds, rdma_steps
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import DeviceRecord


def fault(pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
    return kinds.of(record).health(pod, record)


def not_ready(pod: Namespace, record: DeviceRecord) -> str:
    """What the device had before the move and does not have again yet."""
    kind, saved = kinds.of(record), record.snapshot
    link = kind.find_in_pod(pod, record)
    if link and (record.link.up or record.lease) and link.up and not link.flags & links.IFF_RUNNING:
        return f"{link.name} has no carrier"
    if saved.rdma and saved.rdma.was_active:
        return rdma_steps.not_ready(pod, record, link.index if link and kind.moves_link else 0)
    return ""
