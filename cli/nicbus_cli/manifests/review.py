"""Runs the checks of prepare over a set of documents, and looks at the pods that use them."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence

from nicbus.config import multi_device
from nicbus.config.check import finish
from nicbus.config.faults import ConfigError, Fault, child, show
from nicbus.config.model import Config
from nicbus.config.select import Entry, covers, merged_for
from nicbus.networks.routing import idle_default_routes, unreachable_gateways
from nicbus_cli.manifests import objects, selecting, subnets, values
from nicbus_cli.manifests.objects import (
    CLAIM_KINDS,
    DRIVER,
    Document,
    Finding,
    Opaque,
    maps_at,
    text_at,
)
from nicbus_cli.manifests.reading import Map, Seq

# The API server's limits.
MAX_PARAMETERS_BYTES = 10 * 1024
MAX_CONFIGS = 32

HOMES = {
    "DeviceClass": "spec.config[].opaque",
    "ResourceClaim": "spec.devices.config[].opaque",
    "ResourceClaimTemplate": "spec.spec.devices.config[].opaque",
}


class Review:
    def __init__(self, documents: Sequence[Document]) -> None:
        self.documents = documents
        self.configs = 0
        self._named: dict[tuple[str, str], dict[str, list[Document]]] = {}  # Then by namespace.
        for document in documents:
            namesakes = self._named.setdefault((document.kind, document.name), {})
            namesakes.setdefault(document.namespace, []).append(document)
        self._found: dict[tuple[str, ...], Document | None] = {}
        self._subnets = subnets.Subnets(item for item in documents if item.kind == "DeviceClass")

    def findings(self) -> Iterator[Finding]:
        """A class's fault comes once for each claim that uses the class."""
        for document in self.documents:
            if not document.kind and values.is_values(document.body):
                yield from values.findings(document)
                continue
            if not document.kind:
                self.configs += 1
                yield from _check([Opaque(document, document.line, document.body)], [], whole=True)
                continue
            yield from self._class_or_claim(document)
            yield from self._strays(document)
            for spec in objects.maps_in(document.body):
                if "resourceClaims" in spec and "containers" in spec:
                    yield from self._pod(document, spec)

    def _find(self, kind: str, name: str, user: Document) -> Document | None:
        """The object that `user` means. Where several have the name, its own file's last."""
        namespace = "" if kind == "DeviceClass" else user.namespace
        if (key := (kind, name, namespace, user.file)) not in self._found:
            namesakes = self._named.get((kind, name), {})
            found = [
                one
                for own in ({"", namespace} if namespace else namesakes)
                for one in namesakes.get(own, ())
            ]
            self._found[key] = max(
                found, key=lambda one: (one.file == user.file, one.file, one.line), default=None
            )
        return self._found[key]

    def _class_or_claim(self, document: Document) -> Iterator[Finding]:
        yield from objects.envelope_faults(document)
        own = list(objects.configs_of(document))
        self.configs += len(own)
        if len(own) > MAX_CONFIGS:
            message = f"it has {len(own)} configs: Kubernetes allows {MAX_CONFIGS}"
            yield document.finding(own[MAX_CONFIGS].line, "error", message)
            return
        yield from (finding for config in own for finding in _too_large(config))
        if document.kind in HOMES:
            yield from selecting.findings(document)
        if document.kind == "DeviceClass":
            yield from _check(own, [], whole=False)
        elif document.kind in CLAIM_KINDS:
            yield from self._claim(document, own)

    def _claim(self, claim: Document, own: list[Opaque]) -> Iterator[Finding]:
        requests = objects.requests_of(claim)
        joined = [(Entry("FromClaim", one.requests, one.parameters), one) for one in own]
        for request, ask in objects.asks_of(claim).items():
            device_class = self._find("DeviceClass", requests[request], claim)
            inherited = list(objects.configs_of(device_class)) if device_class else []
            matching = [config for config in own if covers(config.requests, request)]
            # The chart's own class has no config.
            knows_class = device_class is not None or requests[request] == DRIVER
            yield from _check(inherited, matching, whole=device_class is not None)
            clauses = subnets.clauses_of(ask)
            clauses |= subnets.clauses_of(device_class and objects.at(device_class.body, "spec"))
            yield from self._tenant_rules(inherited, matching, clauses, knows_class=knows_class)
            joined += ((Entry("FromClass", [request], one.parameters), one) for one in inherited)
        if len(requests) <= multi_device.MAX_DEVICES * 8:  # The API's limits allow no more.
            yield from _check_together(joined, objects.counts_of(claim))
        for config in own:
            if not any(covers(config.requests, request) for request in requests):
                yield from _check([], [config], whole=False)
            for name in config.requests:
                if not any(covers([name], request) for request in requests):
                    known = show(list(requests))
                    message = f"requests names {show(name)}: use one of the claim's own, {known}"
                    yield claim.finding(config.requests_line, "error", message)

    def _tenant_rules(
        self,
        of_class: list[Opaque],
        of_claim: list[Opaque],
        clauses: frozenset[str],
        *,
        knows_class: bool,
    ) -> Iterator[Finding]:
        """What the claim overrides of its own class, and what it takes of another."""
        if not of_claim:
            return
        try:
            selected = merged_for(_entries(of_class, of_claim), "")
        except ConfigError:
            return  # It is reported with the config's other faults.
        level: subnets.Level = "error" if knows_class else "warning"
        for fault, its_level in (
            *((fault, level) for fault in selected.forbidden),
            *self._subnets.faults(selected, clauses, knows_class=knows_class),
        ):
            config, line = _place(fault, of_claim)
            yield config.document.finding(line, its_level, str(fault))

    def _strays(self, document: Document) -> Iterator[Finding]:
        for stray in objects.strays_of(document):
            self.configs += 1
            yield from _check([stray], [], whole=False)
            if home := HOMES.get(document.kind):
                message = f"this config is in the wrong place: move it to {home}"
                yield document.finding(stray.line, "error", message)
            else:
                message = f"Kubernetes reads configs only from kinds {', '.join(HOMES)}"
                # Another API's object may wrap a claim, but this API has no other such kind.
                native = text_at(document.body, "apiVersion").startswith("resource.k8s.io/")
                yield document.finding(stray.line, "error" if native else "warning", message)

    def _pod(self, pod: Document, spec: Map) -> Iterator[Finding]:
        yield from self._name_clashes(pod, spec)
        entries = maps_at(spec, "resourceClaims")
        ours = {text_at(entry, "name"): entry for entry in entries if self._may_be_ours(entry, pod)}

        def is_held_back(container: Map) -> bool:
            return any(
                self._may_be_ours(ours[name], pod, text_at(use, "request"))
                for use in maps_at(container, "resources", "claims")
                if (name := text_at(use, "name")) in ours
            )

        # No container starts before the first init container has. With none, any may be first.
        first_init = maps_at(spec, "initContainers")[:1]
        firsts = first_init or maps_at(spec, "containers")
        bare = [show(text_at(first, "name")) for first in firsts if not is_held_back(first)]
        if ours and bare:
            name, entry = next(iter(ours.items()))
            kind = "first init container" if first_init else "container"
            who = f"{kind}s {', '.join(bare)} do" if bare[1:] else f"{kind} {bare[0]} does"
            message = (
                f"{who} not list claim {show(name)} in resources.claims, so the chart's policy "
                "gives the pod the init container nicbus-start-guard. Without that policy the pod "
                "is refused (--unlisted-claims=refuse): list the claim there to need neither"
            )
            yield pod.finding(entry.line, "warning", message)

    def _claim_of(self, entry: Map, pod: Document) -> Document | None:
        return self._find("ResourceClaim", text_at(entry, "resourceClaimName"), pod) or self._find(
            "ResourceClaimTemplate", text_at(entry, "resourceClaimTemplateName"), pod
        )

    def _name_clashes(self, pod: Document, spec: Map) -> Iterator[Finding]:
        """Between a pod's claims. Those within one are that claim's faults."""
        takers = {"eth0": "the cluster's own network", "lo": "the loopback link"}
        for entry in maps_at(spec, "resourceClaims"):
            claim, taker = self._claim_of(entry, pod), f"claim {show(text_at(entry, 'name'))}"
            for name in dict.fromkeys(self._interface_names(claim) if claim else ()):
                if takers.setdefault(name, taker) != taker:
                    message = (
                        f"{taker} names an interface {name}, as {takers[name]} does: rename one"
                    )
                    yield pod.finding(entry.line, "error", message)

    def _interface_names(self, claim: Document) -> Iterator[str]:
        own = [
            Entry("FromClaim", one.requests, one.parameters) for one in objects.configs_of(claim)
        ]
        counts = objects.counts_of(claim)
        for request, class_name in itertools.islice(
            objects.requests_of(claim).items(), multi_device.MAX_DEVICES
        ):
            device_class = self._find("DeviceClass", class_name, claim)
            inherited = objects.configs_of(device_class) if device_class else ()
            entries = [*(Entry("FromClass", (), one.parameters) for one in inherited), *own]
            with contextlib.suppress(ConfigError):  # It is reported for the claim.
                config = merged_for(entries[: 2 * MAX_CONFIGS], request).config
                for index in range(
                    min(counts[request], multi_device.MAX_DEVICES) * ("/" not in request)
                ):
                    yield from filter(
                        None, [multi_device.named(config, request, index).interface.name]
                    )

    def _may_be_ours(self, entry: Map, pod: Document, request: str = "") -> bool:
        """False only where the files show that the claim, or that request, is another driver's."""
        claim = self._claim_of(entry, pod)
        if claim is None:
            return True
        for key, ask in objects.asks_of(claim).items():
            is_listed = not request or covers([request], key)
            if not is_listed or objects.at(ask, "adminAccess") is True:  # That attaches nothing.
                continue
            if not request and _mentions_driver(claim):
                return True
            name = text_at(ask, "deviceClassName")
            device_class = self._find("DeviceClass", name, claim)
            # A driver's own class is named after it, as gpu.example.com is.
            if _mentions_driver(device_class) if device_class else "." not in name or "net" in name:
                return True
        return False


