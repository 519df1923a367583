"""Takes each document to the checks for its kind."""

from collections.abc import Iterator, Sequence

from nicbus import DRIVER
from nicbus.config.faults import ConfigError, show
from nicbus.config.multi_device import MAX_DEVICES
from nicbus.config.sections.class_options import namespace_faults
from nicbus.config.select import Entry, covers
from nicbus.networks import reserved
from nicbus_cli.manifests import objects
from nicbus_cli.manifests.checks import (
    chart_values,
    configs,
    envelope,
    expressions,
    network_policies,
    pods,
    subnets,
)
from nicbus_cli.manifests.checks.catalog import Catalog
from nicbus_cli.manifests.checks.configs import MAX_CONFIGS
from nicbus_cli.manifests.checks.services import Services
from nicbus_cli.manifests.objects import CLAIM_KINDS, Document, Finding, Level, Opaque, Request

_MAX_SUBREQUESTS = 8  # The API server's limit for one request.


class Review:
    def __init__(self, documents: Sequence[Document]) -> None:
        self.config_count = 0  # Of those that `findings` has come to.
        self._documents = documents
        self._catalog = Catalog(documents)
        self._services = Services(documents)
        self._subnets = subnets.Subnets(
            document for document in documents if document.kind == "DeviceClass"
        )

    def findings(self) -> Iterator[Finding]:
        """A class's fault is repeated for each claim that uses the class."""
        yield from network_policies.findings(self._documents)
        for document in self._documents:
            if document.kind:
                yield from self._check_class_or_claim(document)
                yield from self._check_strays(document)
                yield from pods.findings(document, self._catalog)
                yield from self._services.findings(document)
            elif chart_values.is_values(document.body):
                yield from chart_values.findings(document)
            else:
                self.config_count += 1
                bare = Opaque(document, document.line, document.body)
                yield from configs.request_findings([bare], [], is_complete=True)

    def _check_class_or_claim(self, document: Document) -> Iterator[Finding]:
        yield from envelope.findings(document)
        own = list(objects.configs_of(document))
        self.config_count += len(own)
        if len(own) > MAX_CONFIGS:
            message = f"it has {len(own)} configs: Kubernetes allows {MAX_CONFIGS}"
            yield document.finding(own[MAX_CONFIGS].line, "error", message)
            return
        for config in own:
            yield from configs.size_findings(config)
        if document.kind == "DeviceClass":
            yield from expressions.findings(document)
            yield from configs.request_findings(own, [], is_complete=False)
            for fault in self._subnets.split_networks(document):
                yield configs.located(fault, own, "warning")
        elif document.kind in CLAIM_KINDS:
            yield from expressions.findings(document)
            yield from self._check_claim(document, own)

    def _check_claim(self, claim: Document, own: list[Opaque]) -> Iterator[Finding]:
        requests = objects.requests_of(claim)
        # As the scheduler would write them into the allocation, and where each is in the files.
        entries = [Entry("FromClaim", config.requests, config.parameters) for config in own]
        places = list(own)
        for request in requests:
            of_class = self._catalog.class_configs(request.class_name, claim)
            of_claim = [config for config in own if covers(config.requests, request.name)]
            yield from self._check_request(claim, request, of_class, of_claim)
            entries += (Entry("FromClass", [request.name], item.parameters) for item in of_class)
            places += of_class
        if len(requests) <= MAX_DEVICES * _MAX_SUBREQUESTS:
            counts = {request.name: request.least_devices for request in requests}
            yield from configs.multi_device_findings(entries, places, counts)
        names = [request.name for request in requests]
        for config in own:
            yield from _check_named_requests(config, names)

    def _check_request(
        self, claim: Document, request: Request, of_class: list[Opaque], of_claim: list[Opaque]
    ) -> Iterator[Finding]:
        device_class = self._catalog.device_class(request.class_name, claim)
        has_class = device_class is not None
        yield from configs.request_findings(of_class, of_claim, is_complete=has_class)
        if of_class and claim.namespace:  # Else kubectl chooses the namespace.
            config = reserved.read_class([item.parameters for item in of_class])
            for fault in namespace_faults(config, request.class_name, claim.namespace):
                yield claim.finding(claim.line, "error", str(fault))
        if not of_claim:
            return
        try:
            selected = configs.select(of_class, of_claim)
        except ConfigError:
            return  # It has just been reported.
        knows_class = has_class or request.class_name == DRIVER  # The chart's class has no config.
        level: Level = "error" if knows_class else "warning"
        for fault in selected.forbidden:
            yield configs.located(fault, of_claim, level)
        clauses = subnets.clauses_of(request.body)
        if device_class:
            clauses |= subnets.clauses_of(objects.at(device_class.body, "spec"))
        for fault, level in self._subnets.faults(selected, clauses, knows_class=knows_class):
            yield configs.located(fault, of_claim, level)

    def _check_strays(self, document: Document) -> Iterator[Finding]:
        for stray in envelope.strays_of(document):
            self.config_count += 1
            yield from configs.request_findings([stray], [], is_complete=False)
            yield envelope.misplaced(stray)


def _check_named_requests(config: Opaque, requests: list[str]) -> Iterator[Finding]:
    """Names in a config's `requests` that the claim lacks."""
    if not any(covers(config.requests, request) for request in requests):
        # No request's checks have seen this config.
        yield from configs.request_findings([], [config], is_complete=False)
    for name in config.requests:
        if not any(covers([name], request) for request in requests):
            message = f"requests names {show(name)}: use one of the claim's own, {show(requests)}"
            yield config.document.finding(config.requests_line, "error", message)
