"""RDMA devices, over RDMA netlink and sysfs. All calls block. A kernel may have no RDMA at all."""

import contextlib
import errno
import ipaddress
import socket
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from pyroute2.netlink import nlmsg

from nicbus.bus.claim_messages import DeviceNode
from nicbus_netagent.kernel import mounts, netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink, integer, text
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.sockets import Endpoint, Socket
from nicbus_netagent.kernel.sysfs import entries, read

# rdma/rdma_netlink.h
_NETLINK_RDMA = 20
_GET, _SET, _NEWLINK, _DELLINK, _PORT_GET, _SYS_GET = ((5 << 10) + op for op in range(1, 7))
_INDEX, _NAME, _PORT, _PORT_STATE, _NDEV_INDEX, _NDEV_NAME = 1, 2, 3, 12, 50, 51
_LINK_TYPE, _NETNS_MODE, _PROTOCOL, _NETNS_FD = 65, 66, 67, 68
_CM_ID_GET = (5 << 10) + 11
_STATE, _KERNEL_OWNER, _CM_IDS, _SOURCE, _DESTINATION = 27, 29, 30, 33, 34
_CM_LISTEN = 8

_PORT_STATES = {1: "down", 2: "initializing", 3: "armed"}
_ACTIVE_STATES = (4, 5)
_SOFT_KINDS = {"roce": "rxe", "iw": "siw"}

# Class, prefix and mode. As with rdma-core's udev rules, the management nodes are root's alone.
_NODES = (
    ("infiniband_verbs", "uverbs", 0o666),
    ("infiniband_mad", "umad", 0o600),
    ("infiniband_mad", "issm", 0o600),
    ("infiniband_cm", "ucm", 0o666),
)


class _Request(nlmsg):  # type: ignore[misc]
    nla_map = (
        (_INDEX, "index", "uint32"),
        (_NAME, "name", "asciiz"),
        (_NDEV_NAME, "if_name", "asciiz"),
        (_LINK_TYPE, "kind", "asciiz"),
        (_NETNS_FD, "netns_fd", "uint32"),
    )


def _request(**values: int | str) -> bytes:
    return netlink.encode(_Request, values.items())


def _open(ns: Namespace) -> Netlink:
    try:
        return ns.netlink(_NETLINK_RDMA)
    except OSError as error:
        if error.errno != errno.EPROTONOSUPPORT:
            raise
        raise KernelError(errno.ENODEV, "this kernel has no RDMA support") from None


def _find(rdma: Netlink, name: str) -> dict[int, bytes]:
    for payload in rdma.dump(_GET, b""):
        device = netlink.attributes(payload)
        if text(device.get(_NAME)) == name:
            return device
    raise KernelError(errno.ENODEV, f"there is no RDMA device {name}")


def _index(rdma: Netlink, name: str) -> int:
    return integer(_find(rdma, name)[_INDEX])


def _ports(rdma: Netlink, index: int) -> list[dict[int, bytes]]:
    return [netlink.attributes(payload) for payload in rdma.dump(_PORT_GET, _request(index=index))]


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except KernelError as error:
        if error.errno != errno.ENODEV:
            raise


def is_exclusive() -> bool:
    """Whether an RDMA device belongs to one network namespace, and so must move with its link."""
    with _unless_absent(), Namespace() as ns, _open(ns) as rdma:
        try:
            answer = rdma.request(_SYS_GET, b"")[0]
        except KernelError:  # Kernels before 5.2 have no modes.
            return False
        return netlink.attributes(answer).get(_NETNS_MODE) == b"\0"
    return False


def exists(ns: Namespace, name: str) -> bool:
    """In shared mode, every namespace sees every device."""
    with _unless_absent(), _open(ns) as rdma:
        return bool(_find(rdma, name))
    return False


def move(name: str, source: Namespace, target: Namespace) -> None:
    """Move the device, as the kernel allows only in exclusive mode. Raises KernelError."""
    # The kernel looks for the device in the calling thread's namespace, not in the socket's.
    with source.entered(), _open(source) as rdma:
        try:
            rdma.request(_SET, _request(index=_index(rdma, name), netns_fd=target.fd))
        except KernelError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            raise KernelError(error.errno, immovable(name)) from None


def immovable(name: str) -> str:
    return (
        f"the kernel can't move RDMA device {name} to another namespace: "
        "set the node's RDMA namespace mode to shared"
    )