def _mentions_driver(document: Document) -> bool:
    values = (value for found in objects.maps_in(document.body) for value in found.values())
    return any(isinstance(value, str) and DRIVER in value for value in values)


def _too_large(config: Opaque) -> Iterator[Finding]:
    size = len(json.dumps(config.parameters, separators=(",", ":")))
    if size > MAX_PARAMETERS_BYTES:
        message = f"the config is {size} bytes as JSON: Kubernetes allows {MAX_PARAMETERS_BYTES}"
        yield config.document.finding(config.line, "error", message)


def _entries(of_class: list[Opaque], of_claim: list[Opaque]) -> list[Entry]:
    entries = [Entry("FromClass", (), config.parameters) for config in of_class]
    return entries + [Entry("FromClaim", (), config.parameters) for config in of_claim]


def _check(of_class: list[Opaque], of_claim: list[Opaque], *, whole: bool) -> Iterator[Finding]:
    """`whole` says that no other config of the user's can join these."""
    configs = of_class + of_claim
    merged: Config | None = None
    try:
        merged = merged_for(_entries(of_class, of_claim), "").config
        finish(merged)
        for fault in idle_default_routes(merged) if whole or of_claim else ():
            config, line = _place(fault, configs)
            yield config.document.finding(line, "warning", str(fault))
        # A link that moves may bring a route to the gateway, and another config may add one.
        is_certain = whole and merged.interface.type not in (None, "Passthrough")
        for fault in unreachable_gateways(merged):
            config, line = _place(fault, configs)
            yield config.document.finding(line, "error" if is_certain else "warning", str(fault))
    except ConfigError as error:
        for fault in error.faults:
            config, line = _place(fault, configs)
            message = str(Fault(fault.field, fault.value, fault.remedy))
            if merged is None or whole:
                yield config.document.finding(line, "error", message)
            else:
                yield config.document.finding(
                    line, "warning", f"{message} (unless another config does)"
                )


