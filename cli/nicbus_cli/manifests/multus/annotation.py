"""A pod's networks annotation, in its short and its JSON form."""

import re
from typing import NamedTuple

from nicbus.config.faults import show
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus_cli.manifests.loader import Map, Seq
from nicbus_cli.manifests.multus.source import InputObject, Source

NETWORKS = "k8s.v1.cni.cncf.io/networks"
DEFAULT_NETWORK = "v1.multus-cni.io/default-network"


class Attachment(NamedTuple):
    """One entry of the annotation: a network that the pod asks for."""

    name: str
    namespace: str
    interface: str  # As asked for, or else as Multus numbers it.
    entry: InputObject


def read(source: Source, value: object, line: int) -> list[Attachment] | None:
    """The annotation's attachments, or None if it can't be read."""
    text = value.strip() if isinstance(value, str) else None
    if text is None:
        items = value if value is not None else Seq([])
    elif re.search(r'[\[{"]', text):
        if (items := source.decode(text, line, NETWORKS)) is None:
            return None
    else:
        items = Seq(
            [
                (_read_short_form(part.strip(), line), line)
                for part in text.split(",")
                if part.strip()
            ]
        )
    if not isinstance(items, Seq) or not all(isinstance(item, Map) for item in items):
        source.error(line, f"{NETWORKS} is {show(value)}: use names, or a JSON list of objects")
        return None
    attachments = []
    for number, item in enumerate((item for item in items if isinstance(item, Map)), start=1):
        entry = source.wrap(item)
        name, namespace = entry.text("name"), entry.text("namespace")
        if not is_dns_subdomain(name) or not is_dns_label(namespace or "default"):
            entry.error("name", "use a network's name, as in storage or team/storage@net1")
            return None
        interface, older = entry.text("interface"), entry.text("interfaceRequest")
        attachments.append(Attachment(name, namespace, interface or older or f"net{number}", entry))
    return attachments


def _read_short_form(text: str, line: int) -> Map:
    path, _, interface = text.partition("@")
    namespace, _, name = path.rpartition("/")
    parts = {"name": name, "namespace": namespace, "interface": interface}
    return Map(line, [(key, part.strip(), line) for key, part in parts.items() if part.strip()])
