"""Giving devices to a pod. After any failure the caller restores them all."""

import errno
import itertools
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from nicbus import context
from nicbus.config.faults import ConfigError
from nicbus.config.model import Interface
from nicbus.messages import Code, Refused
from nicbus_netagent.device import network, plan, rdma_steps, vf_steps, vrf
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
_FIRST_CHILD_INDEX = 1000  # Past those of the NICs, which come and go on the host.
_MACVLAN_MODES = {"private": 1, "vepa": 2, "bridge": 4}
_IPVLAN_MODES = {"l2": 0, "l3": 1, "l3s": 2}
_IPVLAN_FLAGS = {"bridge": 0, "private": 1, "vepa": 2}
_OTHER_KIND = (
    "it has children of the other kind, perhaps a CNI plugin's, and a parent carries macvlan or "
    "ipvlan, not both: change interface.type, or select another parent"
)


def choose_places(
    host: Namespace, pod: Namespace, records: Sequence[DeviceRecord]
) -> list[PodInterface]:
    """A free name and index for each link. A clash is found here, before anything moves."""
    in_pod = links.dump(pod.route)
    names = {name for link in in_pod for name in (link.name, *link.alt_names)}
    for record in records:
        if (asked := record.allocation.config.interface.name) in names:
            raise Refused(
                Code.INVALID,
                f'device {record.name}: interface.name is "{asked}", and another interface of '
                "this pod has that name: choose another, such as net1",
            )
        names.update([asked] if asked else [])
    names.update(joined.name for one in records if (joined := one.allocation.config.interface.vrf))
    indexes = {link.index for link in in_pod}
    places = []
    for record in records:
        if not record.has_link:
            places.append(PodInterface(mac=record.mac))
            continue
        spare_names = itertools.chain([record.link.name], (f"net{n}" for n in itertools.count(1)))
        name = record.allocation.config.interface.name or next(
            name for name in spare_names if name not in names
        )
        index = next(index for index in _indexes_for(host, record) if index not in indexes)
        names.add(name)
        indexes.add(index)
        places.append(PodInterface(name, index))
    return places


def _indexes_for(host: Namespace, record: DeviceRecord) -> Iterator[int]:
    if record.mode == "move":
        return itertools.count(record.link.index)
    # Before Linux 6.15 a link can't be made in a pod under an index that the host has in use.
    return (one for one in itertools.count(_FIRST_CHILD_INDEX) if not links.get(host.route, one))


def attach(
    host: Namespace,
    pod: Namespace,
    records: Sequence[DeviceRecord],
    plans: Sequence[plan.Plan | None],
    sysfs: Path,
) -> list[PodInterface]:
    """Each record has its place. Returns the places as they were read back."""
    places, name = [], ""
    try:
        # All links go in before any is set up: a VRF made for one could take another's index.
        for record in records:
            name = record.name
            _put_in(host, pod, record, sysfs)
        for record, wanted in zip(records, plans, strict=True):
            name = record.name
            with context.about(device=name):
                places.append(_set_up(host, pod, record, wanted, sysfs))
    except StepFailed as failure:
        raise StepFailed(f"device {name}: {failure}", rdma=failure.rdma) from None
    return places


def _make_child(host: Namespace, pod: Namespace, record: DeviceRecord, place: PodInterface) -> None:
    interface = record.allocation.config.interface
    data: dict[str, object]
    if interface.type == "IPVLAN":
        said = interface.ipvlan
        kind, mac = "ipvlan", ""
        data = {
            "IFLA_IPVLAN_MODE": _IPVLAN_MODES[(said and said.mode) or "l2"],
            "IFLA_IPVLAN_FLAGS": _IPVLAN_FLAGS[(said and said.flag) or "bridge"],
        }
    else:
        mode = (interface.macvlan and interface.macvlan.mode) or "bridge"
        kind, mac, data = "macvlan", record.mac, {"IFLA_MACVLAN_MODE": _MACVLAN_MODES[mode]}
    with step(f"make a {kind} on {record.link.name}"):
        where = {"index": place.index, "parent": record.link.index, "netns_fd": pod.fd}
        try:
            links.create(host.route, place.name, kind, data, mac=mac, **where)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            raise OSError(error.errno, _OTHER_KIND) from None


