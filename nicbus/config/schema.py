"""The JSON Schema of one config, made from the model's annotations."""

import msgspec

from nicbus.config.fields import TYPE_KEYS, fields_of
from nicbus.config.forms import (
    Flag,
    Form,
    ListOf,
    Object,
    Scalar,
    Schema,
    Switches,
    Text,
    Variables,
)
from nicbus.config.model import Config


def schema() -> Schema:
    """It accepts all that the parser does. Rules between fields are beyond it."""
    root = _section(Config)
    for key in TYPE_KEYS:
        root["properties"][key] = {"description": "Ignored", "type": ["string", "null"]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "dra.net config",
        "description": "The opaque.parameters of a claim's or DeviceClass's config for dra.net",
        **root,
        "$defs": {"flag": _or_null(Flag().schema())},
    }


def _section(section: type[msgspec.Struct]) -> Schema:
    fields = fields_of(section)
    properties = {
        key: {"description": field.description, **_form(field.form, required=field.required)}
        for key, field in fields.items()
    }
    schema = {"type": "object", "additionalProperties": False, "properties": properties}
    if required := [key for key, field in fields.items() if field.required]:
        return {**schema, "required": required}
    return schema


def _form(form: Form, *, required: bool) -> Schema:
    match form:
        case Flag():
            return {"$ref": "#/$defs/flag"}
        case Scalar() if required:
            return {**form.schema(), "minLength": 1}
        case Scalar():
            return _or_null(form.schema())
        case Object(section):
            return _or_null(_section(section))
        case ListOf(Text() as item, limit):
            items = _form(item, required=True)
            return {**item.schema(), "type": ["array", "string", "null"], **_list(items, limit)}
        case ListOf(item, limit):
            return {"type": ["array", "null"], **_list(_form(item, required=True), limit)}
        case Switches(limit=limit) | Variables(limit=limit):
            values = _form(form.value if isinstance(form, Variables) else Flag(), required=False)
            return _or_null(
                {"type": "object", "maxProperties": limit, "additionalProperties": values}
            )


def _list(items: Schema, limit: int) -> Schema:
    return {"maxItems": limit, "items": items}


def _or_null(schema: Schema) -> Schema:
    if "anyOf" in schema:
        return {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    types = schema["type"]
    return {**schema, "type": [*([types] if isinstance(types, str) else types), "null"]}
