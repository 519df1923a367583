"""What a device needs because it is a PCI function, whose driver may reset it or be unbound."""

import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path

from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netlink import KernelError, Netlink
from nicbus_netagent.kernel.netns import Namespace


def exists(record: DeviceRecord, sysfs: Path) -> bool:
    """False too for a device that is no PCI function."""
    address = record.device.pci_address
    return bool(address) and (sysfs / "bus/pci/devices" / address).exists()


@contextlib.contextmanager
def retrying_resets(record: DeviceRecord, *namespaces: Namespace | None) -> Iterator[None]:
    """Repeat the changes that a VF refuses while it resets.

    This holds for every PCI function, as in a virtual machine nothing shows which is a VF.
    """
    with contextlib.ExitStack() as stack:
        if record.device.pci_address and record.mode != "child":
            for namespace in filter(None, namespaces):
                stack.enter_context(namespace.route.retrying_resets())
        yield


def set_mac(rtnl: Netlink, index: int, mac: str, *, is_vf: bool) -> None:
    """Set the MAC of a link that is down."""
    try:
        links.change(rtnl, index, mac=mac)
    except KernelError as error:
        if not is_vf or error.errno != errno.EADDRNOTAVAIL:
            raise
        # Some VF drivers hear of what their PF allows only when the link is reset.
        links.set_up(rtnl, index, True)
        links.set_up(rtnl, index, False)
        links.change(rtnl, index, mac=mac)
