"""Configuring a link that is in its pod, whether it was moved or made there."""

import errno
import socket
from collections.abc import Iterator

from msgspec.structs import replace

from nicbus.bus.messages import Unhealthy
from nicbus.config.faults import ConfigError, Fault
from nicbus.config.model import Interface
from nicbus_netagent.device.plan import SECOND_DEFAULT_METRIC, Plan
from nicbus_netagent.device.pod import network
from nicbus_netagent.device.settings import bond, source_routing, vrf
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord, PodInterface
from nicbus_netagent.kernel import bpf, ethtool, links, qdiscs, sysctls
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_SIZE_FIELDS = {
    "mtu": "mtu",
    "gso_max_size": "gsoMaxSize",
    "gro_max_size": "groMaxSize",
    "gso_ipv4_max_size": "gsoIPv4MaxSize",
    "gro_ipv4_max_size": "groIPv4MaxSize",
    "txqlen": "txQueueLen",
}
_FLAGS = {"promiscuous": links.IFF_PROMISC, "all_multicast": links.IFF_ALLMULTI}

MISSING = Unhealthy("DeviceMissing", "its interface has gone from the pod")


def configure(
    pod: Namespace, record: DeviceRecord, plan: Plan | None, *, egress_bps: int = 0
) -> PodInterface:
    """Apply the config and the plan, and return the interface as it was read back."""
    assert record.interface is not None
    assert plan is not None
    target = _set_up(pod, record, record.interface, plan)
    if egress_bps:
        with step(f"limit its egress to {egress_bps} bit/s"):
            qdiscs.limit_egress(pod.route, _read_back(pod, record, target), egress_bps)
    if not record.allocation.is_further_port:
        network.apply(pod.route, record, target.addressed, plan)
    with step("read the interface back"):
        link = _read_back(pod, record, target)
        if target.bond_index:
            link = links.get(pod.route, target.bond_index) or link
    return replace(target, mac=link.mac, ips=tuple(map(str, plan.addresses)))


def sysctl_faults(record: DeviceRecord) -> Iterator[Fault]:
    for name, value in (record.allocation.config.interface.sysctls or {}).items():
        if not sysctls.exists(sysctls.key_of(name)):
            yield Fault(f"interface.sysctls.{name}", value, "this node's kernel has no such sysctl")


def get(pod: Namespace, record: DeviceRecord) -> Link | None:
    """The link that has the journalled index, whatever it is."""
    index = record.interface and record.interface.index
    return links.get(pod.route, index) if index else None


def _set_up(pod: Namespace, record: DeviceRecord, target: PodInterface, plan: Plan) -> PodInterface:
    config, route, index = record.allocation.config, pod.route, target.index
    interface = config.interface
    for name, field in _SIZE_FIELDS.items():
        if (value := getattr(interface, name)) is not None:
            with step(f"set interface.{field} to {value}"):
                links.change(route, index, **{name: value})
    if interface.bond:
        with step("read the interface back"):
            master = bond.join(pod, _read_back(pod, record, target), interface.bond)
        target = replace(target, bond_name=master.name, bond_index=master.index)
    if not record.allocation.is_further_port:
        _before_addresses(pod, record, target.addressed, plan)
    if interface.disable_ebpf_programs:
        with step("detach its eBPF programs"):
            bpf.detach_all(pod, index)
    with step("set it up"):
        links.set_up(route, target.addressed.index, True)  # A bond has set its port up.
    if config.ethtool:
        with step("apply the ethtool settings"):
            offloads = record.snapshot.offloads or ethtool.read(pod, index)
            try:
                ethtool.apply(pod, index, ethtool.resolve(config.ethtool, offloads))
            except ConfigError as error:
                raise StepFailed(str(error)) from None
    return target


def _before_addresses(
    pod: Namespace, record: DeviceRecord, target: PodInterface, plan: Plan
) -> None:
    config, interface = record.allocation.config, record.allocation.config.interface
    # Else it would answer for the addresses of the pod's other links, which nobody probed here.
    has_strict_arp = config.source_routing or record.mode == "child"
    with step("set its sysctls"), pod.entered():
        has_ipv6 = any(address.family == socket.AF_INET6 for address in plan.addresses)
        for key, value in source_routing.ARP.items() if has_strict_arp else ():
            sysctls.write(target.name, key, value)
        _write_sysctls(target.name, interface, has_ipv6=has_ipv6)
        for name, text in (interface.sysctls or {}).items():
            if text and not sysctls.write(target.name, sysctls.key_of(name), text):
                raise OSError(errno.ENOENT, f"it has no {name}")
    for name, flag in _FLAGS.items():
        if (wanted := getattr(interface, name)) is not None:
            with step("set its flags"):
                links.set_flags(pod.route, target.index, flag * wanted, flag)
    if interface.vrf:
        # Joining a VRF takes a link down and up again, which would cost it its addresses.
        vrf.join(pod, target.index, interface.vrf)


def _write_sysctls(name: str, interface: Interface, *, has_ipv6: bool) -> None:
    settings = {
        "ipv4/conf/arp_ignore": interface.arp_ignore,
        "ipv4/conf/arp_announce": interface.arp_announce,
        "ipv4/conf/forwarding": interface.forwarding,
        "ipv6/conf/forwarding": interface.forwarding,
        # 2 also holds on a link that forwards.
        "ipv6/conf/accept_ra": interface.accept_ra and 2,
        "ipv6/conf/autoconf": _makes_addresses(interface),
    }
    for key, value in settings.items():
        if value is not None:
            sysctls.write(name, key, int(value))
    if not sysctls.write(name, "ipv6/conf/ra_defrtr_metric", SECOND_DEFAULT_METRIC):
        sysctls.write(name, "ipv6/conf/accept_ra_defrtr", 0)  # Before Linux 5.12.
    # The link-local address, and the RoCE GID made from it, would be unusable for a second or two.
    sysctls.write(name, "ipv6/conf/dad_transmits", 0)
    if not sysctls.write(name, "ipv6/conf/disable_ipv6", 0) and has_ipv6:
        raise OSError(
            errno.EAFNOSUPPORT, "it has no IPv6: the kernel has none, or the MTU is too low"
        )


def _makes_addresses(interface: Interface) -> bool | None:
    """By SLAAC. A config that says which IPv6 addresses the link has gets no more unasked."""
    is_said = interface.addressing == "Unnumbered" or any(":" in one for one in interface.addresses)
    return False if is_said and interface.accept_ra is None else interface.accept_ra


def _read_back(pod: Namespace, record: DeviceRecord, target: PodInterface) -> Link:
    if (link := links.get(pod.route, target.index)) is None:
        raise OSError(errno.ENODEV, "it has gone")
    interface = record.allocation.config.interface
    for name, field in _SIZE_FIELDS.items():
        # A kernel that is too old for a size passes over it in silence.
        if (value := getattr(interface, name)) not in (None, getattr(link, name)):
            raise OSError(errno.EINVAL, f"interface.{field} is {getattr(link, name)}, not {value}")
    return link
