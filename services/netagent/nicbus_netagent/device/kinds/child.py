"""What the kinds have in common that make a pod a link on a parent, which stays on the host."""

import itertools
from abc import abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path

from nicbus.bus.claim_messages import Allocation, DeviceNode
from nicbus.bus.messages import Unhealthy
from nicbus.config.faults import Fault
from nicbus_netagent.device import locate, settings
from nicbus_netagent.device.host import host_vlan
from nicbus_netagent.device.kinds import child_mtu, config_faults
from nicbus_netagent.device.kinds.protocol import MISSING, SET_DOWN, Kind
from nicbus_netagent.device.outcome import Repair, Restored
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.rdma import rdma_device
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord, Mode, PodInterface
from nicbus_netagent.kernel import addresses, links, made_links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_FIRST_INDEX = 1000  # Past those of the NICs, which come and go on the host.


class Child(Kind):
    mode: Mode = "child"
    shares_host_device = True
    has_link = True
    link_kind: str  # The kernel's name for it.
    has_own_mac: bool

    @abstractmethod
    def create(self, host: Namespace, pod: Namespace, record: DeviceRecord) -> None:
        """Make the record's `interface`. Raises OSError."""

    def mac(self, claim_uid: str, allocation: Allocation, link: Link | None) -> str:
        """Derive it from the claim, so that a new sandbox keeps the lease and the neighbours."""
        if not self.has_own_mac:
            return link.mac if link else ""
        digest = made_links.digest(claim_uid, allocation)
        return bytes([digest[0] & 0xFC | 0x02, *digest[1:6]]).hex(":")

    def could_be_child(self, link: Link, claim_uid: str, allocation: Allocation) -> bool:
        interface = allocation.config.interface
        if link.kind != self.link_kind:
            return False
        # Links that stand in for each other are given one MAC.
        if self.has_own_mac and not settings.failover_group(allocation):
            return link.mac == (interface.hardware_addr or self.mac(claim_uid, allocation, None))
        return interface.name in (None, link.name)

    def is_child_of(self, host: Namespace, link: Link, record: DeviceRecord) -> bool:
        has_vlan = record.allocation.config.interface.vlan_id
        lower = self.probe_link(host, record) if has_vlan else record.link
        return bool(link.parent_is_elsewhere and lower and link.parent == lower.index)

    def needs_waking(self, record: DeviceRecord) -> bool:
        return bool(record.allocation.config.interface.vlan_id)

    def wake(self, host: Namespace, record: DeviceRecord) -> None:
        host_vlan.use(host, record)

    def probe_link(self, host: Namespace, record: DeviceRecord) -> Link | None:
        if vlan_id := record.allocation.config.interface.vlan_id:
            return host_vlan.find(host, record.link.index, vlan_id)
        return locate.on_host(host, record)

    def leave_host(self, host: Namespace, record: DeviceRecord) -> None:
        """Remove what was made for it on the host. Safe to repeat. Raises OSError."""
        if record.allocation.config.interface.vlan_id:
            host_vlan.leave(host, record)

    def faults(self, record: DeviceRecord) -> Iterator[Fault]:
        config, parent = record.allocation.config, record.link
        yield from config_faults.of_macs(config, parent)
        kind = config.interface.type or "Macvlan"
        if kind == "Passthrough":
            remedy = f"use Macvlan or IPVLAN, as {parent.name} is shared and stays on the node"
            yield Fault("interface.type", kind, remedy)
        elif parent.type != links.ARPHRD_ETHER:
            remedy = (
                f"a child needs an Ethernet parent, and {parent.name} is not one: claim it whole"
            )
            yield Fault("interface.type", kind, remedy)
        elif record.snapshot.rdma and record.snapshot.rdma.exclusive:
            remedy = (
                f"RDMA device {record.snapshot.rdma.name} can't be shared while the node's RDMA "
                "namespace mode is exclusive: set the mode to shared, or claim the NIC whole"
            )
            yield Fault("interface.type", kind, remedy)

    def indexes(self, host: Namespace, record: DeviceRecord) -> Iterator[int]:
        # Before Linux 6.15 a link can't be made in a pod under an index that the host has in use.
        indexes = itertools.count(_FIRST_INDEX)
        return (index for index in indexes if not links.get(host.route, index))

    def add_to_pod(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> PodInterface:
        assert record.interface is not None
        with step(f"make a {self.link_kind} on {record.link.name}"):
            self.create(host, pod, record)
        return record.interface

    def plan(self, record: DeviceRecord, plan: Plan) -> Plan:
        return plan._replace(egress_bps=record.allocation.bandwidth_bps)

    def give_device_nodes(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> tuple[DeviceNode, ...]:
        return rdma_device.attach(host, pod, record, sysfs)

    def find_in_pod(self, pod: Namespace, record: DeviceRecord) -> Link | None:
        link = locate.in_pod(pod, record)
        return link if link and link.kind == self.link_kind else None

    def health(self, pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
        """Discovery judges the parent, on the host."""
        if (child := self.find_in_pod(pod, record)) is None:
            return MISSING
        return None if child.up else SET_DOWN

    def repair(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, parent_mtus: Collection[int]
    ) -> Repair:
        child, parent = self.find_in_pod(pod, record), links.get(host.route, record.link.index)
        if child is None or parent is None:
            return Repair()  # The health watch reports it.
        # The link under the child may be holding its MTU down, and be about to be put right.
        lower = links.get(host.route, self.lower_index(child, record))
        if lower and child_mtu.held(record, child.mtu, lower.mtu):
            parent_mtus = {*parent_mtus, lower.mtu}
        on_host = self.repair_on_host(host, child, parent, record)
        lower = links.get(host.route, self.lower_index(child, record))
        if on_host.why_remake:
            return on_host
        if lower is None:
            return Repair(why_remake="the link that it was made on has gone from the node")
        if _has_lost_ipv6(pod, record, lower, parent_mtus):
            return Repair(why_remake="it lost its IPv6 addresses to an MTU below 1280 on the node")
        done = list(on_host.done)
        if (mtu := child_mtu.wanted(record, child.mtu, lower.mtu, parent_mtus)) != child.mtu:
            links.change(pod.route, child.index, mtu=mtu)
            done.append(f"changed the MTU of {child.name} from {child.mtu} to {mtu}")
        return Repair(
            tuple(done),
            fault=on_host.fault or child_mtu.fault(record, lower.name, lower.mtu),
            held_mtu=child_mtu.held(record, mtu, lower.mtu),
        )

    def repair_on_host(
        self, host: Namespace, child: Link, parent: Link, record: DeviceRecord
    ) -> Repair:
        """Put right what lies between the child and its parent. Raises OSError."""
        return Repair()

    def lower_index(self, child: Link, record: DeviceRecord) -> int:
        """The index of the host's link whose MTU limits the child's."""
        return child.parent

    def restore(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path
    ) -> Restored:
        if record.snapshot.link is None:
            return Restored.lost(locate.NEVER_SEEN)
        with step("delete its child interface"):
            if pod and (child := self.find_in_pod(pod, record)):
                links.delete(pod.route, child.index)
            # The pod may have been given a second child after it moved the first on.
            restored = self._delete_moved(host, pod, record) if pod else Restored()
            self.leave_host(host, record)
            if not links.get(host.route, record.link.index):
                return Restored.lost(f"{record.link.name} has gone from the node")
            return restored

    def _delete_moved(self, host: Namespace, pod: Namespace, record: DeviceRecord) -> Restored:
        """Delete a child that the workload moved on. Only a MAC of its own proves whose it is."""
        assert record.interface is not None
        restored = Restored()
        for netns_id, link in locate.links_beyond(host, pod):
            if link.kind != self.link_kind or not self.is_child_of(host, link, record):
                continue
            if self.has_own_mac and link.mac == record.mac:
                links.delete(pod.route, link.index, netns_id=netns_id)
                return Restored()
            if link.index == record.interface.index:
                restored = Restored.lost(
                    f"the workload moved its {self.link_kind} into another network namespace, "
                    f"where it stays on {record.link.name} until that namespace ends"
                )
        return restored


def _has_lost_ipv6(
    pod: Namespace, record: DeviceRecord, lower: Link, parent_mtus: Collection[int]
) -> bool:
    """Whether an MTU that has since been raised cost the child its IPv6 addresses and routes."""
    has_dipped = min(parent_mtus, default=lower.mtu) < child_mtu.IPV6_LEAST_MTU <= lower.mtu
    if not has_dipped or record.interface is None:
        return False
    present = addresses.read(pod.route, record.interface.addressed.index)
    return not child_mtu.ipv6_addresses(record).issubset(map(str, present))
