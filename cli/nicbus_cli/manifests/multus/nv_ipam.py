"""NVIDIA's nv-ipam: its IPPool and CIDRPool objects, and the networks that name them."""

import contextlib
import ipaddress
from typing import NamedTuple

from nicbus.config.addresses import ANYWHERE
from nicbus_cli.manifests.multus import nodes
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.routing import PER_NODE, Route, Subnet
from nicbus_cli.manifests.multus.source import InputObject, Source
from nicbus_cli.manifests.objects import at, text_at

_GROUP = "nv-ipam.nvidia.com/"
_KINDS = {"ippool": "IPPool", "cidrpool": "CIDRPool"}


class _Pool(NamedTuple):
    subnet: Subnet
    range: JsonObject
    routes: list[Route]
    is_converted: bool


class NvPools:
    def __init__(self) -> None:
        self._pools: dict[tuple[str, str], _Pool] = {}  # By kind and name.

    def read(self, source: Source) -> bool:
        """False if the object is no pool of nv-ipam's. Other projects have an IPPool too."""
        document = source.document
        is_ours = text_at(document.body, "apiVersion").startswith(_GROUP)
        if not is_ours or document.kind not in _KINDS.values():
            return False
        spec = source.wrap(at(document.body, "spec"))
        if document.kind == "IPPool":
            subnet, fields = _read_ip_pool(spec)
        else:
            subnet, fields = _read_cidr_pool(spec)
            status = source.wrap(at(document.body, "status"))
            _report_blocks(spec, status.children("allocations"), fields)
        spans = spec.children("exclusions")
        fields |= omit_empty(
            exclude=[f"{span.text('startIP')}-{span.text('endIP')}" for span in spans],
            when=nodes.condition(spec.child("nodeSelector")),
        )
        destinations = [route.text("dst") for route in spec.children("routes")]
        if spec.flag("defaultGateway"):
            destinations.append(ANYWHERE[subnet.version])
        routes = [Route(destination, subnet.gateway) for destination in destinations]
        unsupported = {"perNodeExclusions": "a range excludes addresses, not places in each block"}
        spec.report_unused("nv-ipam", unsupported=unsupported)
        pool = _Pool(subnet, fields, routes, is_converted=not source.errors)
        if self._pools.setdefault((document.kind, document.name), pool) != pool:
            source.error(document.line, "another pool has this name: convert them apart")
        return True

    def apply(self, ipam: InputObject, network: Network, cni_name: str) -> None:
        """Give the network one address from each pool that it names."""
        if not (kind := _KINDS.get(ipam.text("poolType").lower() or "ippool")):
            ipam.error("poolType", "use ippool or cidrpool")
            return
        for name in map(str.strip, (ipam.text("poolName") or cni_name).split(",")):
            if (pool := self._pools.get((kind, name))) is None:
                ipam.error("poolName", f"give nv-ipam's {kind} {name} too")
            elif not pool.is_converted:
                ipam.error("poolName", f"the {kind} {name} was not converted")
            else:
                section = network.config.setdefault("ipam", {"allowRequests": True, "ranges": []})
                section["ranges"].append(dict(pool.range))
                network.pools.append(pool.subnet)
                network.routing.routes += pool.routes


def _read_ip_pool(spec: InputObject) -> tuple[Subnet, JsonObject]:
    """All nodes share the subnet. Their blocks of it only spare nv-ipam a lock for each address."""
    spec.number("perNodeBlockSize")
    subnet = Subnet(spec.text("subnet"), spec.text("gateway"), is_pool=True)
    return subnet, {"subnet": subnet.cidr} | omit_empty(gateway=subnet.gateway)


def _read_cidr_pool(spec: InputObject) -> tuple[Subnet, JsonObject]:
    cidr, index = spec.text("cidr"), spec.number("gatewayIndex")
    if (length := spec.number("perNodeNetworkPrefix")) is None:
        spec.error("perNodeNetworkPrefix", "give the prefix length of a node's block")
    if index is not None and all(route.peek("dst") != cidr for route in spec.children("routes")):
        why = f"pods also get a route to all of {cidr} by that gateway: add it to the pool's routes"
        spec.guess("gatewayIndex", why)
    fields = {"subnet": cidr} | omit_empty(perNodePrefix=length, gatewayIndex=index)
    return Subnet(cidr, "" if index is None else PER_NODE, is_pool=True), fields


def _report_blocks(spec: InputObject, given_out: list[InputObject], fields: JsonObject) -> None:
    """A node's block is the one at its index, so a label keeps the block that its switch routes."""
    labels = {}
    for entry in (*given_out, *spec.children("staticAllocations")):
        node, index = entry.text("nodeName"), None
        with contextlib.suppress(ValueError, LookupError, TypeError):
            whole = ipaddress.ip_network(fields["subnet"])
            block = ipaddress.ip_network(entry.text("prefix"))
            if block[0] in whole and block.prefixlen == fields["perNodePrefix"]:
                usual = str(block[fields["gatewayIndex"]]) if "gatewayIndex" in fields else ""
                if entry.text("gateway") not in ("", usual):
                    entry.lost("gateway", "each block's gateway is at the pool's gatewayIndex")
                index = (int(block[0]) - int(whole[0])) // block.num_addresses
        if index is None:
            entry.error("prefix", "use one of the pool's blocks")
        elif not node:
            entry.lost("prefix", "nicbus keeps no block back from the nodes")
        else:
            labels[node] = index
    if labels:
        listed = ", ".join(f"{node} to {index}" for node, index in labels.items())
        spec.warn("cidr", f"to keep their blocks, set the label dra.net/node-index of {listed}")
    else:
        why = "a node may get another block than it has now: choose it by the label"
        spec.warn("cidr", f"{why} dra.net/node-index")
