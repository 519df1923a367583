"""A parent's VLAN on the host, for children to sit on and for probes to go out by.

A VLAN that the node has already is used as it is. A VLAN that netagent makes gets an alternative
name for each user, so the kernel counts them through any crash. It is deleted with the last user.
"""

import errno
import threading

from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links, made_links, sysctls
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_ID, _PROTOCOL, _8021Q = 1, 5, 0x0081  # The protocol is in network order.
_LOOSE_BINDING = 0x4
_changing = threading.Lock()


def is_vlan(link: Link, parent_index: int, vlan_id: int) -> bool:
    if (link.kind, link.parent) != ("vlan", parent_index):
        return False
    return (link.setting(_ID), link.setting(_PROTOCOL)) == (vlan_id, _8021Q)


def find(host: Namespace, parent_index: int, vlan_id: int) -> Link | None:
    if made := links.get(host.route, made_links.vlan_name(parent_index, vlan_id)):
        return made
    on_host = (link for link in links.dump(host.route) if not link.parent_is_elsewhere)
    return next((link for link in on_host if is_vlan(link, parent_index, vlan_id)), None)


def _user_name(record: DeviceRecord) -> bytes:
    return f"dra.net-{record.mark}".encode()


def _user_names(link: Link) -> set[bytes]:
    return {name.encode() for name in link.alt_names if name.startswith("dra.net-")}


def is_made(link: Link) -> bool:
    """Whether netagent made this VLAN. Its users' names show that after a rename too."""
    return made_links.is_made(link) or bool(_user_names(link))


def _foreign_names(link: Link) -> set[bytes]:
    """The alternative names that others gave it, as udev does."""
    return set(map(link.bytes_of, link.alt_names)) - _user_names(link)


def use(host: Namespace, record: DeviceRecord) -> Link:
    """Return the record's VLAN, made and set up if need be. Safe to repeat."""
    parent, vlan_id = record.link, record.allocation.config.interface.vlan_id
    with _changing:
        while (link := find(host, parent.index, vlan_id)) is None:
            create(host, record, made_links.vlan_name(parent.index, vlan_id))
        if not is_made(link):
            if not link.up:
                raise OSError(errno.ENETDOWN, f"the node's {link.name} is down: set it up")
            return link
        links.set_alt_names(
            host.route, link, {*_foreign_names(link), *_user_names(link), _user_name(record)}
        )
        if not link.up:
            sysctls.keep_host_off(link.name)
            links.set_up(host.route, link.index, True)
        return link


def create(
    host: Namespace,
    record: DeviceRecord,
    name: str,
    *,
    index: int = 0,
    netns_fd: int | None = None,
    mac: str = "",
) -> None:
    vlan_id = record.allocation.config.interface.vlan_id
    try:
        data: dict[str, object] = {"IFLA_VLAN_ID": vlan_id}
        if netns_fd is not None:
            # Else it is set down with its parent, and the pod loses its routes and IPv6 addresses.
            data["IFLA_VLAN_FLAGS"] = {"flags": _LOOSE_BINDING, "mask": _LOOSE_BINDING}
        parent = record.link.index
        links.create(
            host.route, name, "vlan", data, index=index, parent=parent, netns_fd=netns_fd, mac=mac
        )
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:
            raise OSError(
                error.errno, f"{error.strerror}: load the kernel's 8021q module"
            ) from None
        if error.errno == errno.EEXIST:
            cause = f"another link is VLAN {vlan_id} of {record.link.name}, and there can be one"
            raise OSError(error.errno, f"{cause}. Pods share a VLAN with type Macvlan") from None
        raise


def leave(host: Namespace, record: DeviceRecord) -> None:
    """Stop using the VLAN. Safe to repeat, also where `use` was cut short or never called."""
    name = made_links.vlan_name(record.link.index, record.allocation.config.interface.vlan_id)
    with _changing:
        # If it has been renamed, its user's alternative name still leads to it.
        link = links.get(host.route, name) or links.get(host.route, _user_name(record).decode())
        if link is None:
            return
        if users := _user_names(link) - {_user_name(record)}:
            links.set_alt_names(host.route, link, _foreign_names(link) | users)
        else:
            links.delete(host.route, link.index)
