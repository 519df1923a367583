"""A driver's own knobs: its message level, tunables, timestamps and each queue's coalescing."""

import functools
import struct

from nicbus_netagent.kernel.netlink import u32
from nicbus_netagent.kernel.nic_settings.netlink_groups import netlink_group
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values, readable

# linux/ethtool.h. Each SET command is its GET plus one.
_MESSAGE_LEVEL, _COALESCING, _CHANNELS, _DRIVER, _PER_QUEUE, _PHY = 7, 0x0E, 0x3C, 0x48, 0x4B, 0x4E
_TUNABLE = struct.Struct("=IIII")  # The command, the id, the type and the size. Its value follows.
_TYPE_BY_SIZE = {1: 1, 2: 2, 4: 3}
_TUNABLES = {  # The GET command, the id and the size.
    "rx-copybreak": (_DRIVER, 1, 4),
    "tx-copybreak": (_DRIVER, 2, 4),
    "pfc-prevention-tout": (_DRIVER, 3, 2),
    "tx-buf-size": (_DRIVER, 4, 4),
    "downshift": (_PHY, 1, 1),
    "fast-link-down": (_PHY, 2, 1),
    "energy-detect-power-down": (_PHY, 3, 2),
}
_CHANNEL_COUNTS = struct.Struct("=20xII4xI")  # rx, tx and combined.
_QUEUE_MASK_WORDS, _COALESCING_BYTES = 128, 92
# linux/sockios.h, and the size of struct hwtstamp_config.
_SET_TIMESTAMPS, _GET_TIMESTAMPS, _TIMESTAMPS_BYTES = 0x89B0, 0x89B1, 12


def _read_level(nic: Nic) -> Values:
    return {"message level": nic.ethtool(u32(_MESSAGE_LEVEL) + u32(0))[4:]}


def _write_level(nic: Nic, _name: str, saved: bytes, _present: bytes) -> None:
    nic.ethtool(u32(_MESSAGE_LEVEL + 1) + saved)


def _ask_tunable(nic: Nic, tunable: str, new_value: bytes = b"") -> bytes:
    command, number, size = _TUNABLES[tunable]
    header = _TUNABLE.pack(command + bool(new_value), number, _TYPE_BY_SIZE[size], size)
    return nic.ethtool(header + (new_value or bytes(size)))[_TUNABLE.size :]


def _read_tunables(nic: Nic) -> Values:
    return readable(
        {f"tunable {name}": functools.partial(_ask_tunable, nic, name) for name in _TUNABLES}
    )


def _write_tunable(nic: Nic, name: str, saved: bytes, _present: bytes) -> None:
    _ask_tunable(nic, name.removeprefix("tunable "), saved)


def _read_timestamps(nic: Nic) -> Values:
    return {"hardware timestamping": nic.exchange(_GET_TIMESTAMPS, bytes(_TIMESTAMPS_BYTES))}


def _write_timestamps(nic: Nic, _name: str, saved: bytes, _present: bytes) -> None:
    nic.exchange(_SET_TIMESTAMPS, saved)


def _ask_queue(nic: Nic, command: int, queue: int, coalescing: bytes) -> bytes:
    mask = [0] * _QUEUE_MASK_WORDS
    mask[queue // 32] = 1 << queue % 32
    header = struct.pack(f"=II{_QUEUE_MASK_WORDS}I", _PER_QUEUE, command, *mask)
    return nic.ethtool(header + coalescing)[len(header) :]


def _read_queues(nic: Nic) -> Values:
    request = u32(_CHANNELS).ljust(_CHANNEL_COUNTS.size, b"\0")
    rx, tx, combined = _CHANNEL_COUNTS.unpack(nic.ethtool(request))
    return {
        f"coalescing of queue {queue}": _ask_queue(
            nic, _COALESCING, queue, bytes(_COALESCING_BYTES)
        )
        for queue in range(combined + max(rx, tx))
    }


def _write_queue(nic: Nic, name: str, saved: bytes, _present: bytes) -> None:
    _ask_queue(nic, _COALESCING + 1, int(name.rpartition(" ")[2]), saved)


GROUPS = (
    Group("message level", _read_level, _write_level),
    Group("tunables", _read_tunables, _write_tunable),
    Group("hardware timestamping", _read_timestamps, _write_timestamps),
    # Of the rings and of coalescing in linux/ethtool_netlink.h, what kernel/ethtool.py leaves out.
    netlink_group("header split", 15, (11, 17))._replace(may_be_read_only=True),
    netlink_group("adaptive coalescing profiles", 19, (29, 30), nests=(29, 30)),
    Group("coalescing by queue", _read_queues, _write_queue),
)
