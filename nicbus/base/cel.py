"""CEL over a device's attributes, for --filter, --share and an IPAM range's `when`.

`attributes` maps each full name to an object with StringValue, IntValue, BoolValue, VersionValue
and IntValues. A field of another type than the attribute's reads as its zero value.

The CEL runtime costs 15 MiB, so it is imported only when an expression needs it.
"""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from nicbus.base.attributes import Attribute, Version

Attributes = Mapping[str, Attribute]

#: @topic The filter
#: `--filter` is a CEL expression that must be true for a device to be published. It has DraNet's
#: shape, which is not that of a claim's selectors:
#:
#: ```
#: attributes["dra.net/rdma"].BoolValue && attributes["dra.net/mtu"].IntValue >= 4000
#: "dra.net/pfName" in attributes && attributes["dra.net/pfName"].StringValue == "ens1f0"
#: ```
#:
#: Each value has `StringValue`, `IntValue`, `BoolValue`, `VersionValue` and `IntValues`. A field of
#: another type than the attribute's reads as `""`, `0` or `false`. The filter sees a provider's
#: attributes, and sees values before they are cut.
#:
#: An expression that does not compile stops the publisher at start. An evaluation error, such as an
#: absent attribute, withholds the device, where DraNet publishes it. So guard with `in` any
#: attribute that can be absent. On a device with no link, the attributes that every link has read
#: as zero values.
# The default of --filter.
DEFAULT_FILTER = (
    '!("dra.net/type" in attributes) || attributes["dra.net/type"].StringValue != "veth"'
)

_PACKAGE, _MESSAGE = "v1", "DeviceAttribute"
_MISSING_KEY = re.compile(r'Key not found in map : "?([^"]*)')


class Outcome(NamedTuple):
    """True, false or an error. In a condition, an error counts as false."""

    matched: bool
    error: str = ""
    missing: str = ""  # The attribute whose absence is the error, if that is the error.

    def __bool__(self) -> bool:
        return self.matched


# Call it with a device's attributes. It never raises.
Predicate = Callable[[Attributes], Outcome]


def compile(expression: str) -> Predicate:  # noqa: A001
    """Raises ValueError for an expression that is malformed, ill-typed or not a condition."""
    if expression == DEFAULT_FILTER:
        # Most nodes run with this filter alone, and so are spared the runtime.
        return lambda attributes: Outcome(attributes.get("dra.net/type") != "veth")
    return functools.partial(_evaluate, program(expression, _runtime().for_device))


@functools.lru_cache(maxsize=256)
def compile_for_node(expression: str) -> Callable[[Attributes, str, Mapping[str, str]], Outcome]:
    """As `compile`, with `node.name` and `node.labels`, which are the last two arguments."""
    compiled = program(expression, _runtime().with_node)

    def evaluate(attributes: Attributes, name: str, labels: Mapping[str, str]) -> Outcome:
        return _evaluate(compiled, attributes, {"node.name": name, "node.labels": dict(labels)})

    return evaluate


def program(expression: str, environment: Any) -> Any:
    """Compile a condition. Raises ValueError."""
    from cel_expr_python import cel

    try:
        compiled = environment.compile(expression)
    except (RuntimeError, TypeError) as error:
        lines = re.findall(r"<input>:(\d+):(\d+): (.*)", str(error))
        faults = [f"line {line}, column {column}: {fault}" for line, column, fault in lines]
        raise ValueError("; ".join(faults) or str(error)) from None
    if compiled.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise ValueError(f"it gives {compiled.return_type().name().lower()}, not true or false")
    return compiled


class _Runtime(NamedTuple):
    for_device: Any  # The environment with `attributes`.
    with_node: Any  # The environment with `node` too.
    attribute_message: Any  # A protobuf class, by which CEL checks the names of fields.


@functools.cache
def _runtime() -> _Runtime:
    from cel_expr_python import cel
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="attribute.proto", package=_PACKAGE)
    fields = file.message_type.add(name=_MESSAGE).field
    for number, (name, kind, label) in enumerate(
        (
            ("StringValue", field.TYPE_STRING, field.LABEL_OPTIONAL),
            ("IntValue", field.TYPE_INT64, field.LABEL_OPTIONAL),
            ("BoolValue", field.TYPE_BOOL, field.LABEL_OPTIONAL),
            ("VersionValue", field.TYPE_STRING, field.LABEL_OPTIONAL),
            ("IntValues", field.TYPE_INT64, field.LABEL_REPEATED),
        ),
        start=1,
    ):
        fields.add(name=name, number=number, type=kind, label=label)
    pool, full_name = descriptor_pool.DescriptorPool(), f"{_PACKAGE}.{_MESSAGE}"
    pool.Add(file)
    variables = {"attributes": cel.Type.Map(cel.Type.STRING, cel.Type(full_name))}
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName(full_name))
    node = {"node.name": cel.Type.STRING, "node.labels": cel.Type.Map(*[cel.Type.STRING] * 2)}
    with_node = cel.NewEnv(pool, variables=variables | node)
    return _Runtime(cel.NewEnv(pool, variables=variables), with_node, message)


def _fields(value: Attribute) -> dict[str, object]:
    if isinstance(value, Version):
        return {"VersionValue": value.version}
    names = {str: "StringValue", bool: "BoolValue", int: "IntValue", list: "IntValues"}
    return {names[type(value)]: value}


def _evaluate(program: Any, attributes: Attributes, node: dict[str, Any] | None = None) -> Outcome:
    message = _runtime().attribute_message
    try:
        data = {name: message(**_fields(value)) for name, value in attributes.items()}
    except (ValueError, TypeError, KeyError) as error:
        return Outcome(False, str(error))
    return outcome(program, {"attributes": data, **(node or {})})


def outcome(program: Any, data: dict[str, Any]) -> Outcome:
    try:
        result = program.eval(data=data)
        kind, value = result.type().name(), result.value()
    except (RuntimeError, ValueError, TypeError, KeyError) as error:
        return Outcome(False, str(error))
    if isinstance(value, bool):
        return Outcome(value)
    if kind != "ERROR":
        return Outcome(False, f"it gave {kind.lower()}, not true or false")
    if missing := _MISSING_KEY.search(str(value)):
        what = "attribute, and its node no label," if "node.name" in data else "attribute"
        return Outcome(False, f"the device has no {what} {missing[1]}", missing[1])
    return Outcome(False, re.sub(r"^[A-Z_]+: ", "", str(value)))
