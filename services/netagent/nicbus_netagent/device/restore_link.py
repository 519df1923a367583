"""Making a link that is on the host match its snapshot. Only what differs is written."""

import logging
import time

from nicbus_netagent.device import guess, rdma_steps, vf_steps
from nicbus_netagent.device.steps import Steps
from nicbus_netagent.kernel import addresses, ethtool, links, nexthops, qdiscs, routes, sysctls
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.neighbours import Neighbour
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import DeviceRecord

log = logging.getLogger(__name__)

# debug, notrailers, noarp, promisc, allmulti, multicast, portsel, automedia and dynamic.
_SETTABLE_FLAGS = 0xF3A4
_IPV6_MTU = "ipv6/conf/mtu"


def make_as_it_was(host: Namespace, link: Link, record: DeviceRecord, steps: Steps) -> None:
    route, saved, snapshot = host.route, record.link, record.snapshot
    if link.up and (not saved.up or (link.name, link.mac) != (saved.name, saved.mac)):
        links.set_up(route, link.index, False)
    if link.name != saved.name:
        links.change(route, link.index, name=saved.name)  # The sysctls are found by name.
    _restore_attributes(route, link, record, steps)
    if snapshot.offloads:
        with steps("put back its ethtool settings"):
            ethtool.restore(host, link.index, snapshot.offloads)
    with steps("put back its sysctls"):
        sysctls.restore(saved.name, snapshot.sysctls)
    if saved.up:
        with steps("set it up"):
            links.set_up(route, link.index, True)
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


def _restore_attributes(route: Netlink, link: Link, record: DeviceRecord, steps: Steps) -> None:
    saved = record.link
    if link.xdp_mode and not saved.xdp_mode:
        with steps("remove the pod's XDP program"):
            links.remove_xdp(route, link)
    if link.mac != saved.mac:
        with steps(f"set its MAC back to {saved.mac}"):
            vf_steps.set_mac(route, link.index, saved.mac, is_vf=bool(record.snapshot.vf))
    for name in (*links.SIZES, "alias", "broadcast", "master"):
        value = getattr(saved, name)
        if getattr(link, name) != value and (name != "master" or links.get(route, value or 1)):
            with steps(f"set its {name} back to {value}"):
                links.change(route, link.index, **{name: value})
            link = links.get(route, link.index) or link  # One size can change another.
    if (link.flags ^ saved.flags) & _SETTABLE_FLAGS:
        with steps("put back its flags"):
            links.set_flags(route, link.index, saved.flags, _SETTABLE_FLAGS)
    with steps("put back its alternative names"):
        links.set_alt_names(route, link, saved.alt_names)


def _restore_network(route: Netlink, index: int, record: DeviceRecord, steps: Steps) -> None:
    snapshot = record.snapshot
    age_s = max(time.time() - snapshot.taken_at, 0)
    with steps("put back its addresses"):
        addresses.restore(route, index, list(map(addresses.Address, snapshot.addresses)), age_s)
    with steps("put back its nexthops"):
        nexthops.restore(route, index, list(snapshot.nexthops))
    with steps("put back its routes"):
        saved = list(map(routes.Route, snapshot.routes))
        if snapshot.guessed:
            guess.restore_routes(route, index, saved)
        else:
            routes.restore(route, record.link.index, index, saved, age_s)
    for neighbour in map(Neighbour, snapshot.neighbours):
        with steps(f"put back its neighbour {neighbour}"):
            neighbour.give(route, index)
