"""The ways to ask a link's driver, and the shape that each group of settings has."""

import array
import contextlib
import errno
import fcntl
import functools
import operator
import struct
from collections.abc import Callable
from typing import NamedTuple

from pyroute2.netlink import NETLINK_GENERIC

from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.netns import Namespace

# linux/sockios.h
_SIOCGIFNAME, _SIOCETHTOOL = 0x8910, 0x8946
_NAME_BYTES, _IFREQ_BYTES = 16, 40

# Each setting's value, by the name that an Event gives it. The journal holds both, so a name
# can't be reworded, nor a value's layout changed.
Values = dict[str, bytes]


class Nic(contextlib.ExitStack):
    """A link, with the sockets that reach it. Every request raises OSError."""

    def __init__(self, ns: Namespace, index: int) -> None:
        super().__init__()
        self.ns, self.index = ns, index

    @functools.cached_property
    def generic(self) -> Netlink:
        return self.enter_context(self.ns.netlink(NETLINK_GENERIC))

    def forget_name(self) -> None:
        """Call it after a wait. An ioctl finds the link by its name, which may have changed."""
        self.__dict__.pop("name", None)

    @functools.cached_property
    def name(self) -> bytes:
        request = struct.pack("=16xi20x", self.index)
        return fcntl.ioctl(self.ns.route.fileno(), _SIOCGIFNAME, request)[:_NAME_BYTES]

    def ioctl(self, number: int, argument: bytes) -> None:
        """One whose argument is inside the ifreq."""
        request = (self.name + argument).ljust(_IFREQ_BYTES, b"\0")
        fcntl.ioctl(self.ns.route.fileno(), number, request)

    def exchange(self, number: int, data: bytes) -> bytes:
        """An ioctl whose ifreq points to `data`, which must have room for the whole answer."""
        buffer = array.array("B", data)
        self.ioctl(number, struct.pack("P", buffer.buffer_info()[0]))
        return buffer.tobytes()

    def ethtool(self, data: bytes) -> bytes:
        """`data` is a struct of linux/ethtool.h, which starts with its command."""
        return self.exchange(_SIOCETHTOOL, data)


class Group(NamedTuple):
    """Settings that are read together."""

    name: str  # Its key in the journal.
    read: Callable[[Nic], Values]
    # Given a setting's name, its saved value and its present one. Empty bytes mean "none".
    write: Callable[[Nic, str, bytes, bytes], None]
    # A list, such as flow rules: an entry that was not saved is a workload's, and is removed.
    is_list: bool = False
    # What the driver reports depends on whether the link has a carrier.
    follows_carrier: bool = False
    # Some drivers report it as state, and have no way to set it. A workload had none either.
    may_be_read_only: bool = False
    # Given a setting's saved value and its present one.
    is_unchanged: Callable[[bytes, bytes], bool] = operator.eq


def is_unsupported(error: OSError) -> bool:
    return error.errno == errno.EOPNOTSUPP


def readable(readers: dict[str, Callable[[], bytes]]) -> Values:
    """The values that the driver gives. Drivers say that they lack a setting in several ways."""
    values = {}
    for name, read in readers.items():
        with contextlib.suppress(OSError):
            values[name] = read()
    return values
