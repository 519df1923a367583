"""Checks how a pod uses its claims."""

import itertools
from collections.abc import Iterator

from nicbus import DRIVER
from nicbus.config import multi_device
from nicbus.config.faults import ConfigError, show
from nicbus.config.multi_device import MAX_DEVICES
from nicbus.config.select import Entry, covers, merged_for
from nicbus_cli.manifests import objects
from nicbus_cli.manifests.checks.catalog import Catalog
from nicbus_cli.manifests.checks.configs import MAX_CONFIGS
from nicbus_cli.manifests.loader import Map
from nicbus_cli.manifests.objects import Document, Finding, maps_at, text_at


def findings(document: Document, catalog: Catalog) -> Iterator[Finding]:
    """For each pod or pod template in the document, at any depth."""
    for spec in objects.maps_in(document.body):
        if "resourceClaims" in spec and "containers" in spec:
            yield from _name_clashes(document, spec, catalog)
            yield from _unlisted_claims(document, spec, catalog)


def _name_clashes(pod: Document, spec: Map, catalog: Catalog) -> Iterator[Finding]:
    """Interface names that two of the pod's claims give. A clash within a claim is its fault."""
    owners = {"eth0": "the cluster's own network", "lo": "the loopback link"}
    for entry in maps_at(spec, "resourceClaims"):
        if not (claim := catalog.claim_of(entry, pod)):
            continue
        owner = f"claim {show(text_at(entry, 'name'))}"
        for name in dict.fromkeys(_interface_names(claim, catalog)):
            if owners.setdefault(name, owner) != owner:
                message = f"{owner} names an interface {name}, as {owners[name]} does: rename one"
                yield pod.finding(entry.line, "error", message)


def _interface_names(claim: Document, catalog: Catalog) -> Iterator[str]:
    """The names that the claim's devices are sure to have."""
    own = [
        Entry("FromClaim", config.requests, config.parameters)
        for config in objects.configs_of(claim)
    ]
    for request in itertools.islice(objects.requests_of(claim), MAX_DEVICES):
        if "/" in request.name:
            continue  # Another subrequest may be allocated in its place.
        inherited = catalog.class_configs(request.class_name, claim)
        entries = [*(Entry("FromClass", (), config.parameters) for config in inherited), *own]
        try:
            merged = merged_for(entries[: 2 * MAX_CONFIGS], request.name).config
        except ConfigError:
            continue  # It is reported for the claim.
        for index in range(min(request.least_devices, MAX_DEVICES)):
            if name := multi_device.named(merged, request.name, index).interface.name:
                yield name


def _unlisted_claims(pod: Document, spec: Map, catalog: Catalog) -> Iterator[Finding]:
    """Containers that could start first, and list none of nicbus's claims."""
    our_entries = {
        text_at(entry, "name"): entry
        for entry in maps_at(spec, "resourceClaims")
        if _may_be_ours(catalog.claim_of(entry, pod), "", catalog)
    }

    def lists_ours(container: Map) -> bool:
        return any(
            _may_be_ours(catalog.claim_of(entry, pod), text_at(use, "request"), catalog)
            for use in maps_at(container, "resources", "claims")
            if (entry := our_entries.get(text_at(use, "name"))) is not None
        )

    # No container starts before the first init container has. With none, any may be first.
    first_init = maps_at(spec, "initContainers")[:1]
    firsts = first_init or maps_at(spec, "containers")
    unlisting = [show(text_at(first, "name")) for first in firsts if not lists_ours(first)]
    if not (our_entries and unlisting):
        return
    name, first_entry = next(iter(our_entries.items()))
    kind = "first init container" if first_init else "container"
    who = f"{kind}s {', '.join(unlisting)} do" if unlisting[1:] else f"{kind} {unlisting[0]} does"
    message = (
        f"{who} not list claim {show(name)} in resources.claims, so the chart's policy "
        "gives the pod the init container nicbus-start-guard. Without that policy the pod "
        "is refused (--unlisted-claims=refuse): list the claim there to need neither"
    )
    yield pod.finding(first_entry.line, "warning", message)


def _may_be_ours(claim: Document | None, listed_request: str, catalog: Catalog) -> bool:
    """False only where the files show that the claim, or that request, is another driver's."""
    if claim is None:
        return True
    for request in objects.requests_of(claim):
        if listed_request and not covers([listed_request], request.name):
            continue
        if objects.at(request.body, "adminAccess") is True:
            continue  # That attaches nothing.
        if not listed_request and _mentions_driver(claim):
            return True
        if device_class := catalog.device_class(request.class_name, claim):
            if _mentions_driver(device_class):
                return True
        # A driver's own class is named after the driver, as gpu.example.com is.
        elif "." not in request.class_name or "net" in request.class_name:
            return True
    return False


def _mentions_driver(document: Document) -> bool:
    values = (value for mapping in objects.maps_in(document.body) for value in mapping.values())
    return any(isinstance(value, str) and DRIVER in value for value in values)
