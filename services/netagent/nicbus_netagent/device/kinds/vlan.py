"""A child that is one of its parent's VLANs, and so the only user of that VLAN on the node."""

from nicbus.settings.model import Settings
from nicbus_netagent.device.host import host_vlan
from nicbus_netagent.device.kinds.child import Child
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace


class Vlan(Child):
    link_kind = "vlan"
    has_own_mac = False
    takes_vlan = True

    def check_node(self, record: DeviceRecord, settings: Settings) -> None:
        with step("read the node's VLANs"), Namespace() as host:
            link = self.probe_link(host, record)
        if link and not host_vlan.is_made(link):
            raise StepFailed(
                f"device {record.name}: the node has that VLAN itself, as {link.name}, and there "
                "can be one: use interface.type Macvlan to share it"
            )

    def create(self, host: Namespace, pod: Namespace, record: DeviceRecord) -> None:
        assert record.interface is not None
        name, index = record.interface.name, record.interface.index
        mac = record.allocation.config.interface.hardware_addr or ""
        host_vlan.create(host, record, name, index=index, netns_fd=pod.fd, mac=mac)

    def is_child_of(self, host: Namespace, link: Link, record: DeviceRecord) -> bool:
        vlan_id = record.allocation.config.interface.vlan_id
        return link.parent_is_elsewhere and host_vlan.is_vlan(link, record.link.index, vlan_id)
