"""The series of devices, RDMA ports and pools: read at each scrape, so none outlives its pod."""

import asyncio
import contextlib
import ipaddress
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nicbus.bus.messages import Device
from nicbus.networks.pool import Pool
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.claims.store import ClaimStore
from nicbus_netagent.device import kinds
from nicbus_netagent.discovery import Discovery
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.kernel import counters, mounts
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.linux.filters import LinuxFilters
from nicbus_netagent.linux.pins import Pins

# Each read of an RDMA counter may be a command to the NIC's firmware, and a scrape has one second.
_RDMA_BUDGET_S = 0.5
_AT_A_TIME = 50  # Devices, between two looks at whether a pod waits.

# By the kernel's name: a family, and its unit in bytes. InfiniBand counts data in fours.
_TRAFFIC = {
    "port_rcv_data": ("receive_bytes", 4),
    "port_xmit_data": ("transmit_bytes", 4),
    "port_rcv_packets": ("receive_packets", 1),
    "port_xmit_packets": ("transmit_packets", 1),
    "rx_bytes": ("receive_bytes", 1),
    "tx_bytes": ("transmit_bytes", 1),
    **dict.fromkeys(("rx_pkts", "rcvd_pkts"), ("receive_packets", 1)),
    **dict.fromkeys(("tx_pkts", "sent_pkts"), ("transmit_packets", 1)),
}
_NAMED = {
    **dict.fromkeys(
        ("port_rcv_errors", "port_xmit_discards", "symbol_error", "link_downed"), "errors"
    ),
    **dict.fromkeys(("packet_seq_err", "local_ack_timeout_err", "out_of_sequence"), "errors"),
    **dict.fromkeys(("rcvd_seq_err", "retry_exceeded_err", "rx_drops"), "errors"),
    **dict.fromkeys(("np_cnp_sent", "np_ecn_marked_roce_packets", "rp_cnp_handled"), "congestion"),
    **dict.fromkeys(("rp_cnp_ignored", "port_xmit_wait", "out_of_buffer"), "congestion"),
}
_DROPPED = "nicbus_firewall_dropped_packets_total"
#: @topic Devices and pools
#: These are read at each scrape, so no series outlives its pod. A device's series have the label
#: `device`. In a pod they also have `namespace`, `pod` and `interface`. A shared link has its own
#: series, and one set for each child. A link's counters go on counting from one pod to the next.
#:
#: An RDMA port's series add `rdma_device` and `port`, and count traffic that the link's counters
#: leave out. Reading them can be a command to the firmware, so a scrape skips the ports that it has
#: not reached in half a second.
#: @metric nicbus_rdma_port_errors_total (also `counter`): Examples are `symbol_error` and
#: `packet_seq_err`.
#: @metric nicbus_rdma_port_congestion_total (also `counter`): Examples are `np_cnp_sent`,
#: `rp_cnp_handled` and `port_xmit_wait`.
#: @metric nicbus_firewall_dropped_packets_total (`namespace`, `pod`, `cause`): A policy's causes
#: are `ingress`, `egress` and `packet_socket`. The others are `forgery` and `rate`. Before Linux
#: 5.16, `packet_socket` counts as `forgery`. `rate` leaves out what a full queue drops.
#: @metric nicbus_ipam_addresses (`range`, `network`): Addresses that are kept for replicas are not
#: counted.
#: @metric nicbus_ipam_range_size (`range`, `network`): `range` is `FIRST-LAST`. `network` is there
#: only if the class names one.
FAMILIES = {
    **{
        f"nicbus_device_{name}_total": f"The link's {name.replace('_', ' ')}."
        for name in counters.OF_LINKS
    },
    **{
        f"nicbus_rdma_port_{name}_total": f"The RDMA port's {name.replace('_', ' ')}."
        for name, _ in _TRAFFIC.values()
    },
    "nicbus_rdma_port_errors_total": "The RDMA port's errors, by the kernel's name.",
    "nicbus_rdma_port_congestion_total": "The RDMA port's signs of congestion.",
    _DROPPED: "Packets that the pod's network policy, forgery guard or egress limit has dropped.",
    "nicbus_device_healthy": "1 unless the device is tainted, or has gone from its pod.",
    "nicbus_ipam_addresses": "Addresses of the range that this node's claims have.",
    "nicbus_ipam_range_size": "Addresses that the range can give out.",
}


class Readings(NamedTuple):
    """The counters of one network namespace."""

    links: dict[int, tuple[int, ...]]  # By index, in the order of `counters.OF_LINKS`.
    rdma: dict[str, dict[tuple[str, str], int]]  # By RDMA device, then by port and counter.


def type_of(family: str) -> str:
    return "counter" if family.endswith("_total") else "gauge"


def _labels(**values: str) -> str:
    escaped = (
        (key, value.replace("\\", "\\\\").replace('"', '\\"'))
        for key, value in values.items()
        if value
    )
    return ",".join(f'{key}="{value}"' for key, value in escaped)


