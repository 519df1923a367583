"""Checks Services on claimed networks as the controller does, and pods' readiness gates."""

import contextlib
import difflib
import functools
from collections.abc import Iterator, Sequence

import msgspec

from nicbus import DRIVER
from nicbus.config.faults import ConfigError, show
from nicbus.config.sections.class_options import network_of_class
from nicbus.kube.endpoints import INTERFACE, NETWORK, SELECTOR, Service
from nicbus.kube.pods import NETWORK_READY
from nicbus.networks import reserved, services
from nicbus_cli.manifests import objects
from nicbus_cli.manifests.checks.configs import MAX_CONFIGS
from nicbus_cli.manifests.loader import Map, Seq
from nicbus_cli.manifests.objects import Document, Finding, at, maps_at, text_at

_KEYS = (NETWORK, SELECTOR, INTERFACE)
_MAX_KEY_CHARS = 100  # Of one that is compared with those.
_DEPTH = 4  # That of a port's fields.


class Services:
    def __init__(self, documents: Sequence[Document]) -> None:
        self._documents = documents

    def findings(self, document: Document) -> Iterator[Finding]:
        yield from _gate_findings(document)
        if document.kind != "Service":
            return
        keys = list(_driver_keys(document))
        for key, line in keys:
            if key not in _KEYS:
                [nearest] = difflib.get_close_matches(key[:_MAX_KEY_CHARS], _KEYS, n=1, cutoff=0)
                message = f"nicbus ignores {show(key)} on a Service: did you mean {nearest}?"
                yield document.finding(line, "warning", message)
        if not any(key in _KEYS for key, _ in keys):
            return
        try:
            service = msgspec.convert(_without_nulls(document.body, _DEPTH), Service)
        except msgspec.ValidationError as error:
            message = f"Kubernetes would refuse it: {error}. Text may need quotes"
            yield document.finding(document.line, "error", message)
            return
        for fault in services.faults_of(service):
            yield document.finding(_line_of(document, fault.path), "error", fault.message)
        # With no class among the files, nothing is known of the cluster's networks.
        network = service.metadata.labels.get(NETWORK)
        if network and self._networks_by_class:
            known = {DRIVER: DRIVER} | self._networks_by_class
            if message := services.unknown_network(network, known):
                line = _line_of(document, ("metadata", "labels", NETWORK))
                yield document.finding(line, "warning", f"among these files, {message}")

    @functools.cached_property
    def _networks_by_class(self) -> dict[str, str]:
        networks = {}
        for document in self._documents:
            if document.kind == "DeviceClass":
                configs = [config.parameters for config in objects.configs_of(document)]
                networks[document.name] = network_of_class(document.name)
                with contextlib.suppress(ConfigError):  # It is reported for the class.
                    if named := reserved.read_class(configs[:MAX_CONFIGS]).network:
                        networks[document.name] = named
        return networks


def _driver_keys(service: Document) -> Iterator[tuple[str, int]]:
    """Its labels and annotations under dra.net/, each with its line."""
    for part in ("labels", "annotations"):
        if isinstance(holder := at(service.body, "metadata", part), Map):
            for key in holder:
                if str(key).lower().startswith(f"{DRIVER}/"):
                    yield key, holder.lines[key]


def _without_nulls(value: object, depth: int) -> object:
    """Kubernetes reads a null as a field that is left out."""
    if depth and isinstance(value, Map):
        return {k: _without_nulls(item, depth - 1) for k, item in value.items() if item is not None}
    if depth and isinstance(value, Seq):
        return [_without_nulls(item, depth - 1) for item in value]
    return value


def _line_of(document: Document, path: tuple[str, ...]) -> int:
    """That of the last of these nested keys that the document has."""
    line, value = document.line, document.body
    for key in path:
        if isinstance(value, Map) and key in value:
            line = value.lines[key]
        value = at(value, key)
    return line


def _gate_findings(document: Document) -> Iterator[Finding]:
    for spec in objects.maps_in(document.body):
        for gate in maps_at(spec, "readinessGates"):
            name = text_at(gate, "conditionType")
            if name.lower().startswith(f"{DRIVER}/") and name != NETWORK_READY:
                message = (
                    f"nothing sets the condition {show(name)}, so the pod would never be ready: "
                    f"write {NETWORK_READY}"
                )
                yield document.finding(gate.line, "error", message)
