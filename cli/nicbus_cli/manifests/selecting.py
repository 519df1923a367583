"""Checks the selectors of classes and claims."""

import difflib
import functools
from collections.abc import Iterable, Iterator

from nicbus.kube import selectors
from nicbus_cli.manifests.objects import DRIVER, Document, Finding, at, maps_in
from nicbus_cli.manifests.reading import Map

MAX_CHARS = 10 * 1024  # The API server's limit.


@functools.lru_cache(maxsize=1024)
def _fault(expression: str) -> str:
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
    for found in maps_in(at(document.body, "spec")):
        if isinstance(when := found.get("when"), str):
            names = selectors.names_in_filter(when)
            own = (name for name in names if f'labels["{name}"]' not in when.replace("'", '"'))
            yield from attribute_faults(document, found.lines["when"], "when", own)
        cel = found.get("cel")
        if isinstance(cel, Map) and isinstance(expression := cel.get("expression"), str):
            line = cel.lines["expression"]
            if fault := _fault(expression):
                yield document.finding(line, "error", f"the selector does not compile: {fault}")
            else:
                yield from attribute_faults(
                    document, line, "the selector", selectors.attributes_in(expression)
                )


def attribute_faults(
    document: Document, line: int, what: str, names: Iterable[str]
) -> Iterator[Finding]:
    """A webhook may add attributes of its own, so only one that is nearly nicbus's is an error."""
    for domain, _, name in (one.partition("/") for one in names):
        if domain != DRIVER and difflib.get_close_matches(domain, [DRIVER], cutoff=0.8):
            message = f"{what} reads attributes of {domain}: did you mean {DRIVER}?"
            yield document.finding(line, "warning", message)
        if domain != DRIVER or name in selectors.ATTRIBUTES:
            continue
        swapped = (one for one in selectors.ATTRIBUTES if sorted(one) == sorted(name))
        if near := selectors.nearest_attribute(name, cutoff=0.82) or next(swapped, ""):
            yield document.finding(
                line, "error", f"{what} reads the attribute {name}: did you mean {near}?"
            )
        else:
            message = (
                f"{what} reads the attribute {name}, which devices have only if a webhook adds it"
            )
            yield document.finding(line, "warning", message)
