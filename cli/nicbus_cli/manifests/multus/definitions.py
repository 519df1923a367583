"""The objects that define networks, and finding the network that a pod names."""

from collections import defaultdict

from nicbus.config import check, select
from nicbus.config.faults import ConfigError, show
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus.networks import routing
from nicbus_cli.manifests.multus import plugins
from nicbus_cli.manifests.multus.network import JsonObject, Network
from nicbus_cli.manifests.multus.source import InputObject, Source
from nicbus_cli.manifests.objects import at, text_at

_NVIDIA_KINDS = ("MacvlanNetwork", "HostDeviceNetwork")
KINDS = ("NetworkAttachmentDefinition", "SriovNetwork", *_NVIDIA_KINDS)
_RESOURCE = "k8s.v1.cni.cncf.io/resourceName"
_OPERATOR_PREFIX = "openshift.io"
_NVIDIA_PREFIX = "nvidia.com/"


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
    def __init__(self, given: plugins.Given) -> None:
        self.given = given
        self.by_class: dict[str, Network] = {}
        self._by_name: dict[str, list[Network]] = defaultdict(list)

    def read(self, source: Source) -> None:
        document = source.document
        spec = source.wrap(at(document.body, "spec"))
        network = Network(source, document.line, document.name.strip(), document.namespace.strip())
        if document.kind == "SriovNetwork":
            self._read_operators(spec, network)
        elif document.kind in _NVIDIA_KINDS:
            self._read_nvidias(document.kind, spec, network)
        elif not str(spec.peek("config") or "").strip():
            spec.error("config", "it is in a file on the nodes: put that file's JSON here")
        elif config := spec.decoded("config"):
            network.line = spec.line("config")
            network.resource = text_at(document.body, "metadata", "annotations", _RESOURCE).strip()
            plugins.read(config, network, self.given)
        elif not source.errors:
            spec.error("config", "name a plugin")
        self._add(network)

    def _read_operators(self, spec: InputObject, network: Network) -> None:
        """The operator writes a config for the sriov plugin, in which `vlan` is never left out."""
        network.namespace = spec.text("networkNamespace") or network.namespace
        network.resource = f"{_OPERATOR_PREFIX}/{spec.text('resourceName')}"
        network.has_any_prefix = True
        network.config["vf"] = {"vlan": 0} | plugins.vf_settings(spec, {})
        network.takes.add("mac")
        network.has_ips_capability = bool(spec.decoded("capabilities").flag("ips"))
        self.given.resources.apply(network)
        self._read_ipam_and_chain(spec, network)

    def _read_nvidias(self, kind: str, spec: InputObject, network: Network) -> None:
        """NVIDIA's network operator writes a config for the macvlan or the host-device plugin."""
        network.namespace = spec.text("networkNamespace") or "default"  # The kinds have none.
        if kind == "MacvlanNetwork":
            plugins.macvlan(spec, network, self.given.resources)
        elif name := spec.text("resourceName"):
            network.resource = _NVIDIA_PREFIX + name.removeprefix(_NVIDIA_PREFIX)
            self.given.resources.apply(network)
        else:
            spec.error("resourceName", "name the device plugin's resource")
        self._read_ipam_and_chain(spec, network)

    def _read_ipam_and_chain(self, spec: InputObject, network: Network) -> None:
        """An operator's object has both as JSON in a string."""
        rest = spec.decoded("metaPlugins", '{"plugins": [{}]}').children("plugins")
        plugins.read_rest(spec, spec.decoded("ipam"), rest, network, self.given)
        spec.report_unused("the operator", ignored=("logLevel", "logFile"))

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
            source.error(line, f"can't convert it: {fault}")
        if source.errors:
            network.give_up()
        first = self.by_class.setdefault(network.class_name, network)
        if first is network:
            self._by_name[network.name].append(network)
        elif (first.selectors, first.parameters()) != (network.selectors, network.parameters()):
            place = f"{first.source.document.file}:{first.source.document.line}"
            source.error(line, f"{place} defines this network otherwise: convert them apart")
            first.give_up()

    def check_links(self) -> None:
        """Report the networks that want one link in two ways."""
        converted = [network for network in self.by_class.values() if network.is_converted]
        kinds = {(network.shared_link, network.interface.get("type")) for network in converted}
        shared = {link for link, _ in kinds}
        for network in converted:
            link = network.shared_link
            if network.interface.get("type") == "IPVLAN" and (link, "Macvlan") in kinds:
                why = f"{link} has a macvlan network too, and a node can't have pods of both"
                network.source.warn(network.line, why)
            for name in sorted(shared.intersection(network.moved_links)):
                why = f"{name} is another network's parent, and a shared link is never moved"
                network.source.error(network.line, why)
                network.give_up()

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
