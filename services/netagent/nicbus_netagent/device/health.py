"""How a device is doing inside its pod."""

from nicbus.messages import Unhealthy
from nicbus_netagent.device import rdma_steps
from nicbus_netagent.device.restore import find_in_pod
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import DeviceRecord

MISSING = Unhealthy("DeviceMissing", "its interface has gone from the pod")


def fault(pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
    if record.mode == "child":  # Discovery judges its parent, on the host.
        return None if find_in_pod(pod, record) else MISSING
    if record.mode == "move":
        if (link := find_in_pod(pod, record)) is None:
            return MISSING
        if not link.up:
            return None  # The workload's own choice.
        if not link.carrier:
            message = f"{link.name} has no carrier: check its cable and its switch port"
            return Unhealthy("NoCarrier", message)
    if why := rdma_steps.port_fault(pod, record):
        return Unhealthy("RDMAPortDown", why)
    return None


def not_ready(pod: Namespace, record: DeviceRecord) -> str:
    """What the device had before the move and does not have again yet."""
    saved = record.snapshot
    if record.has_link and (record.link.up or record.lease):
        link = find_in_pod(pod, record)
        if link and link.up and not link.flags & links.IFF_RUNNING:
            return f"{link.name} has no carrier"
    if saved.rdma and saved.rdma.was_active:
        return rdma_steps.port_fault(pod, record, with_gids=True)
    return ""
