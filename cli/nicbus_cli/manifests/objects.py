"""Finds the classes, claims, pods and bare configs among a file's documents."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from nicbus import DRIVER
from nicbus.config.faults import show
from nicbus.config.fields import TYPE_KEYS, fields_of
from nicbus.config.model import Config
from nicbus_cli.manifests.loader import Map, Seq

CLAIM_KINDS = ("ResourceClaim", "ResourceClaimTemplate")

Level = Literal["error", "warning"]


class Finding(NamedTuple):
    file: str
    line: int
    level: Level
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

    def finding(self, line: int, level: Level, message: str) -> Finding:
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


class Request(NamedTuple):
    """A claim's request or subrequest."""

    name: str  # A subrequest's is `request/subrequest`.
    body: object  # The object that has its class, selectors and count.

    @property
    def class_name(self) -> str:
        return text_at(self.body, "deviceClassName")

    @property
    def least_devices(self) -> int:
        count = at(self.body, "count")
        return count if isinstance(count, int) and count > 0 else 1


def at(value: object, *keys: str) -> object:
    """The value under these nested keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, Map) else None
    return value


def text_at(value: object, *keys: str) -> str:
    text = at(value, *keys)
    return text if isinstance(text, str) else ""


def maps_at(value: object, *keys: str) -> list[Map]:
    items = at(value, *keys)
    return [item for item in items if isinstance(item, Map)] if isinstance(items, Seq) else []


def maps_in(value: object) -> Iterator[Map]:
    """Every object at any depth, outermost first."""
    pending = [value]
    while pending:
        match pending.pop():
            case Map() as mapping:
                yield mapping
                pending += reversed(mapping.values())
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
    """Whether the document is a config on its own, and no Kubernetes object."""
    if not isinstance(body, Map):
        return True
    if "metadata" in body or "spec" in body or any(map(is_opaque, maps_in(body))):
        return False
    is_our_kind = kind == "NetworkConfig" or text_at(body, "apiVersion").startswith(f"{DRIVER}/")
    return is_our_kind or not kind or not (body.keys() - TYPE_KEYS).isdisjoint(fields_of(Config))


def is_config(body: object) -> bool:
    """Whether at least half of the document's keys are a config's."""
    keys = body.keys() - TYPE_KEYS if isinstance(body, Map) else set()
    return 2 * len(keys & fields_of(Config).keys()) >= len(keys) > 0


def is_opaque(value: Map) -> bool:
    """Whether the object looks like the `opaque` of one of nicbus's configs."""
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
        opaque, requests = entry.get("opaque"), entry.get("requests")
        if isinstance(opaque, Map) and opaque.get("driver") == DRIVER:
            yield Opaque(
                document,
                opaque.lines.get("parameters", opaque.line),
                opaque.get("parameters"),
                tuple(map(str, requests)) if isinstance(requests, Seq) else (),
                entry.lines.get("requests", entry.line),
            )


def requests_of(claim: Document) -> list[Request]:
    """Subrequests take the place of their request. Of two with one name, the later counts."""
    bodies: dict[str, object] = {}
    for request in maps_at(claim_spec(claim), "devices", "requests"):
        name = text_at(request, "name")
        subrequests = maps_at(request, "firstAvailable")
        for subrequest in subrequests:
            bodies[f"{name}/{text_at(subrequest, 'name')}"] = subrequest
        if not subrequests:
            bodies[name] = request.get("exactly", request)  # v1beta1 has no `exactly`.
    return [Request(name, body) for name, body in bodies.items()]
