"""A pod's networks annotation, in its short and its JSON form."""

import re
from typing import NamedTuple

from nicbus.config.faults import show
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus_cli.manifests.multus.source import Settings, Source
from nicbus_cli.manifests.reading import Map, Seq

NETWORKS = "k8s.v1.cni.cncf.io/networks"


class Attachment(NamedTuple):
    name: str
    namespace: str
    interface: str  # As asked for, or else as Multus numbers it.
    is_named: bool  # The annotation gives the interface's name.
    given: Settings
    raw: Map


def read(source: Source, value: object, line: int) -> list[Attachment] | None:
    """None if it can't be read."""
    text = value.strip() if isinstance(value, str) else None
    if text is None:
        items = value if value is not None else Seq([])
    elif re.search(r'[\[{"]', text):
        if (items := source.decode(text, line, NETWORKS)) is None:
            return None
    else:
        items = Seq([(_short(one.strip(), line), line) for one in text.split(",") if one.strip()])
    if not isinstance(items, Seq) or not all(isinstance(item, Map) for item in items):
        source.lost(line, f"{NETWORKS} is {show(value)}: use names, or a JSON list of objects")
        return None
    found = []
    for number, item in enumerate((one for one in items if isinstance(one, Map)), start=1):
        given = source.settings(item)
        name, namespace = given.text("name"), given.text("namespace")
        if not is_dns_subdomain(name) or not is_dns_label(namespace or "default"):
            given.lost("name", "use a network's name, as in storage or team/storage@net1")
            return None
        asked = given.text("interface") or given.text("interfaceRequest")
        found.append(Attachment(name, namespace, asked or f"net{number}", bool(asked), given, item))
    return found


def _short(text: str, line: int) -> Map:
    path, _, interface = text.partition("@")
    namespace, _, name = path.rpartition("/")
    parts = {"name": name, "namespace": namespace, "interface": interface}
    return Map(line, [(key, part.strip(), line) for key, part in parts.items() if part.strip()])
