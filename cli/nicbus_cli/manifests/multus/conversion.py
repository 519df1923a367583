"""Reads the resources, then the networks, then the workloads, and gathers the result."""

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from nicbus import DRIVER
from nicbus_cli.manifests.files import File, faults_of
from nicbus_cli.manifests.loader import Map
from nicbus_cli.manifests.multus import claims, definitions, network_policies, services
from nicbus_cli.manifests.multus.annotation import NETWORKS
from nicbus_cli.manifests.multus.definitions import Networks
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty, share_expression
from nicbus_cli.manifests.multus.nv_ipam import NvPools
from nicbus_cli.manifests.multus.plugins import Given
from nicbus_cli.manifests.multus.requests import Request
from nicbus_cli.manifests.multus.resources import Resources
from nicbus_cli.manifests.multus.source import FileText, Source
from nicbus_cli.manifests.multus.workloads import Template, Workloads
from nicbus_cli.manifests.objects import Finding, at, maps_at, text_at

_API = "resource.k8s.io/v1"
_SIGNS_OF_MULTUS = ("cni.cncf.io", "sriov", "mellanox.com")
_NO_COUNTERPART = {
    "SriovIBNetwork": "claim the InfiniBand VF with a class of your own",
    "OVSNetwork": "nicbus makes no ports of Open vSwitch",
    "IPoIBNetwork": "convert knows no ipoib plugin, so write a class of your own",
}
# Where each kind keeps the text of the SR-IOV device plugin's config.
_DEVICE_PLUGIN_CONFIGS = {"ConfigMap": ("data",), "NicClusterPolicy": ("spec", "sriovDevicePlugin")}
_KINDS_READ = {
    kind.lower(): kind
    for kind in (
        *definitions.KINDS,
        *_DEVICE_PLUGIN_CONFIGS,
        "SriovNetworkNodePolicy",
        "MultiNetworkPolicy",
    )
}


class Result(NamedTuple):
    objects: list[object]
    values: JsonObject  # The chart's.
    findings: list[Finding]
    unchanged: int  # How many objects need no change.


def convert(files: list[File], *, allow_guesses: bool, namespace: str | None = None) -> Result:
    """The result has only what was converted whole. `namespace` is for objects that name none."""
    findings = [fault for file in files for fault in faults_of(file, *_SIGNS_OF_MULTUS)]
    texts = {file.name: FileText(file.text) for file in files}
    sources = [
        Source(document, texts[file.name], findings, allow_guesses=allow_guesses)
        for file in files
        for document in file.documents
    ]
    findings += (
        Finding(
            file.name, 0, "warning", "", "it has no objects: did the command that made it fail?"
        )
        for file in files
        if file.is_named and not (file.documents or file.faults)
    )
    for source in sources:
        _report_misspelt_kind(source)
        _default_namespace(source.document.body, namespace)
    resources, nv_pools = Resources(), NvPools()
    networks = Networks(Given(resources, nv_pools))
    workloads = Workloads(networks)
    sources = [
        source
        for source in sources
        if not _read_resources(source, resources) and not nv_pools.read(source)
    ]
    for source in sources:
        if source.document.kind in definitions.KINDS:
            networks.read(source)
    networks.check_links()
    others = [source for source in sources if source.document.kind not in definitions.KINDS]
    changed: list[tuple[list[Template], object]] = []
    unchanged, pods = 0, services.GivenPods(others)
    owners = {
        (source.document.kind, source.document.namespace, source.document.name) for source in others
    }
    for source in others:
        if source.document.kind == "MultiNetworkPolicy":
            network_policies.check(source, networks)
        if services.is_for_multus(source):
            if service := services.convert(source, networks, pods):
                changed.append(([], service))
        elif not _is_owned(source, owners) and (templates := _read_other(source, workloads)):
            changed.append((templates, source.document.body))
        else:
            unchanged += not source.errors
    for name, resource in resources.by_name.items():
        if name not in resources.used:
            workloads.of_resource(f"{resource.prefix or 'intel.com'}/{name}")
    classes = [*networks.by_class.values(), *workloads.of_resources.values()]
    requests = [
        request for template in workloads.templates.values() for request in template.requests
    ]
    objects = list[object](_classes(classes, requests))
    for templates, body in changed:
        objects += [*map(_template, templates), body]
    _report_on_networks(classes, requests)
    values = _chart_values(classes, resources, workloads.reads_network_status)
    return Result(objects, values, findings, unchanged)


def _default_namespace(body: object, namespace: str | None) -> None:
    """Write it into the object, so that a workload is applied where its claim template is."""
    if not (namespace and isinstance(body, Map)):
        return
    metadata = body.get("metadata")
    if isinstance(metadata, Map) and metadata.get("namespace") in (None, ""):
        metadata = body["metadata"] = metadata.copied()  # A YAML alias may share it.
        metadata["namespace"] = namespace


def _report_misspelt_kind(source: Source) -> None:
    """Such an object would pass for one that needs no change."""
    kind = source.document.kind
    letters = "".join(filter(str.isalpha, unicodedata.normalize("NFKC", kind))).lower()
    if (meant := _KINDS_READ.get(letters, kind)) != kind:
        source.error(source.document.line, f"its kind is misspelt: write {meant}")


