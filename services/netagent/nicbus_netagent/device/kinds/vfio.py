"""A PCI function for a driver in the pod's own process, such as DPDK's."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nicbus.bus.claim_messages import DeviceNode
from nicbus.bus.messages import Unhealthy
from nicbus.config.faults import Fault
from nicbus.settings.model import Settings
from nicbus_netagent.device import locate, pci_function
from nicbus_netagent.device.host import link_names, restore_link
from nicbus_netagent.device.kinds import config_faults
from nicbus_netagent.device.kinds.protocol import Kind
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.device.settings import vf_settings
from nicbus_netagent.device.steps import Steps, step
from nicbus_netagent.journal.records import DeviceRecord, Mode, PodInterface
from nicbus_netagent.kernel import qdiscs, vfio
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace


class Vfio(Kind):
    mode: Mode = "vfio"
    has_rdma = False
    ready_reason = "VFIODeviceReady"

    def faults(self, record: DeviceRecord) -> Iterator[Fault]:
        config = record.allocation.config
        if config.interface.hardware_addr and not record.snapshot.vf:
            remedy = "leave it out, as only a PF on this node could set it for vfio-pci"
            yield Fault("interface.hardwareAddr", config.interface.hardware_addr, remedy)
        why = "a function bound to vfio-pci has no network interface"
        yield from config_faults.without_link(config, why, "interface.hardwareAddr")

    def check_node(self, record: DeviceRecord, settings: Settings) -> None:
        if address := record.device.pci_address:
            with step(f"bind device {record.name} to vfio-pci"):
                vfio.check(settings.sysfs_root, address, allow_no_iommu=settings.vfio_no_iommu)

    def environment(self, record: DeviceRecord, claimed: Sequence[DeviceRecord]) -> dict[str, str]:
        """A request's PCI addresses, under the kind of name that DPDK's launch scripts look for."""
        request = record.allocation.request
        addresses = [
            other.device.pci_address
            for other in claimed
            if (other.mode, other.allocation.request) == (self.mode, request)
        ]
        name = re.sub(r"\W", "_", request.partition("/")[0]).upper()
        return {f"PCIDEVICE_DRA_NET_{name}": ",".join(addresses)}

    def add_to_pod(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> PodInterface:
        assert record.interface is not None
        if record.snapshot.queues:
            qdiscs.hold_programs(record.name, record.snapshot.queues)
        vf_settings.apply(host, record)
        if record.device.driver != vfio.DRIVER:
            with step("bind it to vfio-pci"):
                vfio.bind(sysfs, record.device.pci_address)
        return record.interface

    def give_device_nodes(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> tuple[DeviceNode, ...]:
        with step("find its vfio nodes"):
            return vfio.nodes(sysfs, record.device.pci_address)

    def health(self, pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
        return None  # Only the pod's own driver can tell.

    def restore(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path
    ) -> Restored:
        address, driver = record.device.pci_address, record.device.driver
        steps, restored = Steps(), Restored()
        if not pci_function.exists(record, sysfs):
            qdiscs.release_programs(record.name)
            return Restored.lost(f"function {address} has gone from the node")
        with steps("put back its VF settings"):
            if driver != vfio.DRIVER == vfio.driver_of(sysfs, address):
                vfio.restore_driver(sysfs, address, "")  # The pod loses it before its VLAN goes.
            vf_settings.restore(host, record, sysfs)
        link = _give_to_driver(host, record, sysfs, steps)
        if link:
            with steps("bring it back to the node"):
                restored = restore_link.restore(host, link, record, steps)
        elif record.snapshot.link:
            restored = Restored.lost(f"another card has taken the place of function {address}")
        steps.raise_failures()
        qdiscs.release_programs(record.name)
        return restored


def _give_to_driver(
    host: Namespace, record: DeviceRecord, sysfs: Path, steps: Steps
) -> Link | None:
    """Returns the function's link, under its own name, if it is to have one."""
    link = None
    with link_names.borrowed():
        if record.device.driver != vfio.DRIVER:
            with steps("give it back to its driver"):
                vfio.restore_driver(sysfs, record.device.pci_address, record.device.driver)
        if record.snapshot.link:
            with steps("bring it back to the node"):
                link = locate.wait_on_host(host, record, sysfs, locate.REGISTERED_S)
                if link and not locate.was_renamed_on_host(link, record):
                    link = link_names.give_back(host.route, link, record.link.name)
    return link