class _Page:
    def __init__(self) -> None:
        self._families: dict[str, dict[str, int]] = defaultdict(dict)

    def add(self, family: str, labels: str, value: int) -> None:
        self._families[family][labels] = value

    def add_device(
        self, labels: str, readings: Readings, index: int, rdma: str, *, is_healthy: bool
    ) -> None:
        self.add("nicbus_device_healthy", labels, int(is_healthy))
        for name, value in zip(counters.OF_LINKS, readings.links.get(index, ()), strict=False):
            self.add(f"nicbus_device_{name}_total", labels, value)
        for (port, name), value in readings.rdma.get(rdma, {}).items():
            of_port = f"{labels},{_labels(rdma_device=rdma, port=port)}"
            if name in _NAMED:
                self.add(
                    f"nicbus_rdma_port_{_NAMED[name]}_total", f'{of_port},counter="{name}"', value
                )
            else:
                family, unit = _TRAFFIC[name]
                self.add(f"nicbus_rdma_port_{family}_total", of_port, value * unit)

    def text(self) -> str:
        lines = []
        for family, samples in self._families.items():
            lines += [f"# HELP {family} {FAMILIES[family]}", f"# TYPE {family} {type_of(family)}"]
            lines += (f"{family}{{{labels}}} {value}" for labels, value in samples.items())
        return "".join(f"{line}\n" for line in lines)


class DeviceMetrics:
    def __init__(
        self,
        store: ClaimStore,
        discovery: Discovery,
        filters: LinuxFilters,
        run_dir: Path,
        sysfs: Path,
    ) -> None:
        self._store, self._discovery, self._filters = store, discovery, filters
        self._pins, self._sysfs = Pins(run_dir), sysfs

    async def render(self) -> str:
        page, until = _Page(), time.monotonic() + _RDMA_BUDGET_S
        offered = (device for device in self._discovery.devices() if device.use != "none")
        devices = {device.name: device for device in offered}
        in_pods: dict[PodNetns, list[DeviceRecord]] = defaultdict(list)
        for claim in (claim for claim in self._store if claim.attached):
            in_pods[netns_of(claim)] += claim.devices
        away = {record.name for attached in in_pods.values() for record in _held_whole(attached)}
        for pod, attached in in_pods.items():
            readings = await asyncio.to_thread(self._read_pod, pod, attached, until)
            for record in attached:
                self._add_attached(page, pod, record, devices.get(record.name), readings)
            ref = pod.sandbox.pod
            for cause, count in (
                await asyncio.to_thread(self._filters.dropped_packets, pod)
            ).items():
                page.add(
                    _DROPPED, _labels(namespace=ref.namespace, pod=ref.name, cause=cause), count
                )
        on_host = [device for device in devices.values() if device.name not in away]
        readings = await asyncio.to_thread(self._read_host, on_host, until)
        for number, device in enumerate(on_host):
            if number % _AT_A_TIME == 0:
                await asyncio.sleep(0)
            labels, is_healthy = _labels(device=device.name), not device.unhealthy
            page.add_device(
                labels, readings, device.if_index, device.rdma_device, is_healthy=is_healthy
            )
        _add_pools(page, self._store)
        return page.text()

    @staticmethod
    def _add_attached(
        page: _Page, pod: PodNetns, record: DeviceRecord, device: Device | None, readings: Readings
    ) -> None:
        ref, interface = pod.sandbox.pod, record.interface
        name, index = (interface.name, interface.index) if interface else ("", 0)
        labels = _labels(device=record.name, namespace=ref.namespace, pod=ref.name, interface=name)
        is_healthy = bool(device and not device.unhealthy and not record.is_missing)
        rdma = "" if kinds.of(record).shares_host_device else record.device.rdma_device
        page.add_device(
            labels, readings, 0 if record.is_missing else index, rdma, is_healthy=is_healthy
        )

    def _read_host(self, devices: list[Device], until: float) -> Readings:
        with contextlib.suppress(OSError), Namespace() as host:
            names = (device.rdma_device for device in devices)
            return Readings(counters.of_links(host.route), _read_rdma(self._sysfs, names, until))
        return Readings({}, {})

    def _read_pod(self, pod: PodNetns, attached: list[DeviceRecord], until: float) -> Readings:
        own = [record.snapshot.rdma for record in _held_whole(attached) if record.snapshot.rdma]
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if (inside := self._pins.open(*pod)) is not None:
                stack.enter_context(inside)
                sysfs = self._sysfs
                if any(rdma.exclusive for rdma in own):  # Then only the pod's sysfs shows them.
                    sysfs = stack.enter_context(mounts.private(inside, "sysfs", read_only=True))
                names = (rdma.name for rdma in own)
                return Readings(counters.of_links(inside.route), _read_rdma(sysfs, names, until))
        return Readings({}, {})


def _held_whole(records: list[DeviceRecord]) -> list[DeviceRecord]:
    return [record for record in records if not kinds.of(record).shares_host_device]


def _read_rdma(
    sysfs: Path, names: Iterable[str], until: float
) -> dict[str, dict[tuple[str, str], int]]:
    wanted = (name for name in dict.fromkeys(names) if name and time.monotonic() < until)
    return {name: counters.of_rdma_ports(sysfs, name, _TRAFFIC.keys() | _NAMED) for name in wanted}


def _add_pools(page: _Page, records: Iterable[ClaimRecord]) -> None:
    used = Counter[str]()
    for config in (
        device.allocation.config
        for record in records
        if record.prepared
        for device in record.devices
    ):
        own = [ipaddress.ip_interface(cidr).ip for cidr in config.interface.addresses]
        for pool in map(Pool, config.ipam.ranges if config.ipam else ()):
            labels = _labels(range=f"{pool[0]}-{pool[pool.size - 1]}", network=config.network or "")
            used[labels] += any(ip in pool for ip in own)
            page.add("nicbus_ipam_range_size", labels, pool.size)
            page.add("nicbus_ipam_addresses", labels, used[labels])
