"""The MACs that a link was told to take besides its own: `bridge fdb add`, `ip maddress add`.

Each move empties both lists. So a workload's go by themselves, and the node's must be added again.
"""

import socket
import struct
from pathlib import Path

from pyroute2.netlink.rtnl import RTM_GETNEIGH, RTM_NEWNEIGH

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.netlink import attribute
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values

# linux/neighbour.h and linux/sockios.h
_HEADER = struct.Struct("=BxxxiHBB")
_MAC, _PERMANENT, _SELF = 2, 0x80, 0x02
_ADD_MULTICAST = 0x8931
_LINK_LOCAL = bytes.fromhex("0180c20000")  # `bridge fdb add` puts these among the unicast ones.
_UNICAST, _MULTICAST = "extra MAC", "multicast MAC"


def _multicast(nic: Nic) -> dict[bytes, bool]:
    """Each MAC, and whether it was added by hand. Netlink does not tell that."""
    with nic.ns.entered():
        table = Path("/proc/thread-self/net/dev_mcast").read_bytes()
    start = b"%d " % nic.index
    rows = (line.split()[-2:] for line in table.splitlines() if line.startswith(start))
    return {bytes.fromhex(mac.decode()): by_hand == b"1" for by_hand, mac in rows if len(mac) == 12}


def _read(nic: Nic) -> Values:
    multicast = _multicast(nic)
    macs = {f"{_MULTICAST} {mac.hex(':')}": mac for mac, by_hand in multicast.items() if by_hand}
    for answer in nic.ns.route.dump(
        RTM_GETNEIGH, _HEADER.pack(socket.AF_BRIDGE, nic.index, 0, 0, 0)
    ):
        _, _, state, flags, _ = _HEADER.unpack_from(answer)
        entry = netlink.attributes(answer, _HEADER.size)
        # An entry with more to it is a bridge's or a tunnel's.
        if (state, flags, set(entry)) != (_PERMANENT, _SELF, {_MAC}):
            continue
        mac = entry[_MAC]
        if not mac[0] & 1 or (mac.startswith(_LINK_LOCAL) and mac not in multicast):
            macs[f"{_UNICAST} {mac.hex(':')}"] = mac
    return macs


def _write(nic: Nic, name: str, saved: bytes, _present: bytes) -> None:
    if name.startswith(_MULTICAST):
        nic.ioctl(_ADD_MULTICAST, struct.pack("=H", socket.AF_UNSPEC) + saved)
    else:
        header = _HEADER.pack(socket.AF_BRIDGE, nic.index, _PERMANENT, _SELF, 0)
        nic.ns.route.request(RTM_NEWNEIGH, header + attribute(_MAC, saved), netlink.ADD)


EXTRA = Group("MACs", _read, _write)
