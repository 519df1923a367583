"""Settings that one ethtool netlink request reads, and another takes back in the same form."""

from collections.abc import Callable, Collection

from nicbus_netagent.kernel import ethtool_netlink, netlink
from nicbus_netagent.kernel.netlink import NESTED, attribute
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values

_BITSET_NO_MASK, _BITSET_SIZE, _BITSET_VALUE = 1, 2, 4  # linux/ethtool_netlink.h

Answer = dict[int, bytes]


def netlink_group(
    name: str,
    command: int,
    settable: Collection[int] | Callable[[Answer], Collection[int]],
    *,
    bitset: int = 0,
    nests: Collection[int] = (),
) -> Group:
    """One setting, kept as the attributes that set it. Its SET command is its GET plus one."""

    def encode(number: int, value: bytes) -> bytes:
        if number == bitset:
            return attribute(number | NESTED, _exactly(value))
        return attribute(number | NESTED * (number in nests), value)

    def read(nic: Nic) -> Values:
        answer = ethtool_netlink.ask(nic.generic, nic.index, command, ethtool_netlink.COMPACT)
        numbers = settable(answer) if callable(settable) else settable
        body = b"".join(encode(number, answer[number]) for number in numbers if number in answer)
        return {name: body} if body else {}

    def write(nic: Nic, _name: str, saved: bytes, _present: bytes) -> None:
        ethtool_netlink.ask(nic.generic, nic.index, command + 1, ethtool_netlink.OMIT_REPLY, saved)

    return Group(name, read, write, is_unchanged=_keeps_saved_attributes)


def _keeps_saved_attributes(saved: bytes, present: bytes) -> bool:
    """A driver may report more than it did, such as a speed once the port has a link."""
    return netlink.attributes(saved).items() <= netlink.attributes(present).items()


def _exactly(bitset: bytes) -> bytes:
    """Without its mask of supported modes, which changes with the module and sets nothing."""
    parts = netlink.attributes(bitset)
    kept = (attribute(number, parts[number]) for number in (_BITSET_SIZE, _BITSET_VALUE))
    return attribute(_BITSET_NO_MASK, b"") + b"".join(kept)
