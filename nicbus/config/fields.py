"""Reads the model's annotations, and walks a config by them.

A field is `Annotated[type, SETTING]`, or else `Annotated[type, form, description]`, which
`Synonyms` and `RequiredUnless` may follow.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple, get_args, get_type_hints

import msgspec

from nicbus.config.forms import Form, ListOf, Object
from nicbus.config.setting import Section, Setting

# Kubernetes suggests these in every opaque config. They are accepted and mean nothing here.
TYPE_KEYS = ("apiVersion", "kind")


class Synonyms:
    """Words from iproute2, CNI configs and DraNet's pages that look nothing like the key."""

    def __init__(self, *words: str) -> None:
        self.words = words


class RequiredUnless(NamedTuple):
    """The field must be given, unless this other key of its object is."""

    key: str


class Field(NamedTuple):
    attribute: str
    form: Form
    description: str
    required: bool
    required_unless: str | None = None
    synonyms: tuple[str, ...] = ()
    setting: Setting[Any] | None = None


@cache
def fields_of(section: type[msgspec.Struct]) -> Mapping[str, Field]:
    """The section's fields, by their keys in JSON."""
    hints = get_type_hints(section, include_extras=True)
    return {
        info.encode_name: _read_field(info, *get_args(hints[info.name])[1:])
        for info in msgspec.structs.fields(section)
    }


def _read_field(info: msgspec.structs.FieldInfo, *annotations: Any) -> Field:
    if isinstance(setting := annotations[0], Setting):
        field = Field(info.name, setting.form, setting.description, info.required)
        return field._replace(synonyms=setting.synonyms, setting=setting)
    form, description, *options = annotations
    field = Field(info.name, form, description, info.required)
    for option in options:
        if isinstance(option, Synonyms):
            field = field._replace(synonyms=option.words)
        else:
            field = field._replace(required_unless=option.key)
    return field


def walk(section: type[msgspec.Struct], prefix: str = "") -> Iterator[tuple[str, Field]]:
    """Every field at any depth, with a path such as `interface.mtu` or `routes[].gateway`."""
    for key, field in fields_of(section).items():
        yield prefix + key, field
        match field.form:
            case Object(inner):
                yield from walk(inner, f"{prefix}{key}.")
            case ListOf(Object(inner)):
                yield from walk(inner, f"{prefix}{key}[].")


@cache
def settings_of(model: type[Section]) -> tuple[Setting[Any], ...]:
    """The settings that the model registers, in the order of its fields."""
    return tuple(field.setting for _, field in walk(model) if field.setting)


def stated(section: msgspec.Struct, prefix: str = "") -> Iterator[tuple[str, object]]:
    """The path and value of each field that is set. A list is one value, and a map is several."""
    for key, field in fields_of(type(section)).items():
        value, path = getattr(section, field.attribute), prefix + key
        if value is None:
            continue
        if isinstance(value, msgspec.Struct):
            parts = list(stated(value, f"{path}."))
        elif isinstance(value, dict):
            parts = [(f"{path}.{name}", item) for name, item in value.items()]
        else:
            parts = [] if value == () else [(path, value)]
        yield from parts
        if not parts and field.setting and field.setting.counts_when_empty:
            yield path, value