def _read_resources(source: Source, resources: Resources) -> bool:
    """Read the resources that the object defines. False if it is not of a kind that does."""
    document = source.document
    if document.kind == "SriovNetworkNodePolicy":
        spec = source.wrap(at(document.body, "spec"))
        if spec.peek("resourceName"):  # The operator's own default has none.
            resources.read_policy(spec)
        return True
    path = _DEVICE_PLUGIN_CONFIGS.get(document.kind)
    data = source.wrap(at(document.body, *path) if path else None)
    keys = [key for key in data if '"resourceList"' in str(data.peek(key))]
    for key in keys:
        resources.read_list(data.decoded(key))
    if is_bare := bool(not document.kind and at(document.body, "resourceList")):
        resources.read_list(source.wrap(document.body))
    return bool(keys) or is_bare


def _is_owned(source: Source, owners: set[tuple[str, str, str]]) -> bool:
    """Whether a controller or another given object owns it, as in `kubectl get all`'s output."""
    document = source.document
    for owner in maps_at(document.body, "metadata", "ownerReferences"):
        kind, name = text_at(owner, "kind"), text_at(owner, "name")
        if (kind, document.namespace, name) in owners:
            return True
        if document.kind == "Pod" and owner.get("controller") is True:
            if text_at(document.body, "metadata", "annotations", NETWORKS):
                source.warn(owner.line, f"left as it is: convert the workload behind {kind} {name}")
            return True
    return False


def _read_other(source: Source, workloads: Workloads) -> list[Template]:
    document = source.document
    if why := _NO_COUNTERPART.get(document.kind):
        source.error(document.line, f"this kind has no counterpart: {why}")
    elif not document.kind and at(document.body, "cniVersion"):
        source.error(document.line, "put this CNI config in a NetworkAttachmentDefinition")
    return workloads.convert(source)


def _classes(networks: list[Network], requests: list[Request]) -> Iterator[JsonObject]:
    """Each network's classes, and a template for a network that no given workload uses.

    What a class says never depends on the workloads, as those of an earlier conversion use it too.
    """
    users: dict[int, list[Request]] = {}
    for request in claims.with_bonds(requests):
        users.setdefault(id(request.network), []).append(request)
    for network in networks:
        own = users.get(id(network), [])
        if network.bond_ports and not own:
            why = "a bond over a pod's other interfaces is part of its claim: give the workload too"
            network.source.error(network.line, why)
        if not network.selectors:
            continue
        is_open = _shares_subnets(network, networks)
        configs = {network.class_name: network.parameters()}
        for request in own:
            configs.setdefault(request.class_name, request.second_class)
        for name, parameters in configs.items():
            opening = {"reserveSubnets": False} if is_open else {}
            yield _class(name, network.selectors, parameters | opening)
        if not own:
            is_one_link = network.has_link and network.count == 1
            interface = {"name": network.named_interface or "net1"} if is_one_link else {}
            only = Request(network, network.count, interface=interface)
            yield _template(Template(network.name, network.namespace, [only]))


def _shares_subnets(network: Network, networks: list[Network]) -> bool:
    """Whether a pod's `ips` may name an address of its subnets by way of another class."""
    if network.addresses:
        return True

    def is_beside(other: Network) -> bool:
        same_parent = network.shared_link and other.shared_link == network.shared_link
        return bool(same_parent or other.selectors == network.selectors)

    return "ipam" in network.config and any(
        other.ipam_type == "static" and is_beside(other) for other in networks
    )


def _class(name: str, selectors: list[str], parameters: JsonObject) -> JsonObject:
    expression = " &&\n".join([f'device.driver == "{DRIVER}"', *selectors])
    config = [{"opaque": {"driver": DRIVER, "parameters": parameters}}] if parameters else []
    spec = {"selectors": [{"cel": {"expression": expression}}], **omit_empty(config=config)}
    return {"apiVersion": _API, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def _template(template: Template) -> JsonObject:
    return {
        "apiVersion": _API,
        "kind": "ResourceClaimTemplate",
        "metadata": omit_empty(name=template.name, namespace=template.namespace),
        "spec": {"spec": {"devices": claims.devices(template.requests)}},
    }


def _chart_values(
    networks: list[Network], resources: Resources, network_status: bool
) -> JsonObject:
    converted = [network for network in networks if network.is_converted]
    args = omit_empty(
        share=share_expression({network.shared_link for network in converted} - {""}),
        publishVFIO=resources.has_bound_vfs or None,
        sriovVFs=resources.vf_rules,
        networkStatus=network_status or None,
    )
    return omit_empty(args=args)


def _report_on_networks(networks: list[Network], requests: list[Request]) -> None:
    """Report what shows only when all the networks and workloads are known."""
    converted = [network for network in networks if network.is_converted]
    requests = claims.with_bonds(requests)
    used = {id(request.network) for request in requests}
    taking = {id(request.network) for request in requests if claims.default_versions(request)}
    for network in converted:
        by_itself = id(network) not in used and claims.default_versions(Request(network))
        if by_itself or id(network) in taking:
            network.source.warn(
                network.line,
                "it takes its pods' default route. Unless the Nodes' podCIDRs or eth0's routes "
                "tell the pod subnet, its pods are refused until args.clusterSubnets has that",
            )
