"""How a device is to serve its allocation, and whether the config suits that device."""

from collections.abc import Iterator

from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Device
from nicbus.config.faults import Fault
from nicbus_netagent.device import kinds, settings
from nicbus_netagent.journal.records import DeviceRecord, Mode
from nicbus_netagent.kernel import made_links
from nicbus_netagent.kernel.links import Link


def mode_of(allocation: Allocation, device: Device) -> Mode:
    return kinds.choose(allocation, device).mode


def mac_for(claim_uid: str, allocation: Allocation, mode: Mode, link: Link | None) -> str:
    """The MAC that the device is to have in its pod."""
    interface = allocation.config.interface
    kind = kinds.of_mode(mode, interface.type)
    return interface.hardware_addr or kind.mac(claim_uid, allocation, link)


def mark_for(claim_uid: str, allocation: Allocation) -> str:
    """What the names of the links that are made for the device on the host have in them."""
    return made_links.digest(claim_uid, allocation)[6:12].hex()


def family_of(child: DeviceRecord) -> str:
    """What all of a parent's children must agree on, since the kernel keeps it on the parent."""
    return kinds.of(child).family(child)


def faults(record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
    """`pf` is the link of a VF's PF."""
    yield from kinds.of(record).faults(record)
    for setting in settings.of(record):
        yield from setting.faults(record, pf)
