"""Configuring a link that is in its pod, whether it was moved or made there."""

import errno
import socket

from msgspec.structs import replace

from nicbus.config.faults import ConfigError
from nicbus.config.model import Interface
from nicbus.messages import Unhealthy
from nicbus_netagent.device import network, source_routing, vrf
from nicbus_netagent.device.plan import SECOND_DEFAULT_METRIC, Plan
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.kernel import bpf, ethtool, links, qdiscs, sysctls
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import DeviceRecord, PodInterface

_SIZE_FIELDS = {
    "mtu": "mtu",
    "gso_max_size": "gsoMaxSize",
    "gro_max_size": "groMaxSize",
    "gso_ipv4_max_size": "gsoIPv4MaxSize",
    "gro_ipv4_max_size": "groIPv4MaxSize",
}

MISSING = Unhealthy("DeviceMissing", "its interface has gone from the pod")


def configure(
    pod: Namespace, record: DeviceRecord, plan: Plan | None, *, egress_bps: int = 0
) -> PodInterface:
    """Apply the config and the plan, and return the interface as it was read back."""
    assert record.interface is not None
    assert plan is not None
    _set_up(pod, record, record.interface, plan)
    if egress_bps:
        with step(f"limit its egress to {egress_bps} bit/s"):
            qdiscs.limit_egress(pod.route, _read_back(pod, record, record.interface), egress_bps)
    network.apply(pod.route, record, record.interface, plan)
    with step("read the interface back"):
        link = _read_back(pod, record, record.interface)
    return replace(record.interface, mac=link.mac, ips=tuple(map(str, plan.addresses)))


def get(pod: Namespace, record: DeviceRecord) -> Link | None:
    """The link that has the journalled index, whatever it is."""
    index = record.interface and record.interface.index
    return links.get(pod.route, index) if index else None


def _set_up(pod: Namespace, record: DeviceRecord, target: PodInterface, plan: Plan) -> None:
    config, route, index = record.allocation.config, pod.route, target.index
    interface = config.interface
    for name, field in _SIZE_FIELDS.items():
        if (value := getattr(interface, name)) is not None:
            with step(f"set interface.{field} to {value}"):
                links.change(route, index, **{name: value})
    with step("set its sysctls"), pod.entered():
        has_ipv6 = any(address.family == socket.AF_INET6 for address in plan.addresses)
        for key, value in source_routing.ARP.items() if config.source_routing else ():
            sysctls.write(target.name, key, value)
        _write_sysctls(target.name, interface, has_ipv6=has_ipv6)
    if interface.vrf:
        # Joining a VRF takes a link down and up again, which would cost it its addresses.
        vrf.join(pod, index, interface.vrf)
    if interface.disable_ebpf_programs:
        with step("detach its eBPF programs"):
            bpf.detach_all(pod, index)
    with step("set it up"):
        links.set_up(route, index, True)
    if config.ethtool:
        with step("apply the ethtool settings"):
            offloads = record.snapshot.offloads or ethtool.read(pod, index)
            try:
                ethtool.apply(pod, index, ethtool.resolve(config.ethtool, offloads))
            except ConfigError as error:
                raise StepFailed(str(error)) from None


def _write_sysctls(name: str, interface: Interface, *, has_ipv6: bool) -> None:
    settings = {
        "ipv4/conf/arp_ignore": interface.arp_ignore,
        "ipv4/conf/arp_announce": interface.arp_announce,
        "ipv4/conf/forwarding": interface.forwarding,
        "ipv6/conf/forwarding": interface.forwarding,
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


def _read_back(pod: Namespace, record: DeviceRecord, target: PodInterface) -> Link:
    if (link := links.get(pod.route, target.index)) is None:
        raise OSError(errno.ENODEV, "it has gone")
    interface = record.allocation.config.interface
    for name, field in _SIZE_FIELDS.items():
        # A kernel that is too old for a size passes over it in silence.
        if (value := getattr(interface, name)) not in (None, getattr(link, name)):
            raise OSError(errno.EINVAL, f"interface.{field} is {getattr(link, name)}, not {value}")
    return link
