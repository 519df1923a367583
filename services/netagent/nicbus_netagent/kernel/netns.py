"""A network namespace, held open."""

import contextlib
import ctypes
import functools
import itertools
import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from nicbus_netagent.kernel.netlink import Netlink, attribute, attributes, integer, u32

NAMED = Path("/run/netns")
NEW_ID, ID_GROUP = 88, 1 << 27  # RTM_NEWNSID, and the bit of RTNLGRP_NSID.

_SANDBOX = re.compile(r"(cni-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # containerd, CRI-O
_CLONE_NEWNET = 0x40000000
_GET_ID, _ID, _FD, _NO_ID = 90, 1, 3, 2**32 - 1  # RTM_GETNSID and linux/net_namespace.h

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, what: object) -> None:
    """Raise the errno of a libc call that failed."""
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), str(what))


class Namespace:
    """Use as a context manager. Raises OSError where the path is no network namespace."""

    def __init__(self, path: str | Path = "/proc/thread-self/ns/net") -> None:
        """By default, the calling thread's own: in netagent, the host's."""
        self.path = str(path)
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.inode = os.fstat(self.fd).st_ino

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if "route" in self.__dict__:
            self.route.close()
        os.close(self.fd)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Put this thread in the namespace, for sockets and /proc/sys/net. Never await inside."""
        with Namespace() as home:
            if home.inode == self.inode:
                yield
                return
            checked(libc.setns(self.fd, _CLONE_NEWNET), self.path)
            try:
                yield
            finally:
                if libc.setns(home.fd, _CLONE_NEWNET) < 0:
                    os.abort()  # This thread would do the host's work inside a pod.

    def id_in(self, rtnl: Netlink) -> int | None:
        """The socket's namespace's number for this one. None until a link joins the two."""
        number = id_of(rtnl.request(_GET_ID, bytes(4) + attribute(_FD, u32(self.fd)))[0])
        return None if number == _NO_ID else number

    def netlink(self, protocol: int = socket.NETLINK_ROUTE, groups: int = 0) -> Netlink:
        """A new socket, for the caller to close."""
        with self.entered():
            return Netlink(protocol, groups)

    @functools.cached_property
    def route(self) -> Netlink:
        """The namespace's own rtnetlink socket, closed with it."""
        return self.netlink()


def make() -> Namespace:
    """A new namespace with no name, which ends when it is closed."""
    with Namespace() as home:
        checked(libc.unshare(_CLONE_NEWNET), "a new network namespace")
        try:
            return Namespace()
        finally:
            if libc.setns(home.fd, _CLONE_NEWNET) < 0:
                os.abort()  # This thread would do the host's work in the wrong namespace.


def id_of(payload: bytes) -> int:
    """The number in an answer or an event about a namespace."""
    return integer(attributes(payload, 4)[_ID])


def ids_in(rtnl: Netlink) -> list[int]:
    """The numbers that the socket's namespace has for others."""
    return [id_of(answer) for answer in rtnl.dump(_GET_ID, bytes(4))]


def names() -> set[str]:
    """Those in NAMED."""
    try:
        return set(os.listdir(NAMED))
    except (FileNotFoundError, NotADirectoryError):
        return set()


def is_sandbox_name(name: str) -> bool:
    return bool(_SANDBOX.fullmatch(name))


def paths() -> Iterator[Path]:
    """A path for each namespace that is named, or has a process that this one can see."""
    seen = set()
    for path in itertools.chain(NAMED.glob("*"), Path("/proc").glob("[0-9]*")):
        file = path / "ns/net" if path.parent.name == "proc" else path
        try:
            inode = file.stat().st_ino
        except OSError:  # It has just ended.
            continue
        if inode not in seen:
            seen.add(inode)
            yield file


@contextlib.contextmanager
def opened_by_id(viewer: Namespace, netns_id: int) -> Iterator[Namespace | None]:
    """The namespace that `viewer` knows by this number; None where no path leads to it."""
    for path in paths():
        with contextlib.ExitStack() as stack:
            try:
                other = stack.enter_context(Namespace(path))
                has_that_id = other.id_in(viewer.route) == netns_id
            except OSError:  # It has just ended, or is no namespace.
                continue
            if has_that_id:
                yield other
                return
    yield None
