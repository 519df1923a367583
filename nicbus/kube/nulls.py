"""Go writes an empty list or map as `null`, and reads `null` as a field that was left out."""

import functools

import msgspec
from msgspec import inspect

_shape_of = functools.cache(inspect.type_info)


def without_nulls(data: bytes | msgspec.Raw, kind: type) -> bytes:
    """Rewrite JSON so that `kind` can take it. Raw fields, such as a user's config, stay whole."""
    return msgspec.json.encode(_rewrite(msgspec.Raw(data), _shape_of(kind)))


def _is_null(value: msgspec.Raw) -> bool:
    return len(value) == 4 and bytes(value) == b"null"


def _rewrite(value: msgspec.Raw, shape: inspect.Type) -> object:
    match shape:
        case inspect.UnionType(types=(only, inspect.NoneType())) if not _is_null(value):
            return _rewrite(value, only)
        case inspect.CollectionType():
            items = msgspec.json.decode(value, type=list[msgspec.Raw] | None) or ()
            return [_rewrite(item, shape.item_type) for item in items]
        case inspect.DictType():
            return {key: _rewrite(item, shape.value_type) for key, item in _members(value).items()}
        case inspect.StructType():
            given = _members(value)
            return {
                field.encode_name: _rewrite(item, field.type)
                for field in shape.fields
                if (item := given.get(field.encode_name)) is not None
                and (
                    field.required or isinstance(field.type, inspect.RawType) or not _is_null(item)
                )
            }
    return value


def _members(value: msgspec.Raw) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(value, type=dict[str, msgspec.Raw] | None) or {}
