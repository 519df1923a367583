"""Making a link that is on the host match its snapshot. Only what differs is written."""

import errno
import functools
import socket

from msgspec.structs import replace

from nicbus_netagent.device import locate, pci_function
from nicbus_netagent.device.host import link_names, restore_network
from nicbus_netagent.device.outcome import Outcome, Restored
from nicbus_netagent.device.rdma import ipoib, rdma_device
from nicbus_netagent.device.steps import Steps
from nicbus_netagent.journal.records import DeviceRecord, Snapshot
from nicbus_netagent.kernel import (
    addresses,
    bpf,
    ethtool,
    links,
    nic_settings,
    qdiscs,
    routes,
    rules,
    sysctls,
)
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import KernelError, Netlink
from nicbus_netagent.kernel.netns import Namespace

# debug, notrailers, noarp, promisc, allmulti, multicast, portsel, automedia and dynamic.
_SETTABLE_FLAGS = 0xF3A4
_IPV6_MTU = "ipv6/conf/mtu"
_CARRIER_WAIT_S = 8.0


def restore(host: Namespace, link: Link, record: DeviceRecord, steps: Steps) -> Restored:
    """Give the link its settings, under a spare name where another link has taken its own."""
    rtnl = host.route
    if locate.was_renamed_on_host(link, record):
        raw_names = (*record.link.raw_names, *link.raw_names)
        record = _renamed(record, link.name, link.alt_names, raw_names)
    saved, name = record.link, link.name
    # A spare name stays once it is given, as rules may already have followed it.
    if not links.answers_to(link, saved.name):
        kept = set(link.alt_names) & set(saved.alt_names)
        links.set_alt_names(rtnl, link, map(saved.bytes_of, kept))
        link = links.get(rtnl, link.index) or link
        name = link_names.free_name(rtnl, saved.name)
    taken = [alt for alt in saved.alt_names if alt not in link.alt_names and links.get(rtnl, alt)]
    free_alt_names = tuple(alt for alt in saved.alt_names if alt not in taken)
    _match_snapshot(host, link, _renamed(record, name, free_alt_names, saved.raw_names), steps)
    if name != saved.name:
        taken.insert(0, saved.name)
        with steps("give its rules its new name"):
            # A journal of an older release has only the rules for the link's own tables.
            naming_rules = {*record.snapshot.naming_rules, *record.snapshot.rules}
            rules.rename_link(rtnl, naming_rules, saved.name, name)
    if not taken:
        return Restored(left_out=tuple(steps.left_out))
    why = f"another link has taken the name {' and '.join(taken)}"
    return Restored(Outcome.RENAMED, name, why, tuple(steps.left_out))


def _renamed(
    record: DeviceRecord, name: str, alt_names: tuple[str, ...], raw_names: tuple[bytes, ...]
) -> DeviceRecord:
    """The record as it would be had the link had these names. Its addresses' labels follow."""
    link = replace(record.link, name=name, alt_names=alt_names, raw_names=raw_names)
    snapshot = replace(record.snapshot, link=link)
    if name != record.link.name:
        saved = map(addresses.Address, snapshot.addresses)
        relabelled = (address.relabelled(record.link.name, name).payload for address in saved)
        snapshot = replace(snapshot, addresses=tuple(relabelled))
    return replace(record, snapshot=snapshot)


