"""What macvlan and ipvlan have in common: they sit on the parent, or on one of its VLANs."""

import errno
from abc import abstractmethod
from collections.abc import Iterator

from nicbus.bus.messages import Unhealthy
from nicbus.config.model import Interface
from nicbus_netagent.device.host import host_vlan
from nicbus_netagent.device.kinds import child_mtu
from nicbus_netagent.device.kinds.child import Child
from nicbus_netagent.device.outcome import Repair
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links, made_links, sysctls
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_OTHER_KIND = (
    "it has children of the other kind, perhaps a CNI plugin's, and a parent carries macvlan or "
    "ipvlan, not both: change interface.type, or select another parent"
)


class Stacked(Child):
    @abstractmethod
    def link_data(self, interface: Interface) -> dict[str, object]:
        """The new link's IFLA_INFO_DATA, under pyroute2's names."""

    def create(self, host: Namespace, pod: Namespace, record: DeviceRecord) -> None:
        assert record.interface is not None
        interface = record.allocation.config.interface
        lower = host_vlan.use(host, record) if interface.vlan_id else record.link
        try:
            links.create(
                host.route,
                record.interface.name,
                self.link_kind,
                self.link_data(interface),
                index=record.interface.index,
                parent=lower.index,
                netns_fd=pod.fd,
                mac=record.mac if self.has_own_mac else "",
            )
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            raise OSError(error.errno, _OTHER_KIND) from None

    def made_on_host(self, record: DeviceRecord) -> list[str]:
        vlan_id, parent = record.allocation.config.interface.vlan_id, record.snapshot.link
        return [made_links.vlan_name(parent.index, vlan_id)] if vlan_id and parent else []

    def repair_on_host(
        self, host: Namespace, child: Link, parent: Link, record: DeviceRecord
    ) -> Repair:
        has_vlan = record.allocation.config.interface.vlan_id
        if not has_vlan or (vlan := links.get(host.route, child.parent)) is None:
            return Repair()
        if host_vlan.is_made(vlan):
            return Repair(tuple(_repair_vlan(host, vlan, parent, record)))
        if parent.up and not vlan.up:  # It is the node's own, and so the operator's to set up.
            return Repair(
                fault=Unhealthy("LinkDown", f"{vlan.name} is down on the node: set it up")
            )
        return Repair()


def _repair_vlan(host: Namespace, vlan: Link, parent: Link, record: DeviceRecord) -> Iterator[str]:
    """Put a VLAN that nicbus made back as it was. Yields what it has done."""
    name = made_links.vlan_name(parent.index, record.allocation.config.interface.vlan_id)
    if is_renamed := vlan.name != name:
        links.set_up(host.route, vlan.index, False)  # Older kernels rename no link that is up.
        links.change(host.route, vlan.index, name=name)
        yield f"gave its VLAN {vlan.name} the name {name} again"
    if vlan.mtu < min(child_mtu.given(record), parent.mtu):
        links.change(host.route, vlan.index, mtu=parent.mtu)
        sysctls.keep_host_off(name)  # An MTU that was too small for IPv6 has reset these.
        yield f"raised the MTU of its VLAN {name} from {vlan.mtu} to {parent.mtu}"
    # The kernel sets a VLAN down with its parent, and up again with it.
    if parent.up and (is_renamed or not vlan.up):
        links.set_up(host.route, vlan.index, True)
        if not vlan.up:
            yield f"set its VLAN {name} up"
