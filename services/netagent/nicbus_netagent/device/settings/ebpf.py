"""`interface.disableEbpfPrograms`: the link's tc, TCX and XDP programs are detached."""

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import Snapshot
from nicbus_netagent.kernel import bpf, nic_settings


class DisableEbpfPrograms(Setting):
    def is_used(self, allocation: Allocation) -> bool:
        return bool(allocation.config.interface.disable_ebpf_programs)

    def on_arrival(self, link: PodLink) -> None:
        with step("detach its eBPF programs"):
            bpf.detach_all(link.pod, link.interface.index)

    def restore_target(self, snapshot: Snapshot) -> Snapshot:
        """Only its owner can attach a TCX or XDP program again, so none is expected back."""
        without_programs = nic_settings.without_programs(snapshot.other_settings)
        return replace(snapshot, other_settings=without_programs)
