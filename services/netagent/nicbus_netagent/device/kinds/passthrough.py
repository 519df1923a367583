"""The host's own link, moved into the pod with its RDMA device."""

import contextlib
import errno
import itertools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from nicbus.bus.claim_messages import DeviceNode
from nicbus.bus.messages import Unhealthy
from nicbus.config.faults import Fault
from nicbus_netagent.device import locate, pci_function
from nicbus_netagent.device.host import (
    followers,
    link_names,
    other_links,
    restore_link,
    stand_in_routes,
)
from nicbus_netagent.device.kinds import config_faults
from nicbus_netagent.device.kinds.protocol import MISSING, SET_DOWN, Kind
from nicbus_netagent.device.outcome import Outcome, Restored
from nicbus_netagent.device.rdma import ipoib, rdma_device
from nicbus_netagent.device.settings import vf_settings
from nicbus_netagent.device.steps import Steps, step
from nicbus_netagent.journal.records import DeviceRecord, Mode, PodInterface
from nicbus_netagent.kernel import links, netns, qdiscs, sysctls, version
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.netns import Namespace

#: @topic What a pod inherits
#: A child inherits nothing from its parent. A link that moves brings these from the node:
#:
#: - Its global addresses, unless the config has `addresses`, DHCP, an `ipam` range or `Unnumbered`.
#: - Its routes, as far as the pod's addresses can support them. A route loses a preferred source
#:   that the pod lacks. An IPv6 default route gets a metric of at least 2048.
#: - The rules that point at those routes' tables, unless there is a VRF. A rule that names the
#:   node's address on the link is rewritten to name the pod's address.
#: - Its permanent neighbours.


