"""Turns one layer of config from JSON into the model, and finds all of its faults in one pass."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from nicbus.config import check, value_types
from nicbus.config.faults import ABSENT, ConfigError, Fault, child
from nicbus.config.fields import TYPE_KEYS, Field, fields_of, settings_of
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

#: @topic Accepted spellings
#: - A number or a boolean may be quoted, and any value may have spaces round it.
#: - A boolean may be `yes`, `no`, `on`, `off`, `1` or `0`. A choice may be in any letter case.
#: - A MAC may have capitals, and hyphens, dots or nothing between its bytes.
#: - A prefix length may be a netmask. A route's `scope` may be `link`, `universe` or `global`.
#: - One string may stand for a list of strings.
#: - `null` says nothing, and nor does empty text. In `ethtool`, `null` is `false`.
#:
#: Whatever would need a guess is refused: an address with no prefix length, a number where text
#: belongs, a repeated key, or an unknown key. Keys are case-sensitive.

MAX_BYTES = 1 << 20
MAX_KEYS = 64
MAX_SWITCH_NAME = 32  # The kernel's ETH_GSTRING_LEN.

S = TypeVar("S", bound=msgspec.Struct)


class Keyed(dict[str, object]):
    """A decoded object that remembers which keys its source repeated."""

    __slots__ = ("repeated",)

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
    """As much of a layer as can be read, and its faults. Unreadable required text is left empty.

    `earlier` has the layers that this one will be laid over.
    """
    reader = _Reader(lenient=ignore_unknown)
    layer = reader.read_section(Config, {} if value is None else value, "")
    if ignore_unknown:
        for setting in settings_of(Config):
            layer = setting.from_provider(layer)
    rule_faults = list(check.conflicts(layer))
    if not ignore_unknown:
        merged = merge(*earlier, layer)
        for setting in settings_of(Config):
            rule_faults += setting.layer_faults(layer, merged)
    # A field that could not be read has its fault already.
    unread = {fault.field for fault in reader.faults}
    rule_faults = [fault for fault in rule_faults if unread.isdisjoint(_lineage(fault.field))]
    return layer, reader.faults + rule_faults


def _lineage(field: str) -> list[str]:
    """The path, and the path of each object or list that it is in."""
    return [field[: step.start()] for step in re.finditer(r"[.\[]|$", field)]


def _is_required(field: Field, given: Mapping[str, object]) -> bool:
    if field.required_unless:
        return given.get(field.required_unless) is None
    return field.required


class _Reader:
    """Reads values by their forms, and collects faults in place of raising them."""

    def __init__(self, *, lenient: bool) -> None:
        self.lenient = lenient
        self.faults: list[Fault] = []

    def refuse(self, field: str, value: object, remedy: str) -> None:
        self.faults.append(Fault(field, value, remedy))

    def read_section(self, section: type[S], value: object, path: str) -> S:
        fields = fields_of(section)
        values: dict[str, Any] = {
            field.attribute: "" for field in fields.values() if field.required
        }
        if not self.expect_object(
            value, path, MAX_KEYS, f"keys such as {either(list(fields)[:3])}"
        ):
            return section(**values)
        assert isinstance(value, Mapping)
        given = self.read_keys(section, value, path)
        for key, field in fields.items():
            item, item_path = given.get(key, ABSENT), child(path, key)
            if isinstance(field.form, Text) and _is_required(field, given):
                read = self.read_required(field.form, item, item_path)
            else:
                read = self.read(field.form, item, item_path)
            if read is not None:
                values[field.attribute] = read
        return section(**values)

    def expect_object(self, value: object, path: str, limit: int, holding: str) -> bool:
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

    def read_keys(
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

    def read_required(self, form: Text, value: object, path: str) -> object:
        if value is ABSENT or value is None or (isinstance(value, str) and not value.strip()):
            self.refuse(path, value, f"give {form.expected}")
            return ""
        return self.read(form, value, path) or ""

    def read(self, form: Form, value: object, path: str) -> object:
        if value is ABSENT or value is None:
            return None
        match form:
            case Object(section):
                return self.read_section(section, value, path)
            case ListOf():
                return self.read_list(form, value, path)
            case Switches(limit):
                return self.read_switches(limit, value, path)
            case Variables():
                return self.read_variables(form, value, path)
            case Scalar():
                try:
                    return form.read(value)
                except Unfit as unfit:
                    self.refuse(path, value, str(unfit))
        return None

    def read_list(self, form: ListOf, value: object, path: str) -> tuple[object, ...]:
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
            return tuple(
                self.read_required(item, entry, child(path, i)) for i, entry in enumerate(value)
            )
        return tuple(
            self.read_section(item.section, {} if entry is None else entry, child(path, i))
            for i, entry in enumerate(value)
        )

    def read_switches(self, limit: int, value: object, path: str) -> dict[str, object]:
        if not self.expect_object(value, path, limit, "true or false for each name"):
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

    def read_variables(self, form: Variables, value: object, path: str) -> dict[object, object]:
        if not self.expect_object(value, path, form.limit, "text for each name"):
            return {}
        assert isinstance(value, Mapping)
        variables: dict[object, object] = {}
        for key, text in value.items():
            field = child(path, str(key))
            if name := self.read_required(form.name, key, field):
                variables[name] = self.read(form.value, text, field) or ""
        return variables
