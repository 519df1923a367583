"""Reads the resources, then the networks, then the workloads, and gathers the result."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from nicbus_cli.manifests.files import File, faults_of
from nicbus_cli.manifests.multus import claims, definitions
from nicbus_cli.manifests.multus.annotation import NETWORKS
from nicbus_cli.manifests.multus.claims import Request
from nicbus_cli.manifests.multus.definitions import Networks
from nicbus_cli.manifests.multus.network import Network, Plain, said
from nicbus_cli.manifests.multus.resources import Resources
from nicbus_cli.manifests.multus.source import Source, Text
from nicbus_cli.manifests.multus.workloads import Template, Workloads
from nicbus_cli.manifests.objects import Finding, at, maps_at, text_at

_API = "resource.k8s.io/v1"
_NO_COUNTERPART = {
    "MultiNetworkPolicy": "nicbus does not filter traffic",
    "SriovIBNetwork": "claim the InfiniBand VF with a class of your own",
    "OVSNetwork": "nicbus makes no ports of Open vSwitch",
    **dict.fromkeys(
        ("MacvlanNetwork", "HostDeviceNetwork", "IPoIBNetwork"),
        "convert the NetworkAttachmentDefinition that its operator makes of it",
    ),
}


class Result(NamedTuple):
    objects: list[object]
    values: Plain  # The chart's.
    findings: list[Finding]
    unchanged: int


def convert(files: list[File]) -> Result:
    findings = [fault for file in files for fault in faults_of(file, "cni.cncf.io", "sriov")]
    texts = {file.name: Text(file.text) for file in files}
    sources = [Source(one, texts[file.name], findings) for file in files for one in file.documents]
    resources = Resources()
    networks = Networks(resources)
    workloads = Workloads(networks)
    sources = [source for source in sources if not _read_resources(source, resources)]
    for source in sources:
        if source.document.kind in definitions.KINDS:
            networks.read(source)
    others = [one for one in sources if one.document.kind not in definitions.KINDS]
    changed, unchanged = [], 0
    owners = {(one.document.kind, one.document.namespace, one.document.name) for one in others}
    for source in others:
        said_before = len(findings)
        if not _is_owned(source, owners) and (templates := _read_other(source, workloads)):
            changed.append((templates, source.document.body))
        else:
            unchanged += all(one.level != "error" for one in findings[said_before:])
    for name, resource in resources.by_name.items():
        if name not in resources.used:
            workloads.of_resource(f"{resource.prefix or 'intel.com'}/{name}")
    classes = [*networks.by_class.values(), *workloads.of_resources.values()]
    requests = [one for made in workloads.templates.values() for one in made.requests]
    objects = list[object](_classes(classes, requests))
    for templates, body in changed:
        objects += [*map(_template, templates), body]
    values = _values(classes, requests, resources, workloads.reads_network_status)
    return Result(objects, values, findings, unchanged)


def _read_resources(source: Source, resources: Resources) -> bool:
    """False for an object that defines none."""
    document = source.document
    if document.kind == "SriovNetworkNodePolicy":
        spec = source.settings(at(document.body, "spec"))
        if spec.peek("resourceName"):  # The operator's own default has none.
            resources.read_policy(spec)
        return True
    data = source.settings(at(document.body, "data") if document.kind == "ConfigMap" else None)
    keys = [key for key in data if '"resourceList"' in str(data.peek(key))]
    for key in keys:
        resources.read_list(data.decoded(key))
    if is_bare := bool(not document.kind and at(document.body, "resourceList")):
        resources.read_list(source.settings(document.body))
    return bool(keys) or is_bare


def _is_owned(source: Source, owners: set[tuple[str, str, str]]) -> bool:
    """By a controller, or by another object that was given, as in `kubectl get all`."""
    document = source.document
    for one in maps_at(document.body, "metadata", "ownerReferences"):
        kind, name = text_at(one, "kind"), text_at(one, "name")
        if (kind, document.namespace, name) in owners:
            return True
        if document.kind == "Pod" and one.get("controller") is True:
            if text_at(document.body, "metadata", "annotations", NETWORKS):
                source.warn(one.line, f"left as it is: convert the workload behind {kind} {name}")
            return True
    return False


def _read_other(source: Source, workloads: Workloads) -> list[Template]:
    document = source.document
    if why := _NO_COUNTERPART.get(document.kind):
        source.lost(document.line, f"this kind has no counterpart: {why}")
    elif not document.kind and at(document.body, "cniVersion"):
        source.lost(document.line, "put this CNI config in a NetworkAttachmentDefinition")
    return workloads.convert(source)


def _classes(networks: list[Network], requests: list[Request]) -> Iterator[Plain]:
    """Each with a template of its own if no workload that was given uses it. What a class says
    never depends on the workloads: those of an earlier conversion use it too."""
    users: dict[int, list[Request]] = {}
    for request in claims.with_bonds(requests):
        users.setdefault(id(request.network), []).append(request)
    for network in networks:
        own = users.get(id(network), [])
        if network.ports and not own:
            why = "a bond over a pod's other interfaces is part of its claim: give the workload too"
            network.source.lost(network.line, why)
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
            interface = {"name": "net1"} if network.has_link and network.count == 1 else {}
            only = Request(
                network, network.count, interface=interface, egress_bps=network.egress_bps
            )
            yield _template(Template(network.name, network.namespace, [only]))


def _shares_subnets(network: Network, networks: list[Network]) -> bool:
    """Whether a pod's `ips` may name an address of its subnets by way of another class."""
    if network.addresses:
        return True

    def is_beside(other: Network) -> bool:
        same_parent = network.shares and other.shares == network.shares
        return bool(same_parent or other.selectors == network.selectors)

    return "ipam" in network.config and any(n.is_static and is_beside(n) for n in networks)


