"""A device's attributes, taints and capacities, and nicbus's labels and annotations."""

import ast
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any, Union, get_args, get_origin, get_type_hints

from docgen.markdown import code, codes, table
from docgen.notes import Note, Notes
from nicbus import DRIVER
from nicbus.bus.messages import Device
from nicbus.kube import selectors
from nicbus_netagent.discovery import attributes
from nicbus_netagent.discovery.pci import Function
from nicbus_netagent.discovery.table import LinkFacts
from nicbus_publisher import limits, offers

_TYPES = {str: "string", int: "int", bool: "bool"}
_TEXTS = ("192.0.2.1", "2001:db8::1")  # Fit for any text, an address included.
_KEY = re.compile(rf"(?:\w+\.)?{re.escape(DRIVER)}/[\w-]*\w")


class _Full:
    """Stands for an object of which every field is set, to a value of its declared type."""

    def __init__(self, shape: type) -> None:
        self._shape = shape

    def __getattr__(self, name: str) -> Any:
        if isinstance(member := getattr(self._shape, name, None), property):
            hint = get_type_hints(member.fget)["return"]
        else:
            hint = get_type_hints(self._shape)[name]
        return vars(self).setdefault(name, _sample(hint))


def _sample(hint: Any) -> Any:
    if get_origin(hint) in (Union, types.UnionType):
        return _sample(get_args(hint)[0])
    if args := get_args(hint):
        return _TEXTS if args[0] is str else (_sample(args[0]),)
    return {str: _TEXTS[0], int: 1, bool: True}.get(hint) or _Full(hint)


def _discovered() -> dict[str, Mapping[str, object]]:
    """What discovery makes of a device that has everything."""
    function, subfunction, whole = _sample(Function), _sample(LinkFacts), _sample(LinkFacts)
    whole.hardware.sf_number = None
    of_any = attributes.of_driver("mlx5_core", "1.0", 1) | attributes.of_rdma("mlx5_0")
    of_link = attributes.of_link(whole, function) | attributes.of_link(subfunction, function)
    return {
        "Of a link": {name: value for name, value in of_link.items() if name not in of_any},
        "Of a PCI function": attributes.of_function(function, numa_as_list=False),
        "Of any device": of_any,
    }


def _keys_in_the_code(notes: Notes) -> Iterator[tuple[str, str]]:
    for file, node in notes.nodes():
        if isinstance(node, ast.Constant | ast.JoinedStr):
            text = node.value if isinstance(node, ast.Constant) else ast.unparse(node)[2:-1]
            if isinstance(text, str) and _KEY.fullmatch(key := text.replace("{DRIVER}", DRIVER)):
                yield file, key


def _table(header: tuple[str, str, str], entries: list[Note]) -> str:
    return table(header, ((code(note.name), note.qualifier, note.text) for note in entries))


def _sections(notes: Notes) -> Iterator[str]:
    header, discovered = ("Attribute", "Type", "Value"), _discovered()
    yield notes.section("Attributes", 1)
    for title, values in discovered.items():
        entries = notes.each("attribute", values)
        rows = (
            (code(n.name), n.qualifier or _TYPES[type(values[n.name])], n.text) for n in entries
        )
        yield from (notes.section(title), table(header, rows))
    others = [f"{DRIVER}/{name}" for name in selectors.ATTRIBUTES]
    others = [name for name in others if not any(name in each for each in discovered.values())]
    yield notes.section("Of the network")
    yield _table(header, notes.each("attribute", others))
    yield notes.section("Of a cloud")
    yield _table(header, notes.entries("attribute", "nicbus/providers/"))
    yield from map(notes.section, ("Device names", "What is offered"))
    for title in ("Links that the node needs", "Links that the node uses", "The filter"):
        yield notes.section(title, 3)
    yield notes.section("Taints")
    yield _table(("Taint", "Effect", "Meaning"), notes.entries("taint"))
    yield notes.section("Capacities")
    capacities = notes.each("capacity", offers.capacities(Device("eth1", speed_mbps=1), 1))
    yield _table(("Capacity", "", "Meaning"), capacities)
    yield notes.section("Limits of a slice")
    yield (
        f"A string has at most {limits.MAX_TEXT_BYTES} bytes. A device has at most "
        f"{limits.MAX_ATTRIBUTES} attributes and capacities, and {limits.MAX_VALUES} values with "
        "each item of a list counted. A device with too many attributes loses them in this order: "
        f"{codes(name.removeprefix(f'{DRIVER}/') for name in limits.DROP_ORDER)}. A provider's "
        "attributes go next, and then the others, each in reverse order of name."
    )
    yield notes.section("Labels and annotations")
    for kind in ("label", "annotation", "name"):
        entries = sorted(notes.entries(kind), key=lambda note: (note.qualifier, note.name))
        yield _table(("Other name" if kind == "name" else kind.title(), "On", "Meaning"), entries)


def page(notes: Notes) -> list[str]:
    parts = list(_sections(notes))
    listed = set(re.findall(r"(?m)^\| `([^`]+)` \|", "\n".join(parts)))
    for file, key in _keys_in_the_code(notes):
        if not listed & {key, key.removeprefix(f"{DRIVER}/")}:
            notes.fault(f"{file}: describe {key} as an @attribute, @taint, @label or @annotation")
    return parts
