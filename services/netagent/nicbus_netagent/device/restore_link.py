"""Making a link that is on the host match its snapshot. Only what differs is written."""

import errno
import logging
import socket
import time

from msgspec.structs import replace

from nicbus_netagent.device import guess, ipoib, rdma_steps, stand_in_routes, vf_steps
from nicbus_netagent.device.outcome import Outcome, Restored
from nicbus_netagent.device.steps import Steps
from nicbus_netagent.kernel import (
    addresses,
    bpf,
    ethtool,
    links,
    nexthops,
    qdiscs,
    routes,
    rules,
    sysctls,
)
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.neighbours import Neighbour
from nicbus_netagent.kernel.netlink import KernelError, Netlink
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import DeviceRecord, Snapshot

log = logging.getLogger(__name__)

# debug, notrailers, noarp, promisc, allmulti, multicast, portsel, automedia and dynamic.
_SETTABLE_FLAGS = 0xF3A4
_IPV6_MTU = "ipv6/conf/mtu"
_CARRIER_WAIT_S = 8.0


def restore(host: Namespace, link: Link, record: DeviceRecord, steps: Steps) -> Restored:
    """Give the link its settings, under a spare name where another link has taken its own."""
    route, saved, snapshot = host.route, record.link, record.snapshot
    name = link.name
    # A spare name stays once it is given, as rules may already have followed it.
    if name != saved.name and not links.is_spare_name(name, saved.name):
        kept = set(link.alt_names) & set(saved.alt_names)
        links.set_alt_names(route, link, map(saved.bytes_of, kept))
        link = links.get(route, link.index) or link
        name = links.free_name(route, saved.name)
    taken = [one for one in saved.alt_names if one not in link.alt_names and links.get(route, one)]
    wanted = replace(
        saved, name=name, alt_names=tuple(one for one in saved.alt_names if one not in taken)
    )
    snapshot = replace(snapshot, link=wanted)
    if name != saved.name:
        taken.insert(0, saved.name)
        relabelled = (
            addresses.Address(one).relabelled(saved.name, name) for one in snapshot.addresses
        )
        snapshot = replace(snapshot, addresses=tuple(one.payload for one in relabelled))
    _match_snapshot(host, link, replace(record, snapshot=snapshot), steps)
    if name != saved.name:
        with steps("give its rules its new name"):
            # A journal of an older release has only the rules for the link's own tables.
            rules.rename_link(route, {*snapshot.naming_rules, *snapshot.rules}, saved.name, name)
    if not taken:
        return Restored()
    return Restored(Outcome.RENAMED, name, f"another link has taken the name {' and '.join(taken)}")


def _match_snapshot(host: Namespace, link: Link, record: DeviceRecord, steps: Steps) -> None:
    route, saved, snapshot = host.route, record.link, record.snapshot
    if link.up and (not saved.up or (link.name, link.mac) != (saved.name, saved.mac)):
        links.set_up(route, link.index, False)
    if link.name != saved.name:
        links.change(route, link.index, name=saved.name)  # The sysctls are found by name.
    _restore_attributes(route, link, record, steps)
    with steps("put back its sysctls"):
        sysctls.restore(saved.name, snapshot.sysctls)
    if snapshot.ipv6_token:
        with steps("put back its IPv6 token"):  # Before the link is up, and hears a router.
            _restore_token(route, link.index, record)
    if snapshot.offloads:
        with steps("put back its ethtool settings"):  # Only now, as forwarding turns LRO off.
            ethtool.restore(host, link.index, snapshot.offloads)
    if saved.up:
        with steps("set it up"):
            links.set_up(route, link.index, True)
            if saved.carrier and _needs_carrier(snapshot, saved.mtu):
                links.wait_until_running(route, link.index, _CARRIER_WAIT_S)
    link = links.get(route, link.index) or link  # Asking also makes the kernel act on the carrier.
    if _IPV6_MTU in snapshot.sysctls:
        with steps("put back its IPv6 MTU"):  # Coming up has just reset it.
            sysctls.restore(saved.name, {_IPV6_MTU: snapshot.sysctls[_IPV6_MTU]})
    _restore_network(route, link.index, record, steps)
    if snapshot.queues:
        with steps("put back its qdiscs"):
            for note in qdiscs.restore(route, link, snapshot.queues):
                log.warning("%s: %s", saved.name, note)
    with steps("put back its RDMA device", rdma=True):
        rdma_steps.after_link_returns(host, record)


def _restore_token(route: Netlink, index: int, record: DeviceRecord) -> None:
    try:
        links.set_ipv6_token(route, index, record.snapshot.ipv6_token)
    except KernelError as error:
        if error.errno != errno.EINVAL:
            raise
        # The kernel takes one only for a link that asks for advertisements and accepts them.
        log.warning("the IPv6 token of %s is left out: %s", record.link.name, error)


