"""The objects that define networks, and finding the network that a pod names."""

from collections import defaultdict

from nicbus.config import check, select
from nicbus.config.faults import ConfigError, show
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus.networks import routing
from nicbus_cli.manifests.multus import plugins
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.resources import Resources
from nicbus_cli.manifests.multus.source import Source
from nicbus_cli.manifests.objects import at, text_at

KINDS = ("NetworkAttachmentDefinition", "SriovNetwork")
_RESOURCE = "k8s.v1.cni.cncf.io/resourceName"
_OPERATOR_PREFIX = "openshift.io"


def faults_of(of_class: JsonObject, of_claim: JsonObject | None = None) -> list[str]:
    """What prepare would refuse in a class's config, with a claim's over it."""
    entries = [select.Entry("FromClass", (), of_class), select.Entry("FromClaim", (), of_claim)]
    try:
        config = select.for_request(entries, "").config
        check.finish(config)
        if config.interface.type and (faults := list(routing.unreachable_gateways(config))):
            raise ConfigError(faults)
    except ConfigError as error:
        return [
            f"{fault.field} would be {show(fault.value)}: {fault.remedy}" for fault in error.faults
        ]
    return []


class Networks:
    def __init__(self, resources: Resources) -> None:
        self.resources = resources
        self.by_class: dict[str, Network] = {}
        self._by_name: dict[str, list[Network]] = defaultdict(list)

    def read(self, source: Source) -> None:
        document = source.document
        spec = source.wrap(at(document.body, "spec"))
        network = Network(source, document.line, document.name.strip(), document.namespace.strip())
        if document.kind == "SriovNetwork":
            network.namespace = spec.text("networkNamespace") or network.namespace
            network.resource = f"{_OPERATOR_PREFIX}/{spec.text('resourceName')}"
            network.config |= omit_empty(vf=plugins.vf_settings(spec, {}))
            self.resources.apply(network)
            rest = spec.decoded("metaPlugins", '{"plugins": [{}]}').children("plugins")
            plugins.read_rest(spec, spec.decoded("ipam"), rest, network)
            spec.report_unused("the operator", ignored=("capabilities", "logLevel", "logFile"))
        elif not str(spec.peek("config") or "").strip():
            spec.lost("config", "it is in a file on the nodes: put that file's JSON here")
        elif config := spec.decoded("config"):
            network.line = spec.line("config")
            network.resource = text_at(document.body, "metadata", "annotations", _RESOURCE).strip()
            plugins.read(config, network, self.resources)
        self._add(network)

    def _add(self, network: Network) -> None:
        source, line = network.source, network.line
        faults = faults_of(network.parameters()) if network.is_converted else []
        if not is_dns_subdomain(network.name) or not is_dns_label(network.namespace or "default"):
            name = at(source.document.body, "metadata", "name")
            faults.append(
                f"its name, {show(name)}, or its namespace is not valid: use lower-case letters, "
                "digits and hyphens, in quotes if YAML would read a number or a boolean"
            )
        for fault in faults:
            source.lost(line, f"can't convert it: {fault}")
            network.selectors, network.bond_ports = [], []
        first = self.by_class.setdefault(network.class_name, network)
        if first is network:
            self._by_name[network.name].append(network)
        elif (first.selectors, first.parameters()) != (network.selectors, network.parameters()):
            place = f"{first.source.document.file}:{first.source.document.line}"
            source.lost(line, f"{place} defines this network otherwise: convert them apart")

    def namespaces_of(self, name: str) -> list[str]:
        return sorted(network.namespace or "default" for network in self._by_name.get(name, ()))

    def find(self, name: str, namespace: str) -> Network | None:
        """A file may leave an object's namespace to kubectl."""
        namesakes = self._by_name.get(name, [])
        exact = [
            network
            for network in namesakes
            if (network.namespace or "default") == (namespace or "default")
        ]
        open_ended = [network for network in namesakes if not (network.namespace and namespace)]
        if exact:
            return exact[0]
        return open_ended[0] if len(open_ended) == 1 else None
