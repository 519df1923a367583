"""The physical port: link modes, FEC, EEE, Wake-on-LAN, and the PHY's and the module's settings."""

import struct

from nicbus_netagent.kernel.netlink import integer, u32
from nicbus_netagent.kernel.nic_settings.netlink_groups import Answer, netlink_group
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values

# linux/ethtool_netlink.h
_AUTONEG, _MODES, _SPEED, _DUPLEX, _MASTER_SLAVE, _LANES = 2, 3, 5, 6, 7, 9
# linux/ethtool.h
_UNKNOWN_SPEEDS = (0, 0xFFFFFFFF)
_GET_WAKE, _SET_WAKE, _GET_FEC, _SET_FEC = 0x05, 0x06, 0x50, 0x51
_WAKE = struct.Struct("=I4x10s2x")  # The command; the modes and the password.
_FEC = struct.Struct("=I4xI4x")  # The command and the configured modes.
_FEC_UNSUPPORTED, _FEC_AUTO = 1, 2


def _settable_modes(answer: Answer) -> tuple[int, ...]:
    """A negotiated speed is no setting, and nor are the advertised modes of a forced link."""
    if integer(answer[_AUTONEG]):
        return _AUTONEG, _MODES, _MASTER_SLAVE
    if integer(answer[_SPEED]) in _UNKNOWN_SPEEDS:  # As drivers have it without a carrier.
        return _AUTONEG, _MASTER_SLAVE
    return _AUTONEG, _SPEED, _DUPLEX, _MASTER_SLAVE, _LANES


def _read_fec(nic: Nic) -> Values:
    modes = _FEC.unpack(nic.ethtool(_FEC.pack(_GET_FEC, 0)))[1]
    return {"FEC": u32(modes)} if modes and not modes & _FEC_UNSUPPORTED else {}


def _write_fec(nic: Nic, _name: str, saved: bytes, _present: bytes) -> None:
    try:
        nic.ethtool(_FEC.pack(_SET_FEC, integer(saved)))
    except OSError:
        if not integer(saved) & _FEC_AUTO:
            raise
        # Intel's drivers report "auto" with each mode that it may choose, and take it only alone.
        nic.ethtool(_FEC.pack(_SET_FEC, _FEC_AUTO))


def _read_wake(nic: Nic) -> Values:
    return {"Wake-on-LAN": _WAKE.unpack(nic.ethtool(_WAKE.pack(_GET_WAKE, b"")))[1]}


def _write_wake(nic: Nic, _name: str, saved: bytes, _present: bytes) -> None:
    nic.ethtool(_WAKE.pack(_SET_WAKE, saved))


def _of_the_wire(group: Group) -> Group:
    return group._replace(follows_carrier=True, may_be_read_only=True)


# The numbers are each GET command and its settable attributes in linux/ethtool_netlink.h.
GROUPS = (
    netlink_group("module power policy", 34, (2,)),
    _of_the_wire(netlink_group("link modes", 4, _settable_modes, bitset=_MODES)),
    _of_the_wire(netlink_group("connector and MDI-X", 2, (2, 3, 5))),
    Group("FEC", _read_fec, _write_fec, follows_carrier=True),
    _of_the_wire(netlink_group("EEE", 23, (2, 5, 6, 7), bitset=2)),
    netlink_group("PLCA", 39, (3, 5, 6, 7, 8, 9)),
    netlink_group("frame preemption", 42, (2, 3, 5, 7, 9)),
    Group("Wake-on-LAN", _read_wake, _write_wake),
)
