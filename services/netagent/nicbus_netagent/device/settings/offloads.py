"""`ethtool`: the link's offloads and its driver's private flags."""

from collections.abc import Iterator

from nicbus.bus.claim_messages import Allocation
from nicbus.config.faults import ConfigError, Fault
from nicbus.config.sections.ethtool import Ethtool
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import ethtool
from nicbus_netagent.kernel.links import Link


class Offloads(Setting):
    def is_used(self, allocation: Allocation) -> bool:
        return allocation.config.ethtool is not None

    def faults(self, record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
        """A child does not exist yet, so the names of its features are checked only at attach."""
        wanted = _wanted(record)
        if record.mode == "child" and wanted.private_flags:
            remedy = "leave them out, as a child interface has none"
            yield Fault("ethtool.privateFlags", wanted.private_flags, remedy)
        if record.snapshot.offloads:
            try:
                ethtool.resolve(wanted, record.snapshot.offloads)
            except ConfigError as error:
                yield from error.faults

    def once_up(self, link: PodLink) -> None:
        pod, index = link.pod, link.interface.index
        with step("apply the ethtool settings"):
            offloads = link.record.snapshot.offloads or ethtool.read(pod, index)
            try:
                ethtool.apply(pod, index, ethtool.resolve(_wanted(link.record), offloads))
            except ConfigError as error:
                raise StepFailed(str(error)) from None


def _wanted(record: DeviceRecord) -> Ethtool:
    assert record.allocation.config.ethtool is not None
    return record.allocation.config.ethtool
