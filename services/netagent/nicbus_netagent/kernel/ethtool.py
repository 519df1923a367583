"""A link's offloads, private flags, rings, channels, coalescing and pause, over ethtool netlink."""

import contextlib
import difflib
import errno
import fnmatch
from collections.abc import Iterable, Iterator

import msgspec
from pyroute2.netlink import NETLINK_GENERIC

from nicbus.config.faults import ConfigError, Fault, child
from nicbus.config.sections.ethtool import ALIASES, Ethtool
from nicbus_netagent.kernel import ethtool_netlink, netlink
from nicbus_netagent.kernel.ethtool_netlink import COMPACT, OMIT_REPLY
from nicbus_netagent.kernel.netlink import NESTED, KernelError, attribute, integer, text
from nicbus_netagent.kernel.netns import Namespace

# linux/ethtool_netlink.h. Each SET command is its GET plus one.
_FEATURES, _PRIVATE_FLAGS = 11, 13
_CHANGEABLE, _REQUESTED, _ACTIVE, _NEVER_CHANGES, _FLAGS = 2, 3, 4, 5, 2
_BITS, _VALUE, _BIT, _BIT_INDEX, _BIT_NAME, _BIT_ON = 3, 4, 1, 1, 2, 3
_PAUSE_AUTONEG = 2
# Each group's GET command and settable attributes. Channels come first: they reset the others.
_TUNING = {
    "channels": (17, range(6, 10)),
    "rings": (15, (6, 7, 8, 9, 10, 12, 13, 14, 15)),
    "coalescing": (19, range(2, 29)),
    "pause": (21, range(2, 5)),
}


