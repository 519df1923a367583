"""Fits one device's attributes to the API's limits. One value past them voids a whole slice."""

import functools
import re
from collections.abc import Mapping

from nicbus import DRIVER
from nicbus.base.attributes import Attribute, Version
from nicbus.kube.names import is_dns_subdomain
from nicbus.kube.resource_slice import Value

#: @topic Limits of a slice
#: Slices are named `NODE-dra.net-N`, hold at most 64 devices, and are owned by the Node. One value
#: past the API's limits would void a whole slice, so each device is fitted first. A list with
#: commas loses whole items from its end, and other text is cut. `nicbus devices` shows each such
#: change. Lists need the gate `DRAListTypeAttributes`, in `--feature-gates` and in the cluster.
MAX_ATTRIBUTES = 32  # Capacities count too.
MAX_VALUES = 48  # Each item of a list counts.
MAX_TEXT_BYTES = 64

NUMA_NODE = "resource.kubernetes.io/numaNode"
# The order in which a device with too many attributes loses them. First go those that DraNet lacks,
# which no old manifest can need, and then those that describe a device rather than select it.
DROP_ORDER = tuple(
    name if "/" in name else f"{DRIVER}/{name}"
    for name in (
        "altNames",
        "azure.dra.net/ipv4Subnet",
        *(f"oke.dra.net/{name}" for name in ("shape", "rdmaChildIpv4Cidr")),
        *(f"oke.dra.net/{name}" for name in ("rdmaFabricPlanes", "rdmaFabricIpv6")),
        "defaultRoute",
        "firmware",
        "pfPciAddress",
        "pciId",
        "driver",
        "switchMtu",
        "sfNumber",
        "speed",
        "switchPort",
        "switch",
        "resource.kubernetes.io/pciBusID",
        "tcxProgramNames",
        "tcFilterNames",
        "alias",
        "pciSubsystem",
        "vfIndex",
        "encapsulation",
    )
)

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,31}")
_FREE_TEXT = {f"{DRIVER}/{name}" for name in ("alias", "pciVendor", "pciDevice", "firmware")}


def full_name(name: str) -> str:
    return name if "/" in name else f"{DRIVER}/{name}"


@functools.lru_cache(maxsize=256)
def _is_valid_name(name: str) -> bool:
    domain, _, identifier = name.partition("/")
    return (
        len(domain) <= 63 and is_dns_subdomain(domain) and bool(_IDENTIFIER.fullmatch(identifier))
    )


def _cut(name: str, text: str) -> str:
    """At a character's end and, in a list with commas, at an item's: half an address misleads."""
    raw = text.encode()
    if name not in _FREE_TEXT and (comma := raw.rfind(b",", 0, MAX_TEXT_BYTES + 1)) > 0:
        return raw[:comma].decode()
    return raw[:MAX_TEXT_BYTES].decode(errors="ignore")


def _is_int64(number: int) -> bool:
    return -(2**63) <= number < 2**63


def _convert(name: str, given: Attribute, lists: bool) -> tuple[Value | None, str]:
    """The value, or None to drop it, and what was done to it."""
    if isinstance(given, bool):
        return Value(flag=given), ""
    if isinstance(given, Version):
        return Value(version=given.version), ""  # Providers have checked it.
    if isinstance(given, str):
        if (size := len(given.encode())) <= MAX_TEXT_BYTES:
            return Value(text=given), ""
        cut = _cut(name, given)
        return Value(text=cut), f"was cut from {size} to {len(cut.encode())} bytes"
    if not all(map(_is_int64, given if isinstance(given, list) else [given])):
        return None, "was dropped: it does not fit in 64 bits"
    if isinstance(given, int):
        return Value(number=given), ""
    if not given:
        return None, "was dropped: it is an empty list"
    if lists:
        return Value(numbers=tuple(given)), ""
    why = "lists need the gate DRAListTypeAttributes in nicbus and in the cluster"
    if name == NUMA_NODE:  # Its first item is the device's own node.
        return Value(number=given[0]), f"was cut to its first item: {why}"
    return None, f"was dropped: {why}"


def fit(
    attributes: Mapping[str, Attribute], own: Mapping[str, object], *, capacities: int, lists: bool
) -> tuple[dict[str, Value], list[str]]:
    """The values to publish, and a note for each one changed. Names not in `own` are providers'."""
    values: dict[str, Value] = {}
    notes = []
    for name, given in attributes.items():
        if not _is_valid_name(name):
            notes.append(f"{name!r:.100} was dropped: it is not a valid attribute name")
            continue
        value, note = _convert(name, given, lists)
        if value is not None:
            values[name] = value
        if note:
            notes.append(f"{name} {note}")
    if (surplus := len(values) + capacities - MAX_ATTRIBUTES) > 0:
        rest = sorted(values.keys() - DROP_ORDER, key=lambda n: (n not in own, n), reverse=True)
        for name in [*(name for name in DROP_ORDER if name in values), *rest][:surplus]:
            del values[name]
            notes.append(f"{name} was dropped: a device has room for {MAX_ATTRIBUTES} attributes")
    if lists:
        notes += _cut_lists(values)
    return values, notes


def _cut_lists(values: dict[str, Value]) -> list[str]:
    notes, spare = [], MAX_VALUES - len(values)
    for name in sorted(values, key=lambda name: (name != NUMA_NODE, name)):
        if numbers := values[name].numbers:
            kept = numbers[: 1 + spare]
            spare -= len(kept) - 1
            if kept != numbers:
                values[name] = Value(numbers=kept)
                notes.append(f"{name} was cut from {len(numbers)} to {len(kept)} items")
    return notes
