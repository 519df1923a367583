"""Runs prepare's checks on configs, and finds the line of each fault."""

import json
from collections.abc import Iterator, Mapping, Sequence

from nicbus.config import multi_device
from nicbus.config.check import finish
from nicbus.config.faults import ConfigError, Fault, child
from nicbus.config.sections.link_type import is_child
from nicbus.config.select import Entry, Selected, merged_for
from nicbus.networks.routing import (
    gateways_of_one_subnet,
    idle_default_routes,
    unreachable_gateways,
)
from nicbus_cli.manifests.loader import Map, Seq
from nicbus_cli.manifests.objects import Finding, Level, Opaque

# The API server's limits.
MAX_PARAMETERS_BYTES = 10 * 1024
MAX_CONFIGS = 32


def size_findings(config: Opaque) -> Iterator[Finding]:
    size = len(json.dumps(config.parameters, separators=(",", ":")))
    if size > MAX_PARAMETERS_BYTES:
        message = f"the config is {size} bytes as JSON: Kubernetes allows {MAX_PARAMETERS_BYTES}"
        yield config.document.finding(config.line, "error", message)


def select(of_class: Sequence[Opaque], of_claim: Sequence[Opaque]) -> Selected:
    """What prepare makes of these configs for one request. Raises ConfigError."""
    entries = [Entry("FromClass", (), config.parameters) for config in of_class]
    entries += [Entry("FromClaim", (), config.parameters) for config in of_claim]
    return merged_for(entries, "")


def request_findings(
    of_class: Sequence[Opaque], of_claim: Sequence[Opaque], *, is_complete: bool
) -> Iterator[Finding]:
    """Faults of one request's configs. `is_complete` says that the user has no others for it."""
    configs = [*of_class, *of_claim]
    try:
        merged = select(of_class, of_claim).config
    except ConfigError as error:
        for fault in error.faults:
            yield located(fault, configs, "error", _without_origin(fault))
        return
    try:
        finish(merged)
    except ConfigError as error:
        for fault in error.faults:
            if is_complete:
                yield located(fault, configs, "error")
            else:
                yield located(fault, configs, "warning", f"{fault} (unless another config does)")
        return
    if is_complete or of_claim:
        for fault in idle_default_routes(merged):
            yield located(fault, configs, "warning")
    for fault in gateways_of_one_subnet(merged):
        yield located(fault, configs, "error")
    # A link that moves may bring a route to the gateway, and another config may add one.
    level: Level = "error" if is_complete and is_child(merged) else "warning"
    for fault in unreachable_gateways(merged):
        yield located(fault, configs, level)


def multi_device_findings(
    entries: Sequence[Entry], configs: Sequence[Opaque], counts: Mapping[str, int]
) -> Iterator[Finding]:
    """What is wrong only among a claim's devices. `configs` has each entry's place in the files."""
    try:
        merged = {request: merged_for(entries, request).config for request in counts}
    except ConfigError:
        return  # It is reported for its request.
    # Only one of a request's subrequests is allocated, and which is not known here.
    certain = {request: config for request, config in merged.items() if "/" not in request}
    subrequests = [{request: config} for request, config in merged.items() if "/" in request]
    for group in (certain, *subrequests):
        for fault in multi_device.faults(entries, group, {name: counts[name] for name in group}):
            with_value = [
                config for config in configs if str(fault.value) in json.dumps(config.parameters)
            ]
            yield located(fault, with_value or configs, "error")


def _without_origin(fault: Fault) -> str:
    """A finding has a file and a line, which say more than "in the claim's config" does."""
    return str(Fault(fault.field, fault.value, fault.remedy))


def located(fault: Fault, configs: Sequence[Opaque], level: Level, message: str = "") -> Finding:
    """The fault as a finding. A fault of the merged config goes to the last that has its field."""
    suspects = configs[::-1] if fault.entry is None else [configs[fault.entry]]
    config = max(suspects, key=lambda suspect: len(_follow(fault.field, suspect)[0]))
    _, line = _follow(fault.field, config)
    return config.document.finding(line, level, message or str(fault))


def _follow(field: str, config: Opaque) -> tuple[str, int]:
    """As much of the field's path as the config has, and the line where that part ends."""
    path, line, value = "", config.line, config.parameters
    while path != field:
        steps = [
            (step, item, item_line)
            for step, item, item_line in _children(path, value)
            if f"{field}.".startswith((f"{step}.", f"{step}["))
        ]
        if not steps:
            break
        path, value, line = max(steps, key=lambda step: len(step[0]))
    return path, line


def _children(path: str, value: object) -> list[tuple[str, object, int]]:
    """The path, value and line of each key or item."""
    if isinstance(value, Map):
        return [(child(path, key), item, value.lines[key]) for key, item in value.items()]
    if isinstance(value, Seq):
        return [(child(path, index), item, value.lines[index]) for index, item in enumerate(value)]
    return []
