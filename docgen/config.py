"""The config's fields, from the model that also gives the parser and the JSON Schema."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from docgen.markdown import code, codes, sentence, table
from docgen.notes import Notes
from nicbus.config import forms
from nicbus.config.check import finish
from nicbus.config.faults import ConfigError
from nicbus.config.fields import TYPE_KEYS, Field, fields_of
from nicbus.config.model import Config
from nicbus.config.parse import parse
from nicbus.config.sections.ethtool import ALIASES

_LIMITS = {forms.MAX_I32: "2³¹ - 1", forms.MAX_U32: "2³² - 1", 10**13: "10¹³"}
_TOPICS = (
    *("Several configs", "Several devices", "What a pod inherits", "Accepted spellings"),
    "The metadata file",
)


def _takes(form: forms.Form) -> str:
    match form:
        case forms.FlagOrLevel():
            return "`true`, `false`, `0`, `1` or `2`"
        case forms.Flag():
            return "`true` or `false`"
        case forms.Choice():
            return codes(form.choices)
        case forms.Whole():
            but = f", but not {forms.either(form.but)}" if form.but else ""
            return f"{form.low} to {_LIMITS.get(form.high, form.high)} {form.unit}".strip() + but
        case forms.ListOf(forms.Object(), limit):
            return f"a list of up to {limit} objects"
        case forms.ListOf(item, limit):
            return f"a list of up to {limit} items, each {_takes(item)}"
        case forms.Switches(limit):
            return f"a map of up to {limit} names to `true` or `false`"
        case forms.Variables(name, value, limit):
            return (
                f"a map of up to {limit} keys. A key is {_takes(name)}. A value is {_takes(value)}"
            )
        case forms.Object():
            return "an object"
    expected: str = form.expected  # type: ignore[attr-defined]
    expected = re.sub(r"'(.)'", r"`\1`", expected)
    what, is_shown, example = expected.partition(", as in ")
    return f"{what}, as in {' or '.join(map(code, example.split(' or ')))}" if is_shown else what


def _defaults(path: str, section: type[msgspec.Struct]) -> dict[str, object]:
    """What nicbus fills into an object that is given empty, whatever name it requires."""
    filled = []
    for name in ("red", "blue"):
        given: Any = {key: name for key, field in fields_of(section).items() if field.required}
        for key in reversed(path.split(".")):
            given = {key: given}
        with contextlib.suppress(ConfigError):
            finished = msgspec.to_builtins(finish(parse(given)))
            for key in path.split("."):
                finished = finished.get(key, {})
            filled.append(finished)
    return (
        {key: value for key, value in filled[0].items() if filled[1][key] == value}
        if filled
        else {}
    )


def _meaning(notes: Notes, path: str, field: Field, between: str) -> str:
    if not field.description:
        notes.fault(f"the config's {path} has no description")
    more = notes.optional("field", path).text
    return between.join(filter(None, (sentence(field.description), more)))


def _inner(path: str, form: forms.Form) -> tuple[str, type[msgspec.Struct]] | None:
    match form:
        case forms.Object(section):
            return f"{path}.", section
        case forms.ListOf(forms.Object(section)):
            return f"{path}[].", section
    return None


def _section(notes: Notes, path: str, field: Field, level: int) -> Iterator[str]:
    yield f"{'#' * level} {path}"
    yield _meaning(notes, path, field, " ")
    if not isinstance(field.form, forms.Object):
        yield f"It takes {_takes(field.form)}."
    if not (inner := _inner(path, field.form)):
        return
    prefix, section = inner
    defaults, rows, nested = _defaults(path, section), [], list[str]()
    for key, child in fields_of(section).items():
        if _inner(key, child.form):
            nested += _section(notes, prefix + key, child, level + 1)
            continue
        takes = _takes(child.form)
        if child.required or child.required_unless:
            unless = f" without `{child.required_unless}`" if child.required_unless else ""
            takes += f". Required{unless}"
        elif key in defaults:
            takes += f". Default: `{defaults[key]}`"
        meaning = _meaning(notes, prefix + key, child, " ")
        rows.append((code(prefix + key), takes[0].upper() + takes[1:], meaning))
    yield from (table(("Field", "Takes", "Meaning"), rows), *nested)


def _aliases() -> str:
    patterns = dict.fromkeys(ALIASES.values())
    rows = ((codes(a for a in ALIASES if ALIASES[a] == name), code(name)) for name in patterns)
    return table(("Alias", "The kernel's features"), rows)


def page(notes: Notes) -> Iterator[str]:
    yield notes.section("Config", 1)
    yield f"{' and '.join(map(code, TYPE_KEYS))} are accepted beside the keys below, and ignored."
    for key, field in fields_of(Config).items():
        yield from _section(notes, key, field, 2)
        if key == "ethtool":
            yield _aliases()
    yield from map(notes.section, _TOPICS)
