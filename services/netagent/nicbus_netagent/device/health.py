"""How a device is doing inside its pod."""

from nicbus.bus.messages import Unhealthy
from nicbus_netagent.device import kinds, settings
from nicbus_netagent.device.rdma import rdma_device
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_DORMANT = 5  # IF_OPER_DORMANT


def fault(pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
    return kinds.of(record).health(pod, record)


def not_ready(pod: Namespace, record: DeviceRecord) -> str:
    """The carrier, RDMA port or GID that the device lacks, whatever it had on the host.

    Empty for a link that has gone, which is reported as missing, or that the workload set down.
    """
    kind = kinds.of(record)
    link = kind.find_in_pod(pod, record)
    if kind.has_link and not (link and link.up):
        return ""
    if link and (why := _why_not_running(link) or _why_upper_not_running(pod, record, link)):
        return why
    return rdma_device.not_ready(pod, record, link.index if link and kind.moves_link else 0)


def _why_not_running(link: Link) -> str:
    if link.operstate == _DORMANT:
        return f"{link.name} is dormant"
    # Either flag can lag behind a loss: the kernel updates IFF_RUNNING from a work queue.
    return "" if link.carrier and link.flags & links.IFF_RUNNING else f"{link.name} has no carrier"


def _why_upper_not_running(pod: Namespace, record: DeviceRecord, link: Link) -> str:
    """The link on top learns of the carrier later, at its next look at its ports."""
    upper = settings.upper_link(pod, record.allocation, link)
    return _why_not_running(upper) if upper and upper.up else ""