def _class(name: str, selectors: list[str], parameters: Plain) -> Plain:
    expression = " &&\n".join(['device.driver == "dra.net"', *selectors])
    config = [{"opaque": {"driver": "dra.net", "parameters": parameters}}] if parameters else []
    spec = {"selectors": [{"cel": {"expression": expression}}], **said(config=config)}
    return {"apiVersion": _API, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def _template(template: Template) -> Plain:
    return {
        "apiVersion": _API,
        "kind": "ResourceClaimTemplate",
        "metadata": said(name=template.name, namespace=template.namespace),
        "spec": {"spec": {"devices": claims.devices(template.requests)}},
    }


def _values(
    networks: list[Network], requests: list[Request], resources: Resources, network_status: bool
) -> Plain:
    converted = [one for one in networks if one.is_converted]
    shared = sorted({one.shares for one in converted} - {""})
    used = {id(one.network) for one in claims.with_bonds(requests)}
    taking = {
        id(one.network) for one in claims.with_bonds(requests) if claims.takes_default_route(one)
    }
    with_macvlans = {one.shares for one in converted if one.interface.get("type") == "Macvlan"}
    for network in converted:
        if network.interface.get("type") == "IPVLAN" and network.shares in with_macvlans:
            why = f"{network.shares} has a macvlan network too, and a node can't have pods of both"
            network.source.warn(network.line, why)
        for name in sorted(set(network.moves) & set(shared)):
            why = f"{name} is another network's parent, and a shared link is never moved"
            network.source.lost(network.line, why)
        by_itself = id(network) not in used and claims.takes_default_route(Request(network))
        if by_itself or id(network) in taking:
            network.source.warn(
                network.line,
                "it takes its pods' default route. Unless the Nodes' podCIDRs or eth0's routes "
                "tell the pod subnet, its pods are refused until args.clusterSubnets has that",
            )
    share = f'attributes["dra.net/ifName"].StringValue in {json.dumps(shared)}' if shared else ""
    args = said(
        share=share,
        publishVFIO=resources.has_bound_vfs or None,
        sriovVFs=resources.vf_rules,
        networkStatus=network_status or None,
    )
    return said(args=args)
