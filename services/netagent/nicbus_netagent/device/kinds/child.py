"""What the kinds have in common that make a pod a link on a parent, which stays on the host."""

import errno
import itertools
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from nicbus.config.faults import Fault
from nicbus.config.model import Interface
from nicbus.messages import Unhealthy
from nicbus_netagent.device import config_faults, locate, pod_link, rdma_steps
from nicbus_netagent.device.kinds.protocol import Kind
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.steps import step
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import DeviceRecord, Mode, PodInterface

_FIRST_INDEX = 1000  # Past those of the NICs, which come and go on the host.
_OTHER_KIND = (
    "it has children of the other kind, perhaps a CNI plugin's, and a parent carries macvlan or "
    "ipvlan, not both: change interface.type, or select another parent"
)


class Child(Kind):
    mode: Mode = "child"
    shares_host_device = True
    has_link = True
    link_kind: str  # The kernel's name for it.
    has_own_mac: bool

    @abstractmethod
    def link_data(self, interface: Interface) -> dict[str, object]:
        """The new link's IFLA_INFO_DATA, under pyroute2's names."""

    def faults(self, record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
        config, parent = record.allocation.config, record.link
        if config.vf:
            yield Fault("vf", config.vf, "leave it out, as this is a child interface")
        yield from config_faults.of_link(config, parent, parent)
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
        if config.ethtool and config.ethtool.private_flags:
            remedy = "leave them out, as a child interface has none"
            yield Fault("ethtool.privateFlags", config.ethtool.private_flags, remedy)

    def indexes(self, host: Namespace, record: DeviceRecord) -> Iterator[int]:
        # Before Linux 6.15 a link can't be made in a pod under an index that the host has in use.
        return (one for one in itertools.count(_FIRST_INDEX) if not links.get(host.route, one))

    def add_to_pod(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> PodInterface:
        assert record.interface is not None
        with step(f"make a {self.link_kind} on {record.link.name}"):
            try:
                links.create(
                    host.route,
                    record.interface.name,
                    self.link_kind,
                    self.link_data(record.allocation.config.interface),
                    index=record.interface.index,
                    parent=record.link.index,
                    netns_fd=pod.fd,
                    mac=record.mac if self.has_own_mac else "",
                )
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                raise OSError(error.errno, _OTHER_KIND) from None
        return record.interface

    def configure(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, plan: Plan | None, sysfs: Path
    ) -> PodInterface:
        interface = pod_link.configure(
            pod, record, plan, egress_bps=record.allocation.bandwidth_bps
        )
        return replace(interface, nodes=rdma_steps.attach(host, pod, record, sysfs))

    def find_in_pod(self, pod: Namespace, record: DeviceRecord) -> Link | None:
        link = pod_link.get(pod, record)
        return link if link and link.kind == self.link_kind else None

    def health(self, pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
        # Discovery judges the parent, on the host.
        return None if self.find_in_pod(pod, record) else pod_link.MISSING

    def restore(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path
    ) -> Restored:
        if record.snapshot.link is None:
            return Restored.lost(locate.NEVER_SEEN)
        with step("delete its child interface"):
            if pod and (child := self.find_in_pod(pod, record)):
                links.delete(pod.route, child.index)
            if not links.get(host.route, record.link.index):
                return Restored.lost(f"{record.link.name} has gone from the node")
            # The pod may have been given a second child after it moved the first on.
            return self._delete_moved(host, pod, record) if pod else Restored()

    def _delete_moved(self, host: Namespace, pod: Namespace, record: DeviceRecord) -> Restored:
        """Delete a child that the workload moved on. Only a MAC of its own proves whose it is."""
        assert record.interface is not None
        restored = Restored()
        for netns_id, link in locate.links_beyond(host, pod):
            if (link.kind, link.parent) != (self.link_kind, record.link.index):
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
