"""An RDMA device with no link."""

from collections.abc import Iterator
from pathlib import Path

from nicbus.bus.claim_messages import DeviceNode
from nicbus.bus.messages import Unhealthy
from nicbus.config.faults import Fault
from nicbus_netagent.device.kinds import config_faults
from nicbus_netagent.device.kinds.protocol import Kind
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.device.rdma import rdma_device
from nicbus_netagent.device.settings import vf_settings
from nicbus_netagent.device.steps import Steps
from nicbus_netagent.journal.records import DeviceRecord, Mode, PodInterface
from nicbus_netagent.kernel.netns import Namespace


class Rdma(Kind):
    mode: Mode = "rdma"
    ready_reason = "RDMAOnlyDeviceReady"

    def faults(self, record: DeviceRecord) -> Iterator[Fault]:
        why = "this is an RDMA device with no network interface"
        yield from config_faults.without_link(record.allocation.config, why)

    def add_to_pod(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> PodInterface:
        assert record.interface is not None
        vf_settings.apply(host, record)
        return record.interface

    def give_device_nodes(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> tuple[DeviceNode, ...]:
        return rdma_device.attach(host, pod, record, sysfs)

    def health(self, pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
        return rdma_device.health(pod, record)

    def restore(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path
    ) -> Restored:
        steps, restored = Steps(), Restored()
        with steps("take its RDMA device from the pod", rdma=True):
            rdma_device.take_from_pod(host, pod, record)
            restored = rdma_device.confirm_on_host(host, record)
        with steps("put back its VF settings"):
            vf_settings.restore(host, record, sysfs)
        steps.raise_failures()
        return restored