def port_fault(ns: Namespace, name: str, if_index: int = 0) -> str:
    """Why the port of this link, or else every port, is not active. Empty when one is."""
    ports = []
    with _unless_absent(), _open(ns) as rdma:
        ports = _ports(rdma, _index(rdma, name))
    own = [port for port in ports if if_index and integer(port.get(_NDEV_INDEX)) == if_index]
    states = {integer(port.get(_PORT)): integer(port.get(_PORT_STATE)) for port in own or ports}
    return describe_ports(name, states)


def without_link(ns: Namespace, names: Collection[str]) -> set[str]:
    """Those of the devices that have no link in `ns`. sysfs names a link wherever it is."""
    linkless = set()
    with _unless_absent(), _open(ns) as rdma:
        for device in map(netlink.attributes, rdma.dump(_GET, b"")):
            if (name := text(device.get(_NAME))) in names:
                with contextlib.suppress(KernelError):  # It has just gone.
                    ports = _ports(rdma, integer(device[_INDEX]))
                    if not any(_NDEV_INDEX in port for port in ports):
                        linkless.add(name)
    return linkless


def kernel_connections(ns: Namespace) -> list[Socket]:
    """The rdma_cm connections and listeners of the kernel itself, as for NVMe-oF, iSER or NFS."""
    connections: list[Socket] = []
    with _unless_absent(), _open(ns) as rdma:
        for device in map(netlink.attributes, rdma.dump(_GET, b"")):
            with contextlib.suppress(KernelError):  # It has just gone.
                for answer in rdma.dump(_CM_ID_GET, _request(index=integer(device[_INDEX]))):
                    table = netlink.walk(netlink.attributes(answer).get(_CM_IDS, b""))
                    cm_ids = (netlink.attributes(entry) for _, entry in table)
                    connections += (_as_socket(cm_id) for cm_id in cm_ids if _KERNEL_OWNER in cm_id)
    return connections


def _as_socket(cm_id: dict[int, bytes]) -> Socket:
    is_listener = integer(cm_id.get(_STATE)) == _CM_LISTEN
    remote = None if is_listener else _endpoint(cm_id.get(_DESTINATION, b""))
    return Socket(_endpoint(cm_id.get(_SOURCE, b"")), remote)


def _endpoint(sockaddr: bytes) -> Endpoint:
    """The endpoint in a sockaddr. Its address is empty for a family other than IP."""
    places: dict[int, bytes] = {socket.AF_INET: sockaddr[4:8], socket.AF_INET6: sockaddr[8:24]}
    packed = places.get(integer(sockaddr[:2]), b"")
    return Endpoint.of(packed, int.from_bytes(sockaddr[2:4]))


def describe_ports(name: str, states: dict[int, int]) -> str:
    """Why none of the ports is active, from each one's state by number. Empty when one is."""
    if not states:
        return f"RDMA device {name} is missing"
    if any(state in _ACTIVE_STATES for state in states.values()):
        return ""
    port, state = min(states.items())
    return f"port {port} of RDMA device {name} is {_PORT_STATES.get(state, 'not active')}"


def add_soft(ns: Namespace, name: str, kind: str, if_name: str) -> None:
    """Make a software device on a link of `ns`. It appears in the initial namespace."""
    with _open(ns) as rdma:
        rdma.request(_NEWLINK, _request(name=name, kind=kind, if_name=if_name))


def delete_soft(ns: Namespace, name: str) -> None:
    """Does nothing where the device is already gone."""
    with _unless_absent(), _open(ns) as rdma:
        rdma.request(_DELLINK, _request(index=_index(rdma, name)))


def soft_kind(ns: Namespace, name: str, if_index: int = 0) -> str:
    """rxe or siw for a software device, on this very link if one is given. Otherwise empty."""
    with _unless_absent(), _open(ns) as rdma:
        attrs = _find(rdma, name)
        on_links = [integer(port.get(_NDEV_INDEX)) for port in _ports(rdma, integer(attrs[_INDEX]))]
        if if_index and if_index not in on_links:
            return ""
        kind = _SOFT_KINDS.get(text(attrs.get(_PROTOCOL)), "")
        with _sysfs_of(ns) as sysfs:
            device = sysfs / "class/infiniband" / name
            # Before Linux 5.10 a software device had its link's hardware as `device`.
            if (device / "parent").exists() or not (device / "device").exists():
                return kind
    return ""


