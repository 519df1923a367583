"""Finds the classes, claims, pods and bare configs among a file's documents."""

import difflib
from collections.abc import Iterator
from typing import Literal, NamedTuple

from nicbus.config.faults import show
from nicbus.config.fields import TYPE_KEYS, fields_of
from nicbus.config.model import Config
from nicbus_cli.manifests.reading import Map, Seq

DRIVER = "dra.net"
CLAIM_KINDS = ("ResourceClaim", "ResourceClaimTemplate")


class Finding(NamedTuple):
    file: str
    line: int
    level: Literal["error", "warning"]
    subject: str
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return ": ".join(filter(None, [place, self.level, self.subject, self.message]))


class Document(NamedTuple):
    """One Kubernetes object or, with no kind, a bare config."""

    file: str
    line: int
    kind: str
    body: object

    @property
    def name(self) -> str:
        return text_at(self.body, "metadata", "name")

    @property
    def namespace(self) -> str:
        return text_at(self.body, "metadata", "namespace")

    def finding(self, line: int, level: Literal["error", "warning"], message: str) -> Finding:
        subject = f"{self.kind} {self.name}".strip()
        subject = subject if subject.isprintable() else show(subject)
        return Finding(self.file, line, level, subject, message)


class Opaque(NamedTuple):
    """A dra.net config, and where it stands."""

    document: Document
    line: int
    parameters: object
    requests: tuple[str, ...] = ()
    requests_line: int = 0


def at(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, Map) else None
    return value


def text_at(value: object, *keys: str) -> str:
    found = at(value, *keys)
    return found if isinstance(found, str) else ""


def maps_at(value: object, *keys: str) -> list[Map]:
    found = at(value, *keys)
    return [item for item in found if isinstance(item, Map)] if isinstance(found, Seq) else []


def maps_in(value: object) -> Iterator[Map]:
    """Every object at any depth, outermost first."""
    pending = [value]
    while pending:
        match pending.pop():
            case Map() as found:
                yield found
                pending += reversed(found.values())
            case Seq() as items:
                pending += reversed(items)


def unpack(file: str, line: int, body: object, kind: str = "") -> Iterator[Document]:
    """The document itself, or the items of a List."""
    kind = text_at(body, "kind").strip() or kind
    items = at(body, "items") if kind.endswith("List") else body
    if isinstance(items, Seq):
        for item, item_line in zip(items, items.lines, strict=True):
            # The API server leaves out the kind of a typed list's items.
            yield from unpack(file, item_line, item, kind.removesuffix("List"))
    elif items is not None:
        yield Document(file, line, "" if _is_bare(body, kind) else kind or "object", body)


def _is_bare(body: object, kind: str) -> bool:
    if not isinstance(body, Map):
        return True
    if "metadata" in body or "spec" in body or any(map(_is_opaque, maps_in(body))):
        return False
    ours = kind == "NetworkConfig" or text_at(body, "apiVersion").startswith(f"{DRIVER}/")
    return ours or not kind or not (body.keys() - TYPE_KEYS).isdisjoint(fields_of(Config))


def is_config(body: object) -> bool:
    """Whether most of its keys are a config's."""
    keys = body.keys() - TYPE_KEYS if isinstance(body, Map) else set()
    return 2 * len(keys & fields_of(Config).keys()) >= len(keys) > 0


def _is_opaque(value: Map) -> bool:
    return text_at(value, "driver").strip().lower() == DRIVER and "parameters" in value


def config_entries(document: Document) -> list[Map]:
    """The entries of a class's or claim's `config` list, for any driver."""
    if document.kind == "DeviceClass":
        return maps_at(document.body, "spec", "config")
    return maps_at(claim_spec(document), "devices", "config")


def claim_spec(document: Document) -> object:
    if document.kind == "ResourceClaimTemplate":
        return at(document.body, "spec", "spec")
    return at(document.body, "spec") if document.kind == "ResourceClaim" else None


def configs_of(document: Document) -> Iterator[Opaque]:
    for entry in config_entries(document):
        opaque, named = entry.get("opaque"), entry.get("requests")
        if isinstance(opaque, Map) and opaque.get("driver") == DRIVER:
            yield Opaque(
                document,
                opaque.lines.get("parameters", opaque.line),
                opaque.get("parameters"),
                tuple(map(str, named)) if isinstance(named, Seq) else (),
                entry.lines.get("requests", entry.line),
            )


def strays_of(document: Document) -> Iterator[Opaque]:
    """Configs outside the places that Kubernetes reads: misplaced, or in a wrapper's object."""
    placed = {id(entry.get("opaque")) for entry in config_entries(document)}
    status = at(document.body, "status")
    placed |= {id(copy) for copy in maps_in(status)}
    for found in maps_in(document.body):
        if _is_opaque(found) and id(found) not in placed:
            yield Opaque(document, found.lines["parameters"], found["parameters"])


def envelope_faults(document: Document) -> Iterator[Finding]:
    """Mistakes round a config that would keep it from reaching the driver."""
    for entry in config_entries(document):
        if not isinstance(opaque := entry.get("opaque"), Map):
            continue
        driver = text_at(opaque, "driver")
        if driver == DRIVER:
            yield from _envelope_keys(document, entry, ("requests", "opaque"))
            yield from _envelope_keys(document, opaque, ("driver", "parameters"))
            if opaque.get("parameters") is None:
                message = "opaque.parameters is missing: give the config there"
                yield document.finding(opaque.line, "error", message)
            if not isinstance(named := entry.get("requests"), Seq | None):
                message = f"requests is {show(named)}: use a list"
                yield document.finding(entry.lines["requests"], "error", message)
        elif not driver:
            yield document.finding(opaque.line, "error", "opaque.driver is missing: name a driver")
        elif difflib.get_close_matches(driver.strip().lower(), [DRIVER], cutoff=0.8):
            message = f"opaque.driver is {show(driver)}, so nicbus skips it: did you mean {DRIVER}?"
            yield document.finding(opaque.lines["driver"], "warning", message)


def _envelope_keys(document: Document, value: Map, known: tuple[str, str]) -> Iterator[Finding]:
    for key in value:
        if key not in known:
            message = f"{show(key)} is unknown here: use {' or '.join(known)}, or check its indent"
            yield document.finding(value.lines[key], "error", message)
    for key in value.repeated:
        message = f"{show(key)} is repeated: keep only one, or start a new entry with '-'"
        yield document.finding(value.lines[key], "error", message)


def asks_of(claim: Document) -> dict[str, object]:
    """Each request, or `request/subrequest`, with the object that has its class and selectors."""
    asks: dict[str, object] = {}
    for request in maps_at(claim_spec(claim), "devices", "requests"):
        name = text_at(request, "name")
        subrequests = maps_at(request, "firstAvailable")
        asks |= {f"{name}/{text_at(sub, 'name')}": sub for sub in subrequests}
        if not subrequests:
            asks[name] = request.get("exactly", request)  # v1beta1 has no `exactly`.
    return asks


def counts_of(claim: Document) -> dict[str, int]:
    """The least number of devices that each request or subrequest is allocated."""
    counts = {request: at(ask, "count") for request, ask in asks_of(claim).items()}
    return {key: n if isinstance(n, int) and n > 0 else 1 for key, n in counts.items()}


def requests_of(claim: Document) -> dict[str, str]:
    """Each request, or `request/subrequest`, with its DeviceClass."""
    return {request: text_at(ask, "deviceClassName") for request, ask in asks_of(claim).items()}
