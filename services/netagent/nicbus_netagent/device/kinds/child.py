"""What the kinds have in common that make a pod a link on a parent, which stays on the host."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

from nicbus.bus.messages import Allocation, DeviceNode, Unhealthy
from nicbus.config.faults import Fault
from nicbus_netagent.device import locate
from nicbus_netagent.device.host import host_vlan
from nicbus_netagent.device.kinds import config_faults
from nicbus_netagent.device.kinds.protocol import MISSING, Kind
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.rdma import rdma_device
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord, Mode, PodInterface
from nicbus_netagent.kernel import links, made_links, sysctls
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
        said = allocation.config.interface
        if link.kind != self.link_kind:
            return False
        if self.has_own_mac and not said.bond:  # A bond changes its ports' MACs.
            return link.mac == (said.hardware_addr or self.mac(claim_uid, allocation, None))
        return said.name in (None, link.name)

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
        return (one for one in itertools.count(_FIRST_INDEX) if not links.get(host.route, one))

    def add_to_pod(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> PodInterface:
        assert record.interface is not None
        with step(f"make a {self.link_kind} on {record.link.name}"):
            self.create(host, pod, record)
        return record.interface

    def plan(self, record: DeviceRecord, plan: Plan) -> Plan:
        """Without strict ARP it would answer for the addresses of the pod's other links, which
        nobody has probed for on this network."""
        return plan._replace(sysctls=sysctls.STRICT_ARP, egress_bps=record.allocation.bandwidth_bps)

    def give_device_nodes(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> tuple[DeviceNode, ...]:
        return rdma_device.attach(host, pod, record, sysfs)

    def find_in_pod(self, pod: Namespace, record: DeviceRecord) -> Link | None:
        link = locate.in_pod(pod, record)
        return link if link and link.kind == self.link_kind else None

    def health(self, pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
        # Discovery judges the parent, on the host.
        return None if self.find_in_pod(pod, record) else MISSING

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