def _put_in(host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path) -> None:
    assert record.interface is not None
    place = record.interface
    if record.snapshot.queues:
        qdiscs.hold_programs(record.name, record.snapshot.queues)
    vf_steps.apply(host, record, sysfs)
    if record.mode == "child":
        _make_child(host, pod, record, place)
    elif record.mode == "move":
        rdma_steps.before_link_leaves(host, record)
        with step(f"move {record.link.name} into the pod"):
            links.move(
                host.route, record.link.index, pod.fd, name=place.name, new_index=place.index
            )


def _set_up(
    host: Namespace, pod: Namespace, record: DeviceRecord, wanted: plan.Plan | None, sysfs: Path
) -> PodInterface:
    assert record.interface is not None
    place = record.interface
    if record.mode == "vfio":
        return replace(place, nodes=vf_steps.vfio_nodes(record, sysfs))
    if wanted:
        _set_up_link(pod, record, place, wanted)
        network.apply(pod.route, record, place, wanted)
        with step("read the interface back"):
            link = _read_back(pod, record, place)
        place = replace(place, mac=link.mac, ips=tuple(map(str, wanted.addresses)))
    return replace(place, nodes=rdma_steps.attach(host, pod, record, sysfs))


def _set_up_link(
    pod: Namespace, record: DeviceRecord, place: PodInterface, wanted: plan.Plan
) -> None:
    config, route, index = record.allocation.config, pod.route, place.index
    interface = config.interface
    if record.mode == "move" and interface.hardware_addr:
        with step(f"set interface.hardwareAddr to {interface.hardware_addr}"):
            vf_steps.set_mac(route, index, interface.hardware_addr, is_vf=bool(record.snapshot.vf))
    for name, field in _SIZE_FIELDS.items():
        if (value := getattr(interface, name)) is not None:
            with step(f"set interface.{field} to {value}"):
                links.change(route, index, **{name: value})
    with step("set its sysctls"), pod.entered():
        has_ipv6 = any(address.family == socket.AF_INET6 for address in wanted.addresses)
        _write_sysctls(place.name, interface, has_ipv6=has_ipv6)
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
    if record.mode == "child" and (rate := record.allocation.bandwidth_bps):
        with step(f"limit its egress to {rate} bit/s"):
            qdiscs.limit_egress(route, _read_back(pod, record, place), rate)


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
    if not sysctls.write(name, "ipv6/conf/ra_defrtr_metric", plan.SECOND_DEFAULT_METRIC):
        sysctls.write(name, "ipv6/conf/accept_ra_defrtr", 0)  # Before Linux 5.12.
    # The link-local address, and the RoCE GID made from it, would be unusable for a second or two.
    sysctls.write(name, "ipv6/conf/dad_transmits", 0)
    if not sysctls.write(name, "ipv6/conf/disable_ipv6", 0) and has_ipv6:
        raise OSError(
            errno.EAFNOSUPPORT, "it has no IPv6: the kernel has none, or the MTU is too low"
        )


def _read_back(pod: Namespace, record: DeviceRecord, place: PodInterface) -> Link:
    if (link := links.get(pod.route, place.index)) is None:
        raise OSError(errno.ENODEV, "it has gone")
    interface = record.allocation.config.interface
    for name, field in _SIZE_FIELDS.items():
        # A kernel that is too old for a size passes over it in silence.
        if (value := getattr(interface, name)) not in (None, getattr(link, name)):
            raise OSError(errno.EINVAL, f"interface.{field} is {getattr(link, name)}, not {value}")
    return link
