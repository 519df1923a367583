"""What macvlan and ipvlan have in common: they sit on the parent, or on one of its VLANs."""

import errno
from abc import abstractmethod

from nicbus.config.model import Interface
from nicbus_netagent.device.host import host_vlan
from nicbus_netagent.device.kinds.child import Child
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links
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
        said = record.allocation.config.interface
        lower = host_vlan.use(host, record) if said.vlan_id else record.link
        try:
            links.create(
                host.route,
                record.interface.name,
                self.link_kind,
                self.link_data(said),
                index=record.interface.index,
                parent=lower.index,
                netns_fd=pod.fd,
                mac=record.mac if self.has_own_mac else "",
            )
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            raise OSError(error.errno, _OTHER_KIND) from None
