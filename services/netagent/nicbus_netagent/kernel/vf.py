"""A VF's settings, which its PF holds."""

import errno
import socket
import struct
from collections.abc import Iterator
from typing import Any, get_args

import msgspec
from pyroute2.netlink.rtnl import RTM_GETLINK, RTM_SETLINK

from nicbus.config.faults import show
from nicbus.config.sections.vf import LinkState, Vf
from nicbus_netagent.kernel import links, netlink
from nicbus_netagent.kernel.netlink import NESTED, KernelError, Netlink, attribute, u32

# linux/if_link.h. Each of a VF's attributes is a struct that starts with the VF's index.
_VF_LIST, _VF_INFO, _WITH_VFS_WITHOUT_STATS = 22, 1, 1 | 1 << 3
_MAC, _VLAN, _SPOOF_CHECK, _LINK_STATE, _RATE, _TRUST, _VLAN_LIST = 1, 2, 4, 5, 6, 9, 12
_VLAN_INFO = struct.Struct("=IIIH2x")
_UNSUPPORTED = 2**32 - 1
_LINK_STATES: tuple[LinkState, ...] = get_args(LinkState)
_DOT1Q = 0x8100
_RATES = ("max_tx_rate", "min_tx_rate")


class State(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None where the driver has no such setting."""

    mac: str = ""
    vlan: int = 0
    qos: int = 0
    vlan_protocol: int = _DOT1Q
    spoof_check: bool | None = None
    trust: bool | None = None
    min_tx_rate: int = 0
    max_tx_rate: int = 0
    link_state: LinkState = "auto"


# The config's name for each setting.
_FIELDS = {field.name: f"vf.{field.encode_name}" for field in msgspec.structs.fields(Vf)}
_FIELDS["mac"] = "interface.hardwareAddr"


def read(rtnl: Netlink, pf_index: int, vf_index: int) -> State:
    mask = attribute(links.IFLA_EXT_MASK, u32(_WITH_VFS_WITHOUT_STATS))
    answer = rtnl.request(RTM_GETLINK, links.HEADER.pack(0, 0, pf_index, 0, 0) + mask)[0]
    pf = netlink.attributes(answer, links.HEADER.size)
    for _, info in netlink.walk(pf.get(_VF_LIST, b"")):
        if info[4:8] == u32(vf_index):
            return _parse(netlink.attributes(info), len(pf[links.IFLA_ADDRESS]))
    name = netlink.text(pf[links.IFLA_IFNAME])
    raise KernelError(errno.ENODEV, f"{name} has no VF {vf_index}, or its driver does not list it")


def apply(rtnl: Netlink, pf_index: int, vf_index: int, wanted: Vf | None, mac: str | None) -> None:
    """One setting at a time, each read back. After a failure the caller restores."""
    values = {**msgspec.structs.asdict(wanted or Vf()), "mac": mac}
    del values["driver"]
    values = {name: value for name, value in values.items() if value is not None}
    if "vlan" in values:
        values["vlan_protocol"] = _DOT1Q
    for name, error in _set(rtnl, pf_index, vf_index, values):
        message = f"{_FIELDS[name]} is {show(values[name])}: the PF's driver refused it: {error}"
        if name in _RATES and (pf := links.get(rtnl, pf_index)) and not pf.carrier:
            message += f". {pf.name} has no carrier, and some drivers take no rate until it has"
        raise KernelError(error.errno, message)


def restore(rtnl: Netlink, pf_index: int, vf_index: int, state: State) -> None:
    """A setting that is refused does not keep the others from being put back."""
    values = {name: v for name, v in msgspec.structs.asdict(state).items() if v is not None}
    if failed := list(_set(rtnl, pf_index, vf_index, values)):
        message = "; ".join(
            f"can't set {_FIELDS[name]} back to {show(values[name])}: {error}"
            for name, error in failed
        )
        raise KernelError(failed[0][1].errno, message)


def _parse(info: dict[int, bytes], mac_size: int) -> State:
    def numbers(number: int) -> list[int]:
        return list(memoryview(info[number]).cast("I"))[1:]

    def switch(number: int) -> bool | None:
        return None if numbers(number) == [_UNSUPPORTED] else numbers(number) != [0]

    _, vlan, qos, protocol = _VLAN_INFO.unpack_from(info[_VLAN_LIST], 4)
    return State(
        mac=info[_MAC][4 : 4 + mac_size].hex(":"),
        vlan=vlan,
        qos=qos,
        vlan_protocol=(vlan and socket.ntohs(protocol)) or _DOT1Q,
        spoof_check=switch(_SPOOF_CHECK),
        trust=switch(_TRUST),
        min_tx_rate=numbers(_RATE)[0],
        max_tx_rate=numbers(_RATE)[1],
        link_state=_LINK_STATES[numbers(_LINK_STATE)[0]],
    )


def _set(
    rtnl: Netlink, pf_index: int, vf_index: int, values: dict[str, Any]
) -> Iterator[tuple[str, KernelError]]:
    """Write the values that differ, and yield those that failed."""
    present = read(rtnl, pf_index, vf_index)
    # The lowest rate may never be above the highest.
    rates = list(_RATES)
    if 0 < values.get("max_tx_rate", 0) < present.min_tx_rate:
        rates.reverse()
    for name in ("mac", "vlan", "qos", "spoof_check", "trust", *rates, "link_state"):
        if name not in values:
            continue
        step = {name: values[name]}
        if name == "vlan":
            step["vlan_protocol"] = values["vlan_protocol"]
            if not values["vlan"]:  # Some drivers refuse a priority with no VLAN.
                step["qos"] = values.get("qos", 0)
        if (goal := msgspec.structs.replace(present, **step)) == present:
            continue
        info = attribute(_VF_INFO | NESTED, _encode(name, vf_index, goal))
        request = links.HEADER.pack(0, 0, pf_index, 0, 0) + attribute(_VF_LIST | NESTED, info)
        try:
            rtnl.request(RTM_SETLINK, request)
        except KernelError as error:
            yield name, error
            continue
        present = read(rtnl, pf_index, vf_index)
        # Drivers round rates, and a running VF may at once fill in a MAC that was cleared.
        if name not in (*rates, "mac") and getattr(present, name) != values[name]:
            yield name, KernelError(errno.EINVAL, f"it stayed {show(getattr(present, name))}")


def _encode(name: str, vf_index: int, goal: State) -> bytes:
    def numbers(number: int, *values: int) -> bytes:
        return attribute(number, b"".join(map(u32, (vf_index, *values))))

    match name:
        case "mac":
            return attribute(_MAC, u32(vf_index) + links.mac_bytes(goal.mac).ljust(32, b"\0"))
        case "vlan" | "qos" if goal.vlan_protocol == _DOT1Q:
            return numbers(_VLAN, goal.vlan, goal.qos)
        case "vlan" | "qos":
            tag = _VLAN_INFO.pack(vf_index, goal.vlan, goal.qos, socket.htons(goal.vlan_protocol))
            return attribute(_VLAN_LIST | NESTED, attribute(1, tag))
        case "spoof_check":
            return numbers(_SPOOF_CHECK, bool(goal.spoof_check))
        case "trust":
            return numbers(_TRUST, bool(goal.trust))
        case "link_state":
            return numbers(_LINK_STATE, _LINK_STATES.index(goal.link_state))
    return numbers(_RATE, goal.min_tx_rate, goal.max_tx_rate)