class State(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    features: dict[str, bool] = {}  # What is in effect, for every feature that the kernel knows.
    # What was asked for, for those that can be changed. One may be off for want of another.
    requested: dict[str, bool] = {}
    private_flags: dict[str, bool] = {}
    tuning: dict[str, dict[int, bytes]] = {}  # By group and attribute, as the kernel sent them.


class Goal(msgspec.Struct, frozen=True):
    """One line of the config, and the kernel's features that it stands for."""

    name: str
    features: tuple[str, ...]
    on: bool


class Changes(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    goals: tuple[Goal, ...] = ()
    private_flags: dict[str, bool] = {}


def read(ns: Namespace, index: int) -> State:
    with _open(ns, index) as link:
        features, requested = link.features()
        tuning = {group: values for group in _TUNING if (values := link.tuning(group))}
        return State(
            features=features, requested=requested, private_flags=link.flags(), tuning=tuning
        )


def resolve(wanted: Ethtool, state: State) -> Changes:
    """Expand aliases and check every name against the link. Raises ConfigError."""
    faults, goals = [], []
    for name, on in wanted.features.items():
        goal = Goal(name, _expand(name, wanted, state), on)
        if remedy := _why_not(goal, state):
            faults.append(Fault(child("ethtool.features", name), on, remedy))
        elif changeable := tuple(
            feature for feature in goal.features if feature in state.requested
        ):
            goals.append(Goal(name, changeable, on))
    for name, on in wanted.private_flags.items():
        if name not in state.private_flags:
            known = ", ".join(state.private_flags) or "none"
            remedy = _guess(name, state.private_flags) or f"the device has {known}"
            faults.append(Fault(child("ethtool.privateFlags", name), on, f"unknown flag, {remedy}"))
    if faults:
        raise ConfigError(faults)
    return Changes(goals=tuple(goals), private_flags=wanted.private_flags)


def apply(ns: Namespace, index: int, changes: Changes) -> None:
    """Raises KernelError where a setting was refused, or accepted and left as it was."""
    if not changes.goals and not changes.private_flags:
        return
    with _open(ns, index) as link:
        if features := {name: goal.on for goal in changes.goals for name in goal.features}:
            with _naming("ethtool.features"):
                link.set_bits(_FEATURES, _REQUESTED, features)
        link.set_flags(changes.private_flags)
        active, _ = link.features()
    if missed := [g for g in changes.goals if any(active[name] != g.on for name in g.features)]:
        lines = ", ".join(_line("ethtool.features", goal.name, goal.on) for goal in missed)
        cause = "the kernel kept the other value; it may depend on another feature"
        raise KernelError(errno.EINVAL, f"{lines}: {cause}")


def restore(ns: Namespace, index: int, state: State) -> None:
    with _open(ns, index) as link:
        if state.private_flags:
            link.set_flags(state.private_flags)
        if differing := _differing(state.requested, link.features()[1]):
            with _naming(f"features {', '.join(differing)}"):
                link.set_bits(_FEATURES, _REQUESTED, differing)
        for group, values in state.tuning.items():
            with _naming(f"the link's {group}"):
                link.set_tuning(group, values)


def _expand(name: str, wanted: Ethtool, state: State) -> tuple[str, ...]:
    if name in state.features:
        return (name,)
    matches = fnmatch.filter(state.features, ALIASES.get(name, ""))
    return tuple(match for match in matches if match not in wanted.features)


def _why_not(goal: Goal, state: State) -> str:
    if goal.name not in state.features and goal.name not in ALIASES:
        guess = _guess(goal.name, [*state.features, *ALIASES])
        return f"unknown feature, {guess or 'use a name that `ethtool -k` shows'}"
    if not goal.features and fnmatch.filter(state.features, ALIASES[goal.name]):
        return ""  # Each of its features has a line of its own.
    fixed = [name for name in goal.features if name not in state.requested]
    fixed_on = [name for name in fixed if state.features[name]]
    if goal.on and not fixed_on and len(fixed) == len(goal.features):
        return "this device can't turn it on; remove the line"
    if fixed_on and not goal.on:
        return f"this device can't turn {', '.join(fixed_on)} off; remove the line"
    return ""


def _guess(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name[:64].lower(), list(known), n=1)
    return f"did you mean {near[0]}?" if near else ""


def _line(field: str, name: str, on: bool) -> str:
    return f"{child(field, name)} is {str(on).lower()}"


def _differing(wanted: dict[str, bool], present: dict[str, bool]) -> dict[str, bool]:
    return {name: on for name, on in wanted.items() if present.get(name, on) != on}


@contextlib.contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except KernelError as error:
        raise KernelError(error.errno, f"{what}: the driver refused: {error}") from None


def _named_bits(bitset: bytes) -> Iterator[tuple[int, str, bool]]:
    for _, bit in netlink.walk(netlink.attributes(bitset).get(_BITS, b"")):
        fields = netlink.attributes(bit)
        yield integer(fields[_BIT_INDEX]), text(fields.get(_BIT_NAME)), _BIT_ON in fields


@contextlib.contextmanager
def _open(ns: Namespace, index: int) -> Iterator["_Link"]:
    with ns.netlink(NETLINK_GENERIC) as generic:
        yield _Link(generic, index)


class _Link:
    # The kernel's features by bit, asked for once: an answer with names is far longer.
    _names: tuple[tuple[int, str], ...] = ()

    def __init__(self, generic: netlink.Netlink, index: int) -> None:
        self._generic, self._index = generic, index

    def _ask(self, command: int, flags: int = 0, body: bytes = b"") -> dict[int, bytes]:
        return ethtool_netlink.ask(self._generic, self._index, command, flags, body)

    def _ask_if_supported(self, command: int) -> dict[int, bytes]:
        try:
            return self._ask(command)
        except KernelError as error:
            if error.errno == errno.ENODEV:
                raise
            return {}  # Drivers say "not supported" in several ways.

    def features(self) -> tuple[dict[str, bool], dict[str, bool]]:
        """Those in effect, and those requested."""
        if not _Link._names:
            bits = _named_bits(self._ask(_FEATURES)[_CHANGEABLE])
            _Link._names = tuple((1 << number, name) for number, name, _ in bits if name)
        answer = self._ask(_FEATURES, COMPACT)
        changeable, requested, active, never = (
            _mask(answer[part]) for part in (_CHANGEABLE, _REQUESTED, _ACTIVE, _NEVER_CHANGES)
        )
        changeable &= ~never
        return (
            {name: active & bit != 0 for bit, name in self._names},
            {name: requested & bit != 0 for bit, name in self._names if changeable & bit},
        )

    def flags(self) -> dict[str, bool]:
        bitset = self._ask_if_supported(_PRIVATE_FLAGS).get(_FLAGS, b"")
        return {name: on for _, name, on in _named_bits(bitset)}

    def set_bits(self, get_command: int, number: int, values: dict[str, bool]) -> None:
        bits = b"".join(
            attribute(
                _BIT | NESTED,
                attribute(_BIT_NAME, name.encode() + b"\0") + attribute(_BIT_ON, b"") * on,
            )
            for name, on in values.items()
        )
        bitset = attribute(number | NESTED, attribute(_BITS | NESTED, bits))
        self._ask(get_command + 1, OMIT_REPLY, bitset)

    def set_flags(self, wanted: dict[str, bool]) -> None:
        if not wanted or not (differing := _differing(wanted, self.flags())):
            return
        # All at once: drivers have flags that exclude each other, and reset the NIC on each call.
        lines = ", ".join(_line("ethtool.privateFlags", *item) for item in differing.items())
        with _naming(lines):
            self.set_bits(_PRIVATE_FLAGS, _FLAGS, differing)
        if kept := _differing(wanted, self.flags()):
            raise KernelError(errno.EINVAL, f"{lines}: the driver did not change {', '.join(kept)}")

    def tuning(self, group: str) -> dict[int, bytes]:
        command, settable = _TUNING[group]
        answer = self._ask_if_supported(command)
        if group == "pause" and integer(answer.get(_PAUSE_AUTONEG)):
            settable = (_PAUSE_AUTONEG,)  # The rest then shows what the peer agreed to.
        return {number: value for number, value in answer.items() if number in settable}

    def set_tuning(self, group: str, values: dict[int, bytes]) -> None:
        present = self.tuning(group)
        if body := b"".join(
            attribute(*item) for item in values.items() if item not in present.items()
        ):
            self._ask(_TUNING[group][0] + 1, OMIT_REPLY, body)


def _mask(bitset: bytes) -> int:
    words = memoryview(netlink.attributes(bitset)[_VALUE]).cast("I")
    return sum(word << 32 * place for place, word in enumerate(words))
