"""Reading the counters by which a link counts as degraded."""

import contextlib
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

from nicbus.bus.messages import Device
from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import counters, links, mounts, netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.linux.namespaces import Events, LinuxNamespaces
from nicbus_netagent.monitor.degradation import Counts

_GET_LINK, _LINK_EVENTS = 18, 0x1
_STATS, _CARRIER_DOWN_COUNT = 23, 48  # linux/if_link.h
# Of rtnl_link_stats64: the totals of errors, and then each kind of error.
_ERRORS = struct.Struct("=32x2Q32x8Q")
# These are the port's own. Retransmissions and timeouts may be any peer's fault, and a fault of
# one node must not taint all the others.
_RDMA_FLAPS = ("link_downed", "link_error_recovery")
_RDMA_ERRORS = ("symbol_error", "port_rcv_errors", "local_link_integrity_errors")


def _of_link(rtnl: Netlink, index: int) -> Counts | None:
    try:
        [answer] = rtnl.request(_GET_LINK, links.HEADER.pack(0, 0, index, 0, 0))
    except KernelError:  # It has just left.
        return None
    link, values = links.parse(answer), netlink.attributes(answer, links.HEADER.size)
    # The carrier of a bridge, and of a veth whose peer is here too, comes and goes with pods.
    if (
        not link.up
        or link.kind == "bridge"
        or (link.kind == "veth" and not link.parent_is_elsewhere)
    ):
        return None
    rx, tx, length, over, crc, frame, fifo, missed, _, carrier = _ERRORS.unpack_from(values[_STATS])
    errors = {"rx_crc_errors": crc, "rx_frame_errors": frame, "tx_carrier_errors": carrier}
    # Any sender can make a link receive too much, or frames that are too long.
    errors |= {"rx_errors": max(rx - length - over - fifo - missed, 0), "tx_errors": tx}
    return Counts({"carrier_down_count": netlink.integer(values.get(_CARRIER_DOWN_COUNT))}, errors)


def _read(rtnl: Netlink, index: int, sysfs: Path, rdma_device: str) -> Counts | None:
    counts = _of_link(rtnl, index) if index else Counts({}, {})
    if counts and rdma_device:
        values = counters.of_rdma_ports(sysfs, rdma_device, _RDMA_FLAPS + _RDMA_ERRORS)
        for (port, name), value in values.items():
            kind = counts.flaps if name in _RDMA_FLAPS else counts.errors
            kind[f"{name} of RDMA port {rdma_device}/{port}"] = value
    return counts


class LinuxErrorCounters:
    """Implements `monitor.degradation.ErrorCounters`, which documents each method."""

    def __init__(self, namespaces: LinuxNamespaces, sysfs: Path) -> None:
        self._namespaces, self._sysfs = namespaces, sysfs

    def on_host(self, devices: Sequence[Device], *, with_rdma: bool) -> list[Counts | None]:
        with Namespace() as host:
            return [
                _read(host.route, device.if_index, self._sysfs, device.rdma_device * with_rdma)
                for device in devices
            ]

    def in_pod(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], *, with_rdma: bool
    ) -> list[Counts | None]:
        with self._namespaces.open(pod) as inside, contextlib.ExitStack() as stack:
            sysfs, rdmas = self._sysfs, [d.snapshot.rdma if with_rdma else None for d in devices]
            if any(rdma and rdma.exclusive for rdma in rdmas):  # Only the pod's sysfs shows it.
                sysfs = stack.enter_context(mounts.private(inside, "sysfs", read_only=True))
            indexes = [device.interface.index if device.interface else 0 for device in devices]
            return [
                _read(inside.route, index, sysfs, rdma.name if rdma else "")
                for index, rdma in zip(indexes, rdmas, strict=True)
            ]

    def follow_set_down(
        self, pod: PodNetns, on_change: Callable[[set[int]], None]
    ) -> contextlib.AbstractContextManager[None]:
        def on_events(events: Events | None) -> None:
            headers = (links.HEADER.unpack_from(payload) for _, payload in events or ())
            set_down = {index for _, _, index, flags, _ in headers if not flags & links.IFF_UP}
            on_change({0} if events is None else set_down)

        return self._namespaces.follow(pod, _LINK_EVENTS, on_events)