def has_gids(ns: Namespace, name: str, addresses: Iterable[str] = ()) -> bool:
    """Whether the device has a GID, and on RoCE one for each address (a prefix length may follow).

    The kernel adds them from a work queue, a moment after the addresses.
    """
    with _sysfs_of(ns) as sysfs:
        return shows_gids(sysfs / "class/infiniband" / name, addresses)


def shows_gids(device: Path, addresses: Iterable[str]) -> bool:
    """`has_gids`, for a device's folder in sysfs."""
    if read(device / "node_type").endswith("RNIC"):
        return True  # iWARP's one GID is its MAC, from the start.
    missing = {_gid(address) for address in addresses}
    for port in device.glob("ports/*"):
        is_roce = read(port / "gid_attrs/types/0") and read(port / "link_layer") == "Ethernet"
        for gid in _gids(port):
            missing.discard(gid)
            if not missing or not is_roce:
                return True
    return False


def gid_index(ns: Namespace, name: str, if_name: str, addresses: Iterable[str]) -> int | None:
    with _sysfs_of(ns) as sysfs:
        return find_gid(sysfs / "class/infiniband" / name, if_name, addresses)


def find_gid(device: Path, if_name: str, addresses: Iterable[str]) -> int | None:
    """The link's RoCE v2 GID for its first address, IPv4 first. Without RoCE there is only 0."""
    wanted = [_gid(cidr) for cidr in sorted(addresses, key=lambda address: ":" in address)]
    own: dict[ipaddress.IPv6Address, int] = {}
    for port in sorted(device.glob("ports/*")):
        if read(port / "link_layer") != "Ethernet" or read(device / "node_type").endswith("RNIC"):
            return 0
        for entry in range(len(entries(port / "gids"))):
            is_own = read(port / f"gid_attrs/ndevs/{entry}") == if_name
            if is_own and read(port / f"gid_attrs/types/{entry}") == "RoCE v2":
                own.setdefault(ipaddress.IPv6Address(read(port / f"gids/{entry}") or 0), entry)
                if wanted and wanted[0] in own:
                    break
    return next((own[gid] for gid in wanted or own if gid in own), None)


def ports_of(ns: Namespace, name: str, if_index: int) -> list[int]:
    """The numbers of this link's ports. With an index of 0, those of all the device's ports."""
    with _open(ns) as rdma:
        ports = _ports(rdma, _index(rdma, name))
    own = (port for port in ports if not if_index or integer(port.get(_NDEV_INDEX)) == if_index)
    return [integer(port.get(_PORT)) for port in own]


def _gid(address: str) -> ipaddress.IPv6Address:
    bare = address.partition("/")[0]
    return ipaddress.IPv6Address(bare if ":" in bare else f"::ffff:{bare}")


def _gids(port: Path) -> Iterator[ipaddress.IPv6Address]:
    """The table has up to 1,024 entries and fills from the start."""
    for entry in range(len(entries(port / "gids"))):
        gid = ipaddress.IPv6Address(read(port / f"gids/{entry}") or 0)
        if int(gid) % 2**64:  # An empty entry may still show the subnet's prefix.
            yield gid


def _sysfs_of(ns: Namespace) -> contextlib.AbstractContextManager[Path]:
    """sysfs shows the namespace that it was mounted in."""
    return mounts.private(ns, "sysfs", read_only=True)


def char_devices(sysfs_root: Path, name: str) -> tuple[DeviceNode, ...]:
    """The nodes that a container needs for this device. Those with no module loaded are absent."""
    folders = [
        (sysfs_root / "class" / group / entry, mode)
        for group, prefix, mode in _NODES
        for entry in entries(sysfs_root / "class" / group)
        if entry.startswith(prefix) and read(sysfs_root / "class" / group / entry / "ibdev") == name
    ]
    nodes = []
    for path, mode in (*folders, (sysfs_root / "class/misc/rdma_cm", 0o666)):
        if numbers := read(path / "dev"):
            major, minor = map(int, numbers.split(":"))
            node = f"/dev/infiniband/{path.name}"
            nodes.append(DeviceNode(path=node, major=major, minor=minor, mode=mode))
    return tuple(nodes)
