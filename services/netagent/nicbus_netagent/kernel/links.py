"""Links: reading them, changing them, making them and moving them."""

import errno
import functools
import itertools
import socket
import struct
import time
from collections.abc import Iterable

import msgspec
from pyroute2.netlink.rtnl import RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK, RTM_SETLINK
from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg

from nicbus_netagent.kernel import driver_info, netlink, version
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, integer, text, u32

IFF_UP, IFF_LOOPBACK, IFF_RUNNING, IFF_LOWER_UP = 0x1, 0x8, 0x40, 0x10000
IFF_PROMISC, IFF_ALLMULTI = 0x100, 0x200
ARPHRD_ETHER, ARPHRD_INFINIBAND = 1, 32

HEADER = struct.Struct("=BxHiII")
# A link returns under its old index or, where another link has taken that, this far above it.
SPARE_INDEX_OFFSET = 2**28
_LONGEST_NAME = 15  # Only an alternative name can be longer.

# linux/if_link.h. pyroute2 does not know the newer ones, and would drop them in silence.
IFLA_ADDRESS, IFLA_BROADCAST, IFLA_IFNAME, IFLA_MTU, IFLA_LINK, IFLA_QDISC = 1, 2, 3, 4, 5, 6
IFLA_MASTER, IFLA_TXQLEN, IFLA_OPERSTATE, IFLA_LINKINFO, IFLA_IFALIAS = 10, 13, 16, 18, 20
IFLA_GROUP, IFLA_NET_NS_FD, IFLA_EXT_MASK, IFLA_LINK_NETNSID = 27, 28, 29, 37
IFLA_GSO_MAX_SEGS, IFLA_GSO_MAX_SIZE, IFLA_NEW_IFINDEX, IFLA_MIN_MTU = 40, 41, 49, 50
IFLA_MAX_MTU, IFLA_PROP_LIST, IFLA_ALT_IFNAME, IFLA_PERM_ADDRESS = 51, 52, 53, 54
IFLA_PARENT_DEV_NAME, IFLA_GRO_MAX_SIZE, IFLA_GSO_IPV4_MAX_SIZE = 56, 58, 63
IFLA_TARGET_NETNSID, IFLA_GRO_IPV4_MAX_SIZE, IFLA_NETNS_IMMUTABLE = 46, 64, 67
IFLA_LINKMODE, IFLA_AF_SPEC, _INET6_TOKEN = 17, 26, 7
_INFO_KIND, _INFO_DATA, _INFO_SLAVE_KIND = 1, 2, 4
_XDP, _XDP_ATTACHED, _VETH_PEER = 43, 2, 1
_NEW_PROPERTY, _DELETE_PROPERTY = 108, 109
_GUID_CHARACTERS = len("00:11:22:33:44:55:66:77")
_SKIP_STATS = attribute(IFLA_EXT_MASK, u32(1 << 3))

# The numbers of a link that can be set, by the name that they have in Link and in the config.
SIZES = {
    "mtu": IFLA_MTU,
    "txqlen": IFLA_TXQLEN,
    "group": IFLA_GROUP,
    "gso_max_segs": IFLA_GSO_MAX_SEGS,
    # Setting one of these can change its IPv4 twin, so the twins come last.
    "gso_max_size": IFLA_GSO_MAX_SIZE,
    "gro_max_size": IFLA_GRO_MAX_SIZE,
    "gso_ipv4_max_size": IFLA_GSO_IPV4_MAX_SIZE,
    "gro_ipv4_max_size": IFLA_GRO_IPV4_MAX_SIZE,
}