def _needs_carrier(snapshot: Snapshot, mtu: int) -> bool:
    """Nexthops and IPv6 sources need one, and its coming resets the IPv6 MTU."""
    saved = map(routes.Route, snapshot.routes)
    return (
        bool(snapshot.nexthops)
        or snapshot.sysctls.get(_IPV6_MTU, str(mtu)) != str(mtu)
        or any(one.family == socket.AF_INET6 and one.source for one in saved)
    )


def _restore_attributes(route: Netlink, link: Link, record: DeviceRecord, steps: Steps) -> None:
    saved = record.link
    if saved.type == links.ARPHRD_INFINIBAND:
        # All but the GUID is the driver's and the subnet manager's, and a change is refused.
        mac = links.with_guid_of(link.mac, saved.mac)
        saved = replace(saved, mac=mac, broadcast=link.broadcast)
        with steps("put back its IPoIB mode"):  # Before the MTU, which it limits.
            ipoib.set_mode(route, link, saved)
            link = links.get(route, link.index) or link
    if link.bytes_of(link.alias) != (alias := saved.bytes_of(saved.alias)):
        with steps(f"set its alias back to {saved.alias}"):
            links.set_alias(route, link.index, alias)
    if link.xdp_mode and not saved.xdp_mode:
        with steps("remove the pod's XDP program"):
            bpf.detach_xdp(route, link.index)
    if link.mac != saved.mac:
        with steps(f"set its MAC back to {saved.mac}"):
            vf_steps.set_mac(route, link.index, saved.mac, is_vf=bool(record.snapshot.vf))
    for name in (*links.SIZES, "broadcast", "master", "link_mode"):
        value = getattr(saved, name)
        if getattr(link, name) != value and (name != "master" or links.get(route, value or 1)):
            with steps(f"set its {name} back to {value}"):
                links.change(route, link.index, **{name: value})
            link = links.get(route, link.index) or link  # One size can change another.
    if (link.flags ^ saved.flags) & _SETTABLE_FLAGS:
        with steps("put back its flags"):
            links.set_flags(route, link.index, saved.flags, _SETTABLE_FLAGS)
    with steps("put back its alternative names"):
        links.set_alt_names(route, link, map(saved.bytes_of, saved.alt_names))


def _own_addresses(snapshot: Snapshot) -> list[addresses.Address]:
    """Those that the kernel will not make again."""
    makes_link_local = snapshot.sysctls.get("ipv6/conf/addr_gen_mode") != "1"
    return [
        one
        for one in map(addresses.Address, snapshot.addresses)
        if not one.is_the_kernels or (one.ip.is_link_local and not makes_link_local)
    ]


def _own_routes(snapshot: Snapshot) -> list[routes.Route]:
    """Those that the kernel will not learn again. A copy of an advertised one would count as
    static: it would share the node's default route, and make the kernel drop advertisements."""
    accepts, forwards = (
        snapshot.sysctls.get(f"ipv6/conf/{k}") for k in ("accept_ra", "forwarding")
    )
    learns = accepts == "2" or (accepts, forwards) == ("1", "0")
    saved = map(routes.Route, snapshot.routes)
    return [one for one in saved if not (learns and one.protocol == routes.PROTO_RA)]


def indexes_now(route: Netlink, snapshot: Snapshot) -> dict[int, int]:
    """Of the other links in its routes, those that are here and up, by the index that they had."""

    def find(index: int, name: str) -> Link | None:
        for link in (links.get(route, index), links.get(route, index + links.SPARE_INDEX_OFFSET)):
            if link and links.is_spare_name(link.name, name):
                return link
        return links.get(route, name)

    found = {was: find(was, name) for was, name in snapshot.other_links.items()}
    return {was: link.index for was, link in found.items() if link and link.up}


def _restore_network(route: Netlink, index: int, record: DeviceRecord, steps: Steps) -> None:
    snapshot = record.snapshot
    age_s = max(time.time() - snapshot.taken_at, 0)
    own = _own_addresses(snapshot)
    with steps("put back its addresses"):
        addresses.restore(route, index, own, age_s)
    with steps("put back its routes"):
        if snapshot.guessed:
            guess.restore_routes(route, index, list(map(routes.Route, snapshot.routes)))
        else:
            now = {**indexes_now(route, snapshot), record.link.index: index}
            stand_in_routes.remove(route, record)
            wanted = routes.for_host(_own_routes(snapshot), index, now)
            if snapshot.nexthops:
                with steps("put back its nexthops"):  # Their gateways may need the direct routes.
                    taken = nexthops.taken_ids(route, index, snapshot.nexthops)
                    wanted = [one for one in wanted if one.nexthop_id not in taken]
                    routes.restore(route, index, [r for r in wanted if r.is_direct], (), age_s)
                    nexthops.restore(route, index, snapshot.nexthops, taken)
            routes.restore(route, index, wanted, {one.prefix for one in own}, age_s)
    for neighbour in map(Neighbour, snapshot.neighbours):
        with steps(f"put back its neighbour {neighbour}"):
            neighbour.give(route, index)
