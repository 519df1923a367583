"""Reads the model's annotations: each section's keys, with their forms and descriptions."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple, get_args, get_type_hints

import msgspec

from nicbus.config.forms import Form

# Kubernetes suggests these in every opaque config. They are accepted and mean nothing here.
TYPE_KEYS = ("apiVersion", "kind")


class Field(NamedTuple):
    attribute: str
    form: Form
    description: str
    required: bool


@cache
def fields_of(section: type[msgspec.Struct]) -> Mapping[str, Field]:
    hints = get_type_hints(section, include_extras=True)
    found = {}
    for field in msgspec.structs.fields(section):
        _, form, description = get_args(hints[field.name])
        found[field.encode_name] = Field(field.name, form, description, field.required)
    return found