def _check_together(
    joined: list[tuple[Entry, Opaque]], counts: dict[str, int]
) -> Iterator[Finding]:
    """What is wrong only among a claim's devices."""
    entries = [entry for entry, _ in joined]
    try:
        configs = {request: merged_for(entries, request).config for request in counts}
    except ConfigError:
        return  # Reported for each request.
    # Only one of a request's subrequests is allocated, and which is not known here.
    certain = {request: config for request, config in configs.items() if "/" not in request}
    choices = [{request: config} for request, config in configs.items() if "/" in request]
    for chosen in (certain, *choices):
        for fault in multi_device.faults(entries, chosen, {name: counts[name] for name in chosen}):
            having = [one for _, one in joined if str(fault.value) in json.dumps(one.parameters)]
            config, line = _place(fault, having or [one for _, one in joined])
            yield config.document.finding(line, "error", str(fault))


def _place(fault: Fault, configs: list[Opaque]) -> tuple[Opaque, int]:
    """Where a fault is. One of the merged result goes to the last config that has its field."""
    suspects = configs[::-1] if fault.entry is None else [configs[fault.entry]]
    places = [(config, *_line_of(fault.field, config)) for config in suspects]
    config, _, line = max(places, key=lambda place: place[1])
    return config, line


def _line_of(field: str, config: Opaque) -> tuple[int, int]:
    """How much of the field's path the config has, and the line where that ends."""
    path, line, value = "", config.line, config.parameters
    while path != field:
        steps: list[tuple[str, object, int]] = []
        if isinstance(value, Map):
            steps = [(child(path, key), item, value.lines[key]) for key, item in value.items()]
        elif isinstance(value, Seq):
            steps = [(child(path, i), item, value.lines[i]) for i, item in enumerate(value)]
        steps = [s for s in steps if f"{field}.".startswith((f"{s[0]}.", f"{s[0]}["))]
        if not steps:
            break
        path, value, line = max(steps, key=lambda step: len(step[0]))
    return len(path), line
