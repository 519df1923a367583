"""Turns one layer of config from JSON into the model, and finds all of its faults in one pass."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from nicbus.config import check, value_types
from nicbus.config.faults import ABSENT, ConfigError, Fault, child
from nicbus.config.fields import TYPE_KEYS, Field, fields_of
from nicbus.config.forms import (
    Flag,
    Form,
    ListOf,
    Object,
    Scalar,
    Switches,
    Text,
    Unfit,
    Variables,
    either,
)
from nicbus.config.merge import merge
from nicbus.config.model import Config
from nicbus.config.sections.ranges import Range
from nicbus.config.sections.routes import SCOPE_LINK

MAX_BYTES = 1 << 20
MAX_KEYS = 64
# ETH_GSTRING_LEN
MAX_SWITCH_NAME = 32

S = TypeVar("S", bound=msgspec.Struct)


class Keyed(dict[str, object]):
    """A decoded object that remembers which keys its source repeated."""

    def __init__(self, pairs: Iterable[tuple[str, object]] = ()) -> None:
        pairs = list(pairs)
        super().__init__(pairs)
        self.repeated = [key for key, count in Counter(k for k, _ in pairs).items() if count > 1]


def parse(value: object, *, ignore_unknown: bool = False) -> Config:
    """Read one layer, or raise ConfigError.

    `ignore_unknown` is for providers' answers, which are read as Go reads JSON: unknown keys are
    skipped, the letter case of keys is free, and the last of repeated keys counts.
    """
    config, faults = examine(value, ignore_unknown=ignore_unknown)
    if faults:
        raise ConfigError(faults)
    return config


def decode(raw: bytes) -> object:
    """Decode JSON so that `parse` sees repeated keys."""
    if len(raw) > MAX_BYTES:
        raise ConfigError([Fault("", len(raw), f"use at most {MAX_BYTES} bytes")])
    try:
        return json.loads(raw, object_pairs_hook=Keyed) if raw.strip() else None
    except (ValueError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        text = raw.decode(errors="replace")
        raise ConfigError([Fault("", text, f"use valid JSON ({cause})")]) from None


def examine(
    value: object, *, earlier: Sequence[Config] = (), ignore_unknown: bool = False
) -> tuple[Config, list[Fault]]:
    """As much of a layer as can be read, and its faults. Unreadable required text is left empty."""
    reader = _Reader(lenient=ignore_unknown)
    config = reader.section(Config, {} if value is None else value, "")
    if ignore_unknown and config.interface.vrf:
        config = msgspec.structs.replace(config, rules=())  # As DraNet takes a provider's answer.
    further = list(check.conflicts(config))
    if not ignore_unknown:
        further += _missing_gateways(config, earlier)
    unread = {fault.field for fault in reader.faults}
    return config, reader.faults + [f for f in further if unread.isdisjoint(_lineage(f.field))]


def _missing_gateways(config: Config, earlier: Sequence[Config]) -> Iterator[Fault]:
    ipam = merge(*earlier, config).ipam
    if ipam and any(one.from_link or one.gateway_index is not None for one in ipam.ranges):
        return  # The gateway is known only on a node.
    for index, route in enumerate(config.routes):
        if route.scope != SCOPE_LINK and not check.next_hop(route, ipam):
            remedy = "give the next hop's IP address, or scope: 253 for a route on the link"
            yield Fault(f"routes[{index}].gateway", ABSENT, remedy)


def _lineage(field: str) -> list[str]:
    return [field[: step.start()] for step in re.finditer(r"[.\[]|$", field)]


class _Reader:
    def __init__(self, *, lenient: bool) -> None:
        self.lenient = lenient
        self.faults: list[Fault] = []

    def refuse(self, field: str, value: object, remedy: str) -> None:
        self.faults.append(Fault(field, value, remedy))

    def section(self, section: type[S], value: object, path: str) -> S:
        fields = fields_of(section)
        values: dict[str, Any] = {f.attribute: "" for f in fields.values() if f.required}
        if not self.is_object(value, path, MAX_KEYS, f"keys such as {either(list(fields)[:3])}"):
            return section(**values)
        assert isinstance(value, Mapping)
        given = self.known(section, value, path)
        for key, field in fields.items():
            if section is Range and key == "subnet" and given.get("fromLink") is None:
                field = field._replace(required=True)
            read = self.field(field, given.get(key, ABSENT), child(path, key))
            if read is not None:
                values[field.attribute] = read
        return section(**values)

    def is_object(self, value: object, path: str, limit: int, holding: str) -> bool:
        if not isinstance(value, Mapping):
            self.refuse(path, value, f"use an object with {holding}")
            return False
        if len(value) > limit:
            self.refuse(path, value, f"use at most {limit} keys; it has {len(value)}")
            return False
        if isinstance(value, Keyed) and not self.lenient:
            for key in value.repeated:
                self.refuse(child(path, key), value[key], "the key is repeated, so keep only one")
        return True

    def known(
        self, section: type[msgspec.Struct], value: Mapping[object, object], path: str
    ) -> dict[str, object]:
        fields = fields_of(section)
        if self.lenient:
            folded = {str(key).lower(): item for key, item in value.items()}
            return {key: folded[key.lower()] for key in fields if key.lower() in folded}
        given = {str(key): item for key, item in value.items()}
        for key, item in given.items():
            if section is Config and key in TYPE_KEYS:
                self.read(value_types.ANY_TEXT, item, key)
            elif key not in fields:
                # difflib is loaded only once a config is wrong.
                from nicbus.config.spelling import advise

                self.refuse(child(path, key), item, advise(key, section))
        return given

    def field(self, field: Field, value: object, path: str) -> object:
        if field.required and isinstance(field.form, Text):
            return self.required(field.form, value, path)
        return self.read(field.form, value, path)

    def required(self, form: Text, value: object, path: str) -> object:
        if value is ABSENT or value is None or (isinstance(value, str) and not value.strip()):
            self.refuse(path, value, f"give {form.expected}")
            return ""
        return self.read(form, value, path) or ""

    def read(self, form: Form, value: object, path: str) -> object:
        if value is ABSENT or value is None:
            return None
        match form:
            case Object(section):
                return self.section(section, value, path)
            case ListOf():
                return self.items(form, value, path)
            case Switches(limit):
                return self.switches(limit, value, path)
            case Variables():
                return self.variables(form, value, path)
            case Scalar():
                try:
                    return form.read(value)
                except Unfit as unfit:
                    self.refuse(path, value, str(unfit))
        return None

    def items(self, form: ListOf, value: object, path: str) -> tuple[object, ...]:
        item = form.item
        if isinstance(value, str) and isinstance(item, Text):
            value = [value] if value.strip() else []
        if not isinstance(value, list | tuple):
            self.refuse(path, value, "use a list")
            return ()
        if len(value) > form.limit:
            self.refuse(path, value, f"use at most {form.limit} items")
            return ()
        if isinstance(item, Text):
            return tuple(self.required(item, one, child(path, i)) for i, one in enumerate(value))
        return tuple(
            self.section(item.section, {} if one is None else one, child(path, i))
            for i, one in enumerate(value)
        )

    def switches(self, limit: int, value: object, path: str) -> dict[str, object]:
        if not self.is_object(value, path, limit, "true or false for each name"):
            return {}
        assert isinstance(value, Mapping)
        switches: dict[str, object] = {}
        for key, state in value.items():
            name, field = str(key).strip(), child(path, str(key))
            if not (0 < len(name) <= MAX_SWITCH_NAME and name.isascii() and name.isprintable()):
                self.refuse(field, state, f"use a name of 1 to {MAX_SWITCH_NAME} ASCII characters")
            elif name in switches:
                self.refuse(field, state, "the key is repeated, so keep only one")
            else:
                # Go reads null in a map as false.
                switches[name] = self.read(Flag(), state, field) or False
        return switches

    def variables(self, form: Variables, value: object, path: str) -> dict[object, object]:
        if not self.is_object(value, path, form.limit, "text for each name"):
            return {}
        assert isinstance(value, Mapping)
        found: dict[object, object] = {}
        for key, text in value.items():
            field = child(path, str(key))
            if name := self.required(form.name, key, field):
                found[name] = self.read(form.value, text, field) or ""
        return found