class Link(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A link as the kernel reports it. A number that the kernel left out is 0."""

    index: int
    name: str
    type: int = 0  # ARPHRD_*
    flags: int = 0  # IFF_*
    operstate: int = 0
    link_mode: int = 0  # If not 0, the link waits for a program to say that it is running.
    kind: str = ""  # Empty for hardware.
    slave_kind: str = ""  # Its master's kind.
    master: int = 0
    parent: int = 0  # What it is built on, or a veth's peer.
    parent_is_elsewhere: bool = False  # In another namespace.
    parent_netns_id: int = 0  # This namespace's number for that one.
    bus_address: str = ""  # Of its hardware, such as a PCI address. Readable inside a pod too.
    immovable: bool = False  # Only kernels from 6.15 say so.
    mac: str = ""
    permanent_mac: str = ""
    broadcast: str = ""
    alias: str = ""
    alt_names: tuple[str, ...] = ()
    raw_names: tuple[bytes, ...] = ()  # Those of its alias and alt_names that are not UTF-8.
    qdisc: str = ""
    mtu: int = 0
    min_mtu: int = 0
    max_mtu: int = 0
    txqlen: int = 0
    group: int = 0
    gso_max_segs: int = 0
    gso_max_size: int = 0
    gro_max_size: int = 0
    gso_ipv4_max_size: int = 0
    gro_ipv4_max_size: int = 0
    xdp_mode: int = 0  # How an XDP program is attached; 0 for none.
    kind_data: bytes = b""  # IFLA_INFO_DATA, as the kernel sent it.

    @property
    def up(self) -> bool:
        return bool(self.flags & IFF_UP)

    @property
    def carrier(self) -> bool:
        return bool(self.flags & IFF_LOWER_UP)

    def setting(self, number: int) -> int:
        """The whole number that an attribute of its kind's data has."""
        return integer(netlink.attributes(self.kind_data).get(number))

    @property
    def lasting_mac(self) -> str:
        """The permanent MAC. For IPoIB it is only the GUID, as the rest changes with each link."""
        is_ipoib = self.type == ARPHRD_INFINIBAND
        return self.permanent_mac[-_GUID_CHARACTERS:] if is_ipoib else self.permanent_mac

    def bytes_of(self, name: str) -> bytes:
        """Its alias or one of its alternative names, as the kernel has it."""
        return next((raw for raw in self.raw_names if text(raw) == name), name.encode())


def with_guid_of(mac: str, other: str) -> str:
    """An IPoIB address with another's last 8 bytes, which are all that can be set."""
    return mac[:-_GUID_CHARACTERS] + other[-_GUID_CHARACTERS:]


@functools.lru_cache(64)  # A pod's start reads its link some twenty times, mostly unchanged.
def parse(payload: bytes) -> Link:
    _, link_type, index, flags, _ = HEADER.unpack_from(payload)
    get = netlink.attributes(payload, HEADER.size).get
    info = netlink.attributes(get(IFLA_LINKINFO, b""))
    alias = get(IFLA_IFALIAS, b"").rstrip(b"\0")
    alt_names = [name.rstrip(b"\0") for _, name in netlink.walk(get(IFLA_PROP_LIST, b""))]
    return Link(
        index=index,
        name=text(get(IFLA_IFNAME)),
        type=link_type,
        flags=flags,
        operstate=integer(get(IFLA_OPERSTATE)),
        link_mode=integer(get(IFLA_LINKMODE)),
        kind=text(info.get(_INFO_KIND)),
        slave_kind=text(info.get(_INFO_SLAVE_KIND)),
        master=integer(get(IFLA_MASTER)),
        parent=integer(get(IFLA_LINK)),
        parent_is_elsewhere=get(IFLA_LINK_NETNSID) is not None,
        parent_netns_id=integer(get(IFLA_LINK_NETNSID)),
        bus_address=text(get(IFLA_PARENT_DEV_NAME)),
        immovable=bool(integer(get(IFLA_NETNS_IMMUTABLE))),
        mac=get(IFLA_ADDRESS, b"").hex(":"),
        permanent_mac=get(IFLA_PERM_ADDRESS, b"").hex(":"),
        broadcast=get(IFLA_BROADCAST, b"").hex(":"),
        alias=text(alias),
        alt_names=tuple(map(text, alt_names)),
        raw_names=tuple(raw for raw in (alias, *alt_names) if text(raw).encode() != raw),
        qdisc=text(get(IFLA_QDISC)),
        min_mtu=integer(get(IFLA_MIN_MTU)),
        max_mtu=integer(get(IFLA_MAX_MTU)),
        xdp_mode=integer(netlink.attributes(get(_XDP, b"")).get(_XDP_ATTACHED)),
        kind_data=info.get(_INFO_DATA, b""),
        **{name: integer(get(number)) for name, number in SIZES.items()},
    )


def _header(index: int, flags: int = 0, change: int = 0) -> bytes:
    return HEADER.pack(0, 0, index, flags, change)


def mac_bytes(mac: str) -> bytes:
    return bytes.fromhex(mac.replace(":", ""))


def _in_netns(netns_id: int | None) -> bytes:
    return b"" if netns_id is None else attribute(IFLA_TARGET_NETNSID, u32(netns_id))


def _read(rtnl: Netlink, payload: bytes, netns_id: int | None) -> Link:
    """Parse a link and fill in its bus address, which before Linux 5.14 only ethtool tells."""
    link = parse(payload)
    if version.NAMES_HARDWARE or link.kind or link.bus_address or netns_id is not None:
        return link
    return msgspec.structs.replace(link, bus_address=driver_info.read(rtnl, link.name).bus_address)


def dump(rtnl: Netlink, *, netns_id: int | None = None, master: int = 0) -> list[Link]:
    only = attribute(IFLA_MASTER, u32(master)) if master else b""
    request = _header(0) + _in_netns(netns_id) + only + _SKIP_STATS
    return [_read(rtnl, payload, netns_id) for payload in rtnl.dump(RTM_GETLINK, request)]


def get(rtnl: Netlink, which: int | str, *, netns_id: int | None = None) -> Link | None:
    """The link with this index or name, here or in the namespace of that number."""
    if isinstance(which, int):
        request = _header(which)
    else:
        number = IFLA_ALT_IFNAME if len(which.encode()) > _LONGEST_NAME else IFLA_IFNAME
        request = _header(0) + attribute(number, which.encode() + b"\0")
    try:
        answers = rtnl.request(RTM_GETLINK, request + _in_netns(netns_id) + _SKIP_STATS)
    except KernelError as error:
        if error.errno != errno.ENODEV:
            raise
        return None
    return _read(rtnl, answers[0], netns_id)


def require(rtnl: Netlink, index: int) -> Link:
    """As `get`, for a link that must be there. Raises KernelError."""
    if (link := get(rtnl, index)) is None:
        raise KernelError(errno.ENODEV, "it has gone")
    return link


def _spare_name(name: str, number: int) -> str:
    suffix = f"-r{number}"
    return name.encode()[: _LONGEST_NAME - len(suffix)].decode(errors="ignore") + suffix


def free_name(rtnl: Netlink, name: str) -> str:
    """This name, or where a link has it the first free one of NAME-r1, NAME-r2 and so on."""
    spares = (_spare_name(name, number) for number in itertools.count(1))
    return next(
        candidate for candidate in itertools.chain([name], spares) if not get(rtnl, candidate)
    )


def is_spare_name(name: str, of: str) -> bool:
    """Whether `free_name` could have given this name for that one."""
    number = name.rpartition("-r")[2]
    return name != of and number.isdecimal() and name == _spare_name(of, int(number))


def answers_to(link: Link, name: str) -> bool:
    """Whether the link has this name, or a spare name for it."""
    return link.name == name or is_spare_name(link.name, name)


def wait_until_running(rtnl: Netlink, index: int, timeout_s: float) -> None:
    """Hardware takes seconds to find its carrier. Blocks, and gives up in silence."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        if (link := get(rtnl, index)) is None or link.flags & IFF_RUNNING:
            return
        time.sleep(0.02)


def set_flags(rtnl: Netlink, index: int, flags: int, mask: int) -> None:
    rtnl.request(RTM_SETLINK, _header(index, flags, mask))


def set_up(rtnl: Netlink, index: int, up: bool) -> None:
    set_flags(rtnl, index, IFF_UP * up, IFF_UP)


def _changes(values: dict[str, int | str]) -> bytes:
    encoded = b""
    for name, value in values.items():
        if name == "link_mode":
            encoded += attribute(IFLA_LINKMODE, bytes([int(value)]))
        elif isinstance(value, int):
            encoded += attribute(IFLA_MASTER if name == "master" else SIZES[name], u32(value))
        elif name == "name":
            encoded += attribute(IFLA_IFNAME, value.encode() + b"\0")
        else:
            number = {"mac": IFLA_ADDRESS, "broadcast": IFLA_BROADCAST}[name]
            encoded += attribute(number, mac_bytes(value))
    return encoded


def change(rtnl: Netlink, index: int, **values: int | str) -> None:
    """Set name, mac, broadcast, master, link_mode or any of SIZES."""
    rtnl.request(RTM_SETLINK, _header(index) + _changes(values))


def set_attribute(rtnl: Netlink, index: int, number: int, value: bytes) -> None:
    rtnl.request(RTM_SETLINK, _header(index) + attribute(number, value))


def set_alias(rtnl: Netlink, index: int, alias: bytes) -> None:
    set_attribute(rtnl, index, IFLA_IFALIAS, alias)


def set_kind_data(rtnl: Netlink, index: int, kind: str, data: bytes) -> None:
    info = attribute(_INFO_KIND, kind.encode()) + attribute(_INFO_DATA, data)
    rtnl.request(RTM_NEWLINK, _header(index) + attribute(IFLA_LINKINFO, info))


def move(rtnl: Netlink, index: int, netns_fd: int, *, name: str, new_index: int) -> None:
    """Move a link, which takes it down. If the name is taken, the link moves and the call fails.

    An old kernel chooses the index itself, so find the link by its name afterwards.
    """
    target = attribute(IFLA_NET_NS_FD, u32(netns_fd))
    target += attribute(IFLA_NEW_IFINDEX, u32(new_index)) if new_index else b""
    rtnl.request(RTM_SETLINK, _header(index) + target + _changes({"name": name}))


def create(
    rtnl: Netlink,
    name: str,
    kind: str,
    data: dict[str, object],
    *,
    index: int = 0,
    parent: int | None = None,
    netns_fd: int | None = None,
    mac: str = "",
    mtu: int | None = None,
) -> None:
    """Make a link. `data` holds its kind's attributes, under pyroute2's names."""
    info: list[tuple[str, object]] = [("IFLA_INFO_KIND", kind)]
    if data:
        info.append(("IFLA_INFO_DATA", {"attrs": list(data.items())}))
    attrs = [
        ("IFLA_IFNAME", name),
        ("IFLA_LINK", parent),
        ("IFLA_NET_NS_FD", netns_fd),
        ("IFLA_ADDRESS", mac or None),
        ("IFLA_MTU", mtu),
        ("IFLA_LINKINFO", {"attrs": info}),
    ]
    rtnl.request(RTM_NEWLINK, netlink.encode(ifinfmsg, attrs, index=index), netlink.ADD)


def create_veth(rtnl: Netlink, end: Link, peer: Link, netns_fd: int | None = None) -> None:
    """Make a veth pair from each end's name, MTU and MAC. `netns_fd` is where `end` goes."""

    def described(link: Link) -> bytes:
        mac = _changes({"mac": link.mac}) if link.mac else b""
        return _header(link.index) + _changes({"name": link.name, "mtu": link.mtu}) + mac

    data = attribute(_INFO_DATA, attribute(_VETH_PEER, described(peer)))
    info = attribute(IFLA_LINKINFO, attribute(_INFO_KIND, b"veth") + data)
    where = b"" if netns_fd is None else attribute(IFLA_NET_NS_FD, u32(netns_fd))
    rtnl.request(RTM_NEWLINK, described(end) + where + info, netlink.ADD)


def delete(rtnl: Netlink, index: int, *, netns_id: int | None = None) -> None:
    rtnl.request(RTM_DELLINK, _header(index) + _in_netns(netns_id))


def get_attributes(rtnl: Netlink, index: int) -> dict[int, bytes]:
    answer = rtnl.request(RTM_GETLINK, _header(index) + _SKIP_STATS)[0]
    return netlink.attributes(answer, HEADER.size)


def get_ipv6_token(rtnl: Netlink, index: int) -> bytes:
    """What `ip token` sets. Empty for none."""
    families = netlink.attributes(get_attributes(rtnl, index).get(IFLA_AF_SPEC, b""))
    token = netlink.attributes(families.get(socket.AF_INET6, b"")).get(_INET6_TOKEN, b"")
    return token if any(token) else b""


def set_ipv6_token(rtnl: Netlink, index: int, token: bytes) -> None:
    families = attribute(socket.AF_INET6, attribute(_INET6_TOKEN, token))
    rtnl.request(RTM_SETLINK, _header(index) + attribute(IFLA_AF_SPEC, families))


def set_alt_names(rtnl: Netlink, link: Link, wanted: Iterable[bytes]) -> None:
    wanted = list(wanted)
    if not (wanted or link.alt_names):
        return
    listed = netlink.walk(get_attributes(rtnl, link.index).get(IFLA_PROP_LIST, b""))
    present = [name.rstrip(b"\0") for _, name in listed]
    surplus = [(_DELETE_PROPERTY, name) for name in present if name not in wanted]
    missing = [(_NEW_PROPERTY, name) for name in wanted if name not in present]
    for kind, name in surplus + missing:
        names = attribute(IFLA_ALT_IFNAME, name + b"\0")
        rtnl.request(kind, _header(link.index) + attribute(IFLA_PROP_LIST | netlink.NESTED, names))
