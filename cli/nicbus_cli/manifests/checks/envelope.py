"""Checks what is round a config: mistakes there keep it from reaching the driver."""

import difflib
from collections.abc import Iterator

from nicbus import DRIVER
from nicbus.config.faults import show
from nicbus_cli.manifests.loader import Map, Seq
from nicbus_cli.manifests.objects import (
    Document,
    Finding,
    Opaque,
    at,
    config_entries,
    is_opaque,
    maps_in,
    text_at,
)

_CONFIG_PATHS = {
    "DeviceClass": "spec.config[].opaque",
    "ResourceClaim": "spec.devices.config[].opaque",
    "ResourceClaimTemplate": "spec.spec.devices.config[].opaque",
}


def strays_of(document: Document) -> Iterator[Opaque]:
    """Configs outside the places that Kubernetes reads: misplaced, or in a wrapper's object."""
    placed = {id(entry.get("opaque")) for entry in config_entries(document)}
    status = at(document.body, "status")
    placed |= {id(copy) for copy in maps_in(status)}
    for mapping in maps_in(document.body):
        if is_opaque(mapping) and id(mapping) not in placed:
            yield Opaque(document, mapping.lines["parameters"], mapping["parameters"])


def misplaced(stray: Opaque) -> Finding:
    document = stray.document
    if path := _CONFIG_PATHS.get(document.kind):
        message = f"this config is in the wrong place: move it to {path}"
        return document.finding(stray.line, "error", message)
    message = f"Kubernetes reads configs only from kinds {', '.join(_CONFIG_PATHS)}"
    # Another API's object may wrap a claim, but this API has no other such kind.
    is_native = text_at(document.body, "apiVersion").startswith("resource.k8s.io/")
    return document.finding(stray.line, "error" if is_native else "warning", message)


def findings(document: Document) -> Iterator[Finding]:
    for entry in config_entries(document):
        if not isinstance(opaque := entry.get("opaque"), Map):
            continue
        driver = text_at(opaque, "driver")
        if driver == DRIVER:
            yield from _key_findings(document, entry, ("requests", "opaque"))
            yield from _key_findings(document, opaque, ("driver", "parameters"))
            if opaque.get("parameters") is None:
                message = "opaque.parameters is missing: give the config there"
                yield document.finding(opaque.line, "error", message)
            if not isinstance(requests := entry.get("requests"), Seq | None):
                message = f"requests is {show(requests)}: use a list"
                yield document.finding(entry.lines["requests"], "error", message)
        elif not driver:
            yield document.finding(opaque.line, "error", "opaque.driver is missing: name a driver")
        elif difflib.get_close_matches(driver.strip().lower(), [DRIVER], cutoff=0.8):
            message = f"opaque.driver is {show(driver)}, so nicbus skips it: did you mean {DRIVER}?"
            yield document.finding(opaque.lines["driver"], "warning", message)


def _key_findings(document: Document, value: Map, known: tuple[str, str]) -> Iterator[Finding]:
    for key in value:
        if key not in known:
            message = f"{show(key)} is unknown here: use {' or '.join(known)}, or check its indent"
            yield document.finding(value.lines[key], "error", message)
    for key in value.repeated:
        message = f"{show(key)} is repeated: keep only one, or start a new entry with '-'"
        yield document.finding(value.lines[key], "error", message)
