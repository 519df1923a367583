"""`verify`: whether a device's network works, and if not, what is wrong with it."""

import asyncio
import ipaddress
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nicbus.config.faults import Fault
from nicbus.config.sections.verify import Verify
from nicbus_netagent.device import plan, planner
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import driver_info, links
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire import ping, probe
from nicbus_netagent.wire.port import Port

_MOST_GATEWAYS = 4
# A switch answers in its slow path, and the kernel repeats a lost ARP request after a second.
_PATIENT_S = (0.02, 0.1, 0.4, 0.7)
_SEARCHING_S = (0.03, 0.07)


class Finding(NamedTuple):
    check: str  # Its key in `verify`.
    message: str
    silent_gateway: str = ""


def _asked(record: DeviceRecord) -> Verify:
    return record.allocation.config.verify or Verify()


def _gateways(record: DeviceRecord) -> list[str]:
    is_wanted = _asked(record).gateway or _asked(record).mtu
    return plan.gateways(record, planner.make(record))[:_MOST_GATEWAYS] if is_wanted else []


def faults(record: DeviceRecord) -> Iterator[Fault]:
    """Refuse checks that have no gateway to ping. With DHCP, the gateway is not known yet."""
    keys = [key for key in _asked(record).checks if key != "minSpeed"]
    is_known = record.snapshot.link and not record.allocation.config.interface.dhcp
    if keys and is_known and not _gateways(record):
        remedy = (
            "it needs a gateway in the interface's subnet to ping, so give one in ipam.ranges "
            "or in routes"
        )
        yield Fault(f"verify.{keys[0]}", True, remedy)


async def in_pod(
    pod: Namespace, records: Sequence[DeviceRecord], beside: Sequence[DeviceRecord]
) -> list[Finding | None]:
    """Run every record's checks at once. `beside` has all of the pod's devices. Raises OSError."""
    findings = await asyncio.gather(*(_check(pod, record) for record in records))
    silent = [
        record
        for record, finding in zip(records, findings, strict=True)
        if finding and finding.silent_gateway
    ]

    async def explained(record: DeviceRecord, finding: Finding | None) -> Finding | None:
        if not (finding and (gateway := finding.silent_gateway)):
            return finding
        why = await _why_silent(pod, record, gateway, beside, silent)
        return finding._replace(message=f"gateway {gateway} {why}")

    return await asyncio.gather(*map(explained, records, findings))


async def _check(pod: Namespace, record: DeviceRecord) -> Finding | None:
    assert record.interface is not None
    asked, index = _asked(record), record.interface.addressed.index
    if (link := await asyncio.to_thread(links.get, pod.route, index)) is None:
        return None  # The health watch reports it.
    if not link.carrier:
        return Finding(asked.checks[0], "it has no carrier: check its cable and its switch port")
    if finding := await _check_speed(pod, link.name, asked):
        return finding
    gateways, key = _gateways(record), "gateway" if asked.gateway else "mtu"
    if (asked.gateway or asked.mtu) and not gateways:
        return Finding(key, "it has no gateway to ping: have its DHCP server name a router")
    for gateway in gateways:
        source = _source(record.interface.ips, gateway)
        try:
            with ping.pinger(pod, index, source, gateway) as pinger:
                if not await pinger.answers(ping.SMALL, _PATIENT_S):
                    return Finding(key, "", gateway)
                if asked.mtu and not await pinger.answers(link.mtu, _PATIENT_S[:3]):
                    return Finding(
                        "mtu", _too_large(link.mtu, gateway, await _largest(pinger, link.mtu))
                    )
        except OSError as error:
            return Finding(key, f"it can't ping {gateway} from {source}: {error.strerror}")
    return None


def _source(cidrs: Sequence[str], gateway: str) -> str:
    ip, own = ipaddress.ip_address(gateway), list(map(ipaddress.ip_interface, cidrs))
    own.sort(key=lambda address: (address.version != ip.version, ip not in address.network))
    return str(own[0].ip) if own else ""


def _too_large(mtu: int, gateway: str, largest: int) -> str:
    return (
        f"a packet of its MTU, {mtu} bytes, does not get to gateway {gateway} and back. The "
        f"largest that does has {largest} bytes: raise the switch's MTU, or lower interface.mtu"
    )


async def _largest(pinger: ping.Pinger, too_large: int) -> int:
    passes = ping.SMALL
    while too_large - passes > 1:
        size = (passes + too_large) // 2
        if await pinger.answers(size, _SEARCHING_S):
            passes = size
        else:
            too_large = size
    return passes


async def _check_speed(ns: Namespace, if_name: str, asked: Verify) -> Finding | None:
    if not asked.min_speed:
        return None
    speed = await asyncio.to_thread(driver_info.speed_mbps, ns.route, if_name)
    if speed >= asked.min_speed:
        return None
    runs = f"runs at {_speed_text(speed)}" if speed else "reports no speed"
    wanted = f"verify.minSpeed is {_speed_text(asked.min_speed)}"
    return Finding("minSpeed", f"it {runs}, and {wanted}: check its cable, optics and switch port")


def _speed_text(mbps: int) -> str:
    return f"{mbps / 1000:g}G" if mbps >= 1000 else f"{mbps}M"


async def _why_silent(
    pod: Namespace,
    record: DeviceRecord,
    gateway: str,
    beside: Sequence[DeviceRecord],
    silent: Sequence[DeviceRecord],
) -> str:
    """Look for a silent gateway on each of the pod's links, which shows swapped cables."""

    async def name_if_heard(other: DeviceRecord) -> str:
        if not (interface := other.interface) or not interface.index or interface.lost:
            return ""
        interface = interface.addressed
        try:
            owners = await probe.find_owners(Port(pod, interface.index, interface.mac), [gateway])
        except OSError:
            return ""
        return interface.name if owners else ""

    assert record.interface is not None
    heard = set(await asyncio.gather(*map(name_if_heard, beside))) - {""}
    others = heard - {record.interface.addressed.name}
    if is_here := record.interface.addressed.name in heard:
        # A router may answer for each of its addresses on every port.
        others &= {other.interface.addressed.name for other in silent if other.interface}
    names = " and ".join(sorted(others))
    if others and not (is_here and len(silent) == len(beside)):
        return f"does not answer, but is found on {names}: their cables or switch ports are swapped"
    if is_here:
        also = f", and whether its cable is swapped with that of {names}" if others else ""
        return f"is on the link, but answers no ping: check its filters and its routes{also}"
    return "does not answer: check that it is up, and the VLAN of the switch port"


async def on_host(port: Port, record: DeviceRecord, check: str) -> bool:
    """Whether a check that failed would pass now. The host has no address on the link, so it sends
    address probes in place of pings."""
    link = await port.wait_for_carrier()
    if not link.carrier or await _check_speed(port.ns, link.name, _asked(record)):
        return False
    size = (record.allocation.config.interface.mtu or link.mtu) if check == "mtu" else 0
    if not port.is_ethernet:
        return True  # The next pod's check decides.
    probes = (probe.answers_at_size(port, gateway, size) for gateway in _gateways(record))
    return all(await asyncio.gather(*probes))