class Passthrough(Kind):
    mode: Mode = "move"
    has_link = True
    moves_link = True

    def faults(self, record: DeviceRecord) -> Iterator[Fault]:
        return config_faults.of_macs(record.allocation.config, record.link)

    def needs_waking(self, record: DeviceRecord) -> bool:
        return not record.link.up or vf_settings.are_needed(record)

    def wake(self, host: Namespace, record: DeviceRecord) -> None:
        if (link := self.probe_link(host, record)) is None:
            raise OSError(errno.ENODEV, f"{record.link.name} has gone")
        sysctls.write(link.name, "ipv6/conf/disable_ipv6", 1)  # No link-local address, no router.
        with pci_function.retrying_resets(record, host):
            if vf_settings.are_needed(record):
                # Only then is a VF on the pod's VLAN, and allowed to send under the pod's MAC.
                links.set_up(host.route, link.index, False)
                vf_settings.apply(host, record)
                if mac := record.allocation.config.interface.hardware_addr:
                    pci_function.set_mac(host.route, link.index, mac, is_vf=True)
            links.set_up(host.route, link.index, True)

    def indexes(self, host: Namespace, record: DeviceRecord) -> Iterator[int]:
        return itertools.count(record.link.index)

    def add_to_pod(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> PodInterface:
        assert record.interface is not None
        index, target = record.link.index, record.interface
        if record.snapshot.queues:
            qdiscs.hold_programs(record.name, record.snapshot.queues)
        with step("keep the node's routes through other links"):
            others = other_links.indexes_now(host.route, record.snapshot)
            stand_in_routes.add(host.route, record, others)
        if vf_settings.are_needed(record):
            with step("set it down"):  # The node must not appear on the pod's VLAN.
                links.set_up(host.route, index, False)
            vf_settings.apply(host, record)
        rdma_device.before_link_leaves(host, record)
        holder, link = host, record.link
        if ipoib.is_remade(record):
            with step("give the pod its RDMA device", rdma=True):
                holder, link = ipoib.remake(host, pod, record)
        with step(f"move {record.link.name} into the pod"):
            links.move(holder.route, link.index, pod.fd, name=target.name, new_index=target.index)
            if (moved := links.get(pod.route, target.name)) is None:
                raise OSError(errno.ENODEV, "it has gone")
        if mac := record.allocation.config.interface.hardware_addr:
            with step(f"set interface.hardwareAddr to {mac}"):
                pci_function.set_mac(pod.route, moved.index, mac, is_vf=bool(record.snapshot.vf))
        return replace(target, index=moved.index)

    def give_device_nodes(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> tuple[DeviceNode, ...]:
        rdma_device.after_link_arrives(pod, record)
        return rdma_device.attach(host, pod, record, sysfs)

    def find_in_pod(self, pod: Namespace, record: DeviceRecord) -> Link | None:
        # Until it has been read back, its index in the journal is only the one that was asked for.
        if (asked := record.interface) and asked.name and not asked.mac:
            link = links.get(pod.route, asked.name)
            if link and _is_own(link, record):
                return link
        link = locate.in_pod(pod, record)
        return link if link and _is_own(link, record) else None

    def health(self, pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
        if (link := self.find_in_pod(pod, record)) is None:
            return MISSING
        if not link.up:
            return SET_DOWN
        if not link.carrier:
            message = f"{link.name} has no carrier: check its cable and its switch port"
            return Unhealthy("NoCarrier", message)
        return rdma_device.health(pod, record, link.index)

    def restore(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path
    ) -> Restored:
        if record.snapshot.link is None:
            return Restored.lost(locate.NEVER_SEEN)
        steps = Steps()
        restored = Restored.lost(
            f"{record.link.name} was deleted or unplugged, or went with a network namespace"
        )
        with steps("take its RDMA device from the pod", rdma=True):
            rdma_device.take_from_pod(host, pod, record)
        with contextlib.ExitStack() as opened:
            holder, link = None, None
            with step("find its link"):
                if pod and (link := self.find_in_pod(pod, record)):
                    holder = pod
                elif (
                    pod
                    and not locate.on_host(host, record)
                    and (moved := locate.beyond(host, pod, record))
                ):
                    netns_id, link = moved
                    holder = opened.enter_context(netns.opened_by_id(pod, netns_id))
                    restored = Restored.lost(
                        f"the workload moved {record.link.name} into a network namespace that "
                        "nicbus can't open, and it goes when that namespace ends"
                    )
            with steps("put back its VF settings"):
                if record.snapshot.vf and holder and link:
                    vf_settings.silence(holder, link, record)
                vf_settings.restore(host, record, sysfs)
            with steps("bring it back to the node"):
                if holder and link:
                    link = _move_to_host(host, holder, link, record.link)
                else:
                    link = _wait_on_host(host, record, sysfs)
                # Without an `interface` the link was only woken, and its followers never left.
                for follower in record.snapshot.followers if record.interface else ():
                    with steps(f"put back its VF {follower.name}"):
                        followers.restore(host, pod, follower)
                if link:
                    restored = restore_link.restore(host, link, record, steps)
        steps.raise_failures()
        qdiscs.release_programs(record.name)
        if restored.outcome is Outcome.LOST:
            return restored
        with step("find its RDMA device", rdma=True):
            return rdma_device.confirm_on_host(host, record, restored)


def _is_own(link: Link, record: DeviceRecord) -> bool:
    """Whether a pod's link is the device's. If that has left, another veth may have its index."""
    saved = record.link
    has_marks = link.parent == saved.parent or link.mac in (saved.mac, record.mac)
    return locate.is_like(link, saved) and bool(not link.kind or link.bus_address or has_marks)


def _wait_on_host(host: Namespace, record: DeviceRecord, sysfs: Path) -> Link | None:
    if ipoib.is_remade(record):
        return locate.wait_on_host(host, record, sysfs, locate.REGISTERED_S)
    return locate.wait_on_host(host, record, sysfs)


def _is_taken(host: Namespace, alt_name: str, link: Link) -> bool:
    """Before Linux 6.6 a moved link still answers to its alternative names where it was."""
    holder = links.get(host.route, alt_name)
    return bool(holder and (holder.index, holder.mac) != (link.index, link.mac))


def _move_to_host(host: Namespace, holder: Namespace, link: Link, saved: Link) -> Link | None:
    # The kernel refuses to move a link of which one alternative name is taken.
    kept = [
        saved.bytes_of(name)
        for name in link.alt_names
        if name in saved.alt_names and not _is_taken(host, name, link)
    ]
    links.set_alt_names(holder.route, link, kept)
    if not (version.MOVES_TO_INDEX or saved.bus_address) and link.mac != saved.mac:
        # After a crash, only its name and its MAC will tell it from the node's other links.
        links.set_up(holder.route, link.index, False)
        links.change(holder.route, link.index, mac=saved.mac)
    index = saved.index + links.SPARE_INDEX_OFFSET * bool(links.get(host.route, saved.index))
    name = link_names.free_name(host.route, saved.name)
    try:
        links.move(holder.route, link.index, host.fd, name=name, new_index=index)
    except KernelError as error:
        # Where the name was taken just now, the link has moved under the name that it had.
        if error.errno != errno.EEXIST or links.get(holder.route, link.index):
            raise
        name = link.name
    return links.get(host.route, index if version.MOVES_TO_INDEX else name)
