"""`spoofCheck: true` needs an Ethernet link. `firewall/` does the checking."""

from collections.abc import Iterator

from nicbus.bus.claim_messages import Allocation
from nicbus.config.faults import Fault
from nicbus_netagent.device.settings.protocol import Setting
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.links import ARPHRD_ETHER, Link


class SpoofCheck(Setting):
    def is_used(self, allocation: Allocation) -> bool:
        return bool(allocation.config.spoof_check)

    def faults(self, record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
        if (link := record.snapshot.link) and link.type != ARPHRD_ETHER:
            yield Fault("spoofCheck", True, f"leave it out, as {link.name} is not an Ethernet link")
