"""A link's sysctls, by keys such as ipv4/conf/rp_filter. A move resets them all.

/proc/sys/net shows the calling thread's namespace: enter the link's first.
"""

import os
import sys
from collections.abc import Iterator, Mapping

_ROOT = "/proc/sys/net"
_GROUPS = ("ipv4/conf", "ipv4/neigh", "ipv6/conf", "ipv6/neigh", "mpls/conf")
# Read-only, or second names for the *_ms files that the kernel complains about.
_LEFT_OUT = frozenset({"mc_forwarding", "base_reachable_time", "retrans_time"})
# Writing the secret changes addr_gen_mode, and the two queue lengths are one setting in two units.
_WRITTEN_FIRST = ("stable_secret", "unres_qlen")


def _read(path: str, folder: int | None = None) -> str | None:
    try:
        fd = os.open(path, os.O_RDONLY, dir_fd=folder)
    except FileNotFoundError:
        return None
    try:
        return os.read(fd, 256).decode().strip()
    except OSError:  # stable_secret, until it is set.
        return None
    finally:
        os.close(fd)


def _path(link_name: str, key: str) -> str:
    group, _, name = key.rpartition("/")
    return f"{_ROOT}/{group}/{link_name}/{name}"


def _read_group(link_name: str, group: str) -> Iterator[tuple[str, str]]:
    try:
        folder = os.open(f"{_ROOT}/{group}/{link_name}", os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:  # The kernel lacks the family, or the MTU is too small for IPv6.
        return
    try:
        for name in os.listdir(folder):
            if name not in _LEFT_OUT and (value := _read(name, folder)) is not None:
                yield f"{group}/{name}", value
    finally:
        os.close(folder)


def read(link_name: str) -> dict[str, str]:
    """Some 130 keys and values, of which a node's snapshots share one copy."""
    pairs = (pair for group in _GROUPS for pair in _read_group(link_name, group))
    return {sys.intern(key): sys.intern(value) for key, value in pairs}


def write_global(key: str, value: object) -> None:
    fd = os.open(f"{_ROOT}/{key}", os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)


def write(link_name: str, key: str, value: object) -> bool:
    """False where the link has no such setting."""
    try:
        write_global(_path(link_name, key).removeprefix(_ROOT + "/"), value)
    except FileNotFoundError:
        return False
    except OSError as error:
        raise OSError(error.errno, f"{key} = {value}: {error.strerror}") from None
    return True


def keep_host_off(link_name: str) -> None:
    """For a link on a pod's network: the node sends nothing by it, and takes nothing from it."""
    write(link_name, "ipv6/conf/disable_ipv6", 1)
    write(link_name, "ipv4/conf/arp_ignore", 8)
    write(link_name, "ipv4/conf/rp_filter", 1)  # With no address, no packet passes.
    write(link_name, "ipv4/conf/forwarding", 0)


def key_of(name: str) -> str:
    """Turn net.ipv4.conf.IFNAME.rp_filter into ipv4/conf/rp_filter."""
    return name.removeprefix("net.").replace(".IFNAME", "").replace(".", "/")


def exists(key: str) -> bool:
    """Whether this kernel has such a sysctl for its links."""
    return os.path.exists(_path("lo", key))


def has_mpls() -> bool:
    """Whether the kernel has loaded its MPLS router."""
    return os.path.exists(f"{_ROOT}/mpls")


def restore(link_name: str, saved: Mapping[str, str]) -> None:
    """Write only what differs: the rest then goes on following the namespace's defaults."""
    for key in sorted(saved, key=lambda key: not key.endswith(_WRITTEN_FIRST)):
        if _read(_path(link_name, key)) != saved[key]:
            write(link_name, key, saved[key])
