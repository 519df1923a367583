"""What ethtool's ioctl says of a link. Any socket of the link's namespace takes it."""

import array
import contextlib
import fcntl
import struct
from typing import NamedTuple

from nicbus_netagent.kernel.netlink import Netlink, text, u32

# linux/ethtool.h
_SIOCETHTOOL, _GET_SETTINGS, _GET_DRIVER_INFO, _LARGEST_BYTES = 0x8946, 1, 3, 196
_DRIVER_INFO = struct.Struct("=4x32s32x32s32s")
_SPEED = struct.Struct("=12xH14xH")


class DriverInfo(NamedTuple):
    driver: str = ""
    firmware: str = ""
    bus_address: str = ""


def _ask(rtnl: Netlink, if_name: str, command: int) -> bytes:
    """Zeros where the link has no answer, or has just gone."""
    data = array.array("B", u32(command).ljust(_LARGEST_BYTES, b"\0"))
    request = struct.pack("16sP16x", if_name.encode(), data.buffer_info()[0])
    with contextlib.suppress(OSError):
        fcntl.ioctl(rtnl.fileno(), _SIOCETHTOOL, request)
    return data.tobytes()


def read(rtnl: Netlink, if_name: str) -> DriverInfo:
    fields = _DRIVER_INFO.unpack_from(_ask(rtnl, if_name, _GET_DRIVER_INFO))
    driver, firmware, bus = (text(field.partition(b"\0")[0]).strip() for field in fields)
    return DriverInfo(driver, "" if firmware == "N/A" else firmware, bus)


def speed_mbps(rtnl: Netlink, if_name: str) -> int:
    """The link's speed. 0 where it is not known, as without a carrier."""
    low, high = _SPEED.unpack_from(_ask(rtnl, if_name, _GET_SETTINGS))
    return 0 if high == 0xFFFF or (high, low) == (0, 0xFFFF) else int(high << 16 | low)