def _match_snapshot(host: Namespace, link: Link, record: DeviceRecord, steps: Steps) -> None:
    rtnl, saved, snapshot = host.route, record.link, record.snapshot
    if link.up and (not saved.up or (link.name, link.mac) != (saved.name, saved.mac)):
        links.set_up(rtnl, link.index, False)
    if link.name != saved.name:
        links.change(rtnl, link.index, name=saved.name)
    nic_settings.clear_the_way(host, link.index, snapshot.other_settings)
    _restore_attributes(rtnl, link, record, steps)
    with steps("put back its sysctls"):
        # Only its name leads to them, and a driver in reset may have held the last step up.
        sysctls.restore(links.require(rtnl, link.index).name, snapshot.sysctls)
    if snapshot.ipv6_token:
        with steps("put back its IPv6 token"):  # Before the link is up, and hears a router.
            _restore_token(rtnl, link.index, snapshot.ipv6_token, steps)
    if snapshot.offloads:
        with steps("put back its ethtool settings"):  # Only now, as forwarding turns LRO off.
            ethtool.restore(host, link.index, snapshot.offloads)
    if saved.up:
        with steps("set it up"):
            links.set_up(rtnl, link.index, True)
    await_carrier = functools.partial(links.wait_until_running, rtnl, link.index, _CARRIER_WAIT_S)
    with steps("put back its other settings"):  # Before its routes, as some reset the link.
        steps.left_out += nic_settings.restore(
            host,
            link,
            snapshot.other_settings,
            had_carrier=saved.carrier,
            await_carrier=await_carrier,
        )
    if saved.carrier and _needs_carrier(snapshot, saved.mtu):
        with steps("wait for its carrier"):
            await_carrier()
    link = links.get(rtnl, link.index) or link  # Asking also makes the kernel act on the carrier.
    if _IPV6_MTU in snapshot.sysctls:
        with steps("put back its IPv6 MTU"):  # Coming up has just reset it.
            sysctls.restore(link.name, {_IPV6_MTU: snapshot.sysctls[_IPV6_MTU]})
    restore_network.restore(rtnl, link.index, record, steps)
    if snapshot.queues:
        with steps("put back its qdiscs"):
            steps.left_out += qdiscs.restore(rtnl, link, snapshot.queues)
    with steps("put back its RDMA device", rdma=True):
        rdma_device.after_link_returns(host, link.index, record)


def _restore_token(rtnl: Netlink, index: int, token: bytes, steps: Steps) -> None:
    try:
        links.set_ipv6_token(rtnl, index, token)
    except KernelError as error:
        if error.errno != errno.EINVAL:
            raise
        # The kernel takes one only for a link that asks for advertisements and accepts them.
        steps.left_out.append(f"IPv6 token ({error})")


def _needs_carrier(snapshot: Snapshot, mtu: int) -> bool:
    """Nexthops and IPv6 sources need one, and its coming resets the IPv6 MTU."""
    saved = map(routes.Route, snapshot.routes)
    return (
        bool(snapshot.nexthops)
        or snapshot.sysctls.get(_IPV6_MTU, str(mtu)) != str(mtu)
        or any(route.family == socket.AF_INET6 and route.source for route in saved)
    )


def _restore_attributes(rtnl: Netlink, link: Link, record: DeviceRecord, steps: Steps) -> None:
    saved = record.link
    if saved.type == links.ARPHRD_INFINIBAND:
        # All but the GUID is the driver's and the subnet manager's, and a change is refused.
        mac = links.with_guid_of(link.mac, saved.mac)
        saved = replace(saved, mac=mac, broadcast=link.broadcast)
        with steps("put back its IPoIB mode"):  # Before the MTU, which it limits.
            ipoib.set_mode(rtnl, link, saved)
            link = links.get(rtnl, link.index) or link
    if link.bytes_of(link.alias) != (alias := saved.bytes_of(saved.alias)):
        with steps(f"set its alias back to {saved.alias}"):
            links.set_alias(rtnl, link.index, alias)
    if link.xdp_mode and not saved.xdp_mode:
        with steps("remove the pod's XDP program"):
            bpf.detach_xdp(rtnl, link.index)
    if link.mac != saved.mac:
        with steps(f"set its MAC back to {saved.mac}"):
            pci_function.set_mac(rtnl, link.index, saved.mac, is_vf=bool(record.snapshot.vf))
    for name in (*links.SIZES, "broadcast", "master", "link_mode"):
        value = getattr(saved, name)
        if getattr(link, name) != value and (name != "master" or links.get(rtnl, value or 1)):
            with steps(f"set its {name} back to {value}"):
                links.change(rtnl, link.index, **{name: value})
            link = links.get(rtnl, link.index) or link  # One size can change another.
    if (link.flags ^ saved.flags) & _SETTABLE_FLAGS:
        with steps("put back its flags"):
            links.set_flags(rtnl, link.index, saved.flags, _SETTABLE_FLAGS)
    with steps("put back its alternative names"):
        links.set_alt_names(rtnl, link, map(saved.bytes_of, saved.alt_names))
