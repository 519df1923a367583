"""Links: reading them, changing them, making them and moving them."""

import errno
import itertools
import socket
import struct
import time

import msgspec
from pyroute2.netlink.rtnl import RTM_DELLINK, RTM_GETLINK, RTM_NEWLINK, RTM_SETLINK
from pyroute2.netlink.rtnl.ifinfmsg import ifinfmsg

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, integer, text, u32

IFF_UP, IFF_LOOPBACK, IFF_RUNNING, IFF_LOWER_UP = 0x1, 0x8, 0x40, 0x10000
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
_XDP, _XDP_ATTACHED = 43, 2
_NEW_PROPERTY, _DELETE_PROPERTY = 108, 109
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
    """A number that the kernel did not give is 0."""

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


def parse(payload: bytes) -> Link:
    _, link_type, index, flags, _ = HEADER.unpack_from(payload)
    get = netlink.attributes(payload, HEADER.size).get
    info = netlink.attributes(get(IFLA_LINKINFO, b""))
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
        alias=text(get(IFLA_IFALIAS)),
        alt_names=tuple(text(name) for _, name in netlink.walk(get(IFLA_PROP_LIST, b""))),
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


def dump(route: Netlink, *, netns_id: int | None = None) -> list[Link]:
    request = _header(0) + _in_netns(netns_id) + _SKIP_STATS
    return [parse(payload) for payload in route.dump(RTM_GETLINK, request)]


def get(route: Netlink, which: int | str, *, netns_id: int | None = None) -> Link | None:
    """The link with this index or name, here or in the namespace of that number."""
    if isinstance(which, int):
        request = _header(which)
    else:
        number = IFLA_ALT_IFNAME if len(which.encode()) > _LONGEST_NAME else IFLA_IFNAME
        request = _header(0) + attribute(number, which.encode() + b"\0")
    try:
        return parse(route.request(RTM_GETLINK, request + _in_netns(netns_id) + _SKIP_STATS)[0])
    except KernelError as error:
        if error.errno != errno.ENODEV:
            raise
        return None


def _spare_name(name: str, number: int) -> str:
    suffix = f"-r{number}"
    return name.encode()[: _LONGEST_NAME - len(suffix)].decode(errors="ignore") + suffix


def free_name(route: Netlink, name: str) -> str:
    """This name, or where a link has it the first free one of NAME-r1, NAME-r2 and so on."""
    spares = (_spare_name(name, number) for number in itertools.count(1))
    return next(one for one in itertools.chain([name], spares) if not get(route, one))


def is_spare_name(name: str, of: str) -> bool:
    """Whether `free_name` could have given this name for that one."""
    number = name.rpartition("-r")[2]
    return name != of and number.isdecimal() and name == _spare_name(of, int(number))


def wait_until_running(route: Netlink, index: int, timeout_s: float) -> None:
    """Hardware takes seconds to find its carrier. Blocks, and gives up in silence."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        if (link := get(route, index)) is None or link.flags & IFF_RUNNING:
            return
        time.sleep(0.02)


def set_flags(route: Netlink, index: int, flags: int, mask: int) -> None:
    route.request(RTM_SETLINK, _header(index, flags, mask))


def set_up(route: Netlink, index: int, up: bool) -> None:
    set_flags(route, index, IFF_UP * up, IFF_UP)


def _changes(values: dict[str, int | str]) -> bytes:
    encoded = b""
    for name, value in values.items():
        if name == "link_mode":
            encoded += attribute(IFLA_LINKMODE, bytes([int(value)]))
        elif isinstance(value, int):
            encoded += attribute(IFLA_MASTER if name == "master" else SIZES[name], u32(value))
        elif name == "name":
            encoded += attribute(IFLA_IFNAME, value.encode() + b"\0")
        elif name == "alias":
            encoded += attribute(IFLA_IFALIAS, value.encode())
        else:
            number = {"mac": IFLA_ADDRESS, "broadcast": IFLA_BROADCAST}[name]
            encoded += attribute(number, mac_bytes(value))
    return encoded


def change(route: Netlink, index: int, **values: int | str) -> None:
    """Set name, alias, mac, broadcast, master, link_mode or any of SIZES."""
    route.request(RTM_SETLINK, _header(index) + _changes(values))


def move(route: Netlink, index: int, netns_fd: int, *, name: str, new_index: int) -> None:
    """Move a link, which takes it down. With a name that is taken it moves, and then fails."""
    target = attribute(IFLA_NET_NS_FD, u32(netns_fd)) + attribute(IFLA_NEW_IFINDEX, u32(new_index))
    route.request(RTM_SETLINK, _header(index) + target + _changes({"name": name}))


def create(
    route: Netlink,
    name: str,
    kind: str,
    data: dict[str, object],
    *,
    index: int = 0,
    parent: int | None = None,
    netns_fd: int | None = None,
    mac: str = "",
) -> None:
    """Make a link. `data` holds its kind's attributes, under pyroute2's names."""
    info = [("IFLA_INFO_KIND", kind), ("IFLA_INFO_DATA", {"attrs": list(data.items())})]
    attrs = [
        ("IFLA_IFNAME", name),
        ("IFLA_LINK", parent),
        ("IFLA_NET_NS_FD", netns_fd),
        ("IFLA_ADDRESS", mac or None),
        ("IFLA_LINKINFO", {"attrs": info}),
    ]
    route.request(RTM_NEWLINK, netlink.encode(ifinfmsg, attrs, index=index), netlink.ADD)


def delete(route: Netlink, index: int, *, netns_id: int | None = None) -> None:
    route.request(RTM_DELLINK, _header(index) + _in_netns(netns_id))


def _attributes(route: Netlink, index: int) -> dict[int, bytes]:
    answer = route.request(RTM_GETLINK, _header(index) + _SKIP_STATS)[0]
    return netlink.attributes(answer, HEADER.size)


def get_ipv6_token(route: Netlink, index: int) -> bytes:
    """What `ip token` sets. Empty for none."""
    families = netlink.attributes(_attributes(route, index).get(IFLA_AF_SPEC, b""))
    token = netlink.attributes(families.get(socket.AF_INET6, b"")).get(_INET6_TOKEN, b"")
    return token if any(token) else b""


def set_ipv6_token(route: Netlink, index: int, token: bytes) -> None:
    families = attribute(socket.AF_INET6, attribute(_INET6_TOKEN, token))
    route.request(RTM_SETLINK, _header(index) + attribute(IFLA_AF_SPEC, families))


def set_alt_names(route: Netlink, link: Link, wanted: tuple[str, ...]) -> None:
    if set(link.alt_names) == set(wanted):
        return
    # As bytes, since one that a workload added need not be UTF-8.
    present = netlink.walk(_attributes(route, link.index).get(IFLA_PROP_LIST, b""))
    surplus = [(_DELETE_PROPERTY, name) for _, name in present if text(name) not in wanted]
    missing = [
        (_NEW_PROPERTY, f"{name}\0".encode()) for name in wanted if name not in link.alt_names
    ]
    for kind, name in surplus + missing:
        names = attribute(IFLA_ALT_IFNAME, name)
        route.request(kind, _header(link.index) + attribute(IFLA_PROP_LIST | netlink.NESTED, names))
