"""Checks the CEL in classes and claims: their selectors, and the `when` of IPAM ranges."""

import difflib
import functools
from collections.abc import Iterable, Iterator

from nicbus import DRIVER
from nicbus.kube import selectors
from nicbus_cli.manifests.loader import Map
from nicbus_cli.manifests.objects import Document, Finding, at, maps_in

MAX_CHARS = 10 * 1024  # The API server's limit.


@functools.lru_cache(maxsize=1024)
def _compile_error(expression: str) -> str:
    if len(expression) > MAX_CHARS:
        return f"it has {len(expression)} characters, and Kubernetes allows {MAX_CHARS}"
    try:
        selectors.Selector(expression)
    except selectors.Unsupported:
        pass
    except ValueError as error:
        return str(error)
    return ""


def findings(document: Document) -> Iterator[Finding]:
    for mapping in maps_in(at(document.body, "spec")):
        if isinstance(when := mapping.get("when"), str):
            names = selectors.names_in_filter(when)
            attributes = (
                name for name in names if f'labels["{name}"]' not in when.replace("'", '"')
            )
            yield from attribute_faults(document, mapping.lines["when"], "when", attributes)
        cel = mapping.get("cel")
        if isinstance(cel, Map) and isinstance(expression := cel.get("expression"), str):
            line = cel.lines["expression"]
            if fault := _compile_error(expression):
                yield document.finding(line, "error", f"the selector does not compile: {fault}")
            else:
                yield from attribute_faults(
                    document, line, "the selector", selectors.attributes_in(expression)
                )


def attribute_faults(
    document: Document, line: int, subject: str, names: Iterable[str]
) -> Iterator[Finding]:
    """A webhook may add attributes of its own, so only one that is nearly nicbus's is an error."""
    for domain, _, name in (full_name.partition("/") for full_name in names):
        if domain != DRIVER and difflib.get_close_matches(domain, [DRIVER], cutoff=0.8):
            message = f"{subject} reads attributes of {domain}: did you mean {DRIVER}?"
            yield document.finding(line, "warning", message)
        if domain != DRIVER or name in selectors.ATTRIBUTES:
            continue
        swapped = (known for known in selectors.ATTRIBUTES if sorted(known) == sorted(name))
        if near := selectors.nearest_attribute(name, cutoff=0.82) or next(swapped, ""):
            yield document.finding(
                line, "error", f"{subject} reads the attribute {name}: did you mean {near}?"
            )
        else:
            message = (
                f"{subject} reads the attribute {name}, "
                "which devices have only if a webhook adds it"
            )
            yield document.finding(line, "warning", message)
