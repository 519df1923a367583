"""`explain pod/A --to pod/B:PORT`: whether MultiNetworkPolicies allow a connection, and why.

It works the rules out as the nodes do, from the API server. It sends no packet.
"""

import argparse
import asyncio
import ipaddress
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_args

from nicbus.base.errors import Fatal
from nicbus.base.text import escape, some
from nicbus.bus.policy_messages import Protocol
from nicbus.kube import network_policies
from nicbus.kube.claims import Claim
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.names import is_dns_label, is_dns_subdomain
from nicbus.kube.network_policies import StoredPolicy
from nicbus.kube.objects import LabelledObject
from nicbus.kube.paths import CORE, claim_path, path_of
from nicbus.policy.model import Direction, Policy
from nicbus.policy.parse import parse_stored
from nicbus.policy.peers import Endpoint, Peer
from nicbus.policy.plan import Link, Plan, links_of, plan_for, selecting
from nicbus.policy.pods import PolicyPod
from nicbus.policy.verdict import Connection, verdict_on
from nicbus_cli.cluster.reader import Cluster

FORM = "pod/[NAMESPACE/]NAME:PORT[/PROTOCOL]"
_TARGET = re.compile(r"(?:pods?|po)/(?:([^/:]+)/)?([^/:]+):([a-z0-9-]{1,15})(?:/(\w+))?", re.ASCII)


class Target(NamedTuple):
    namespace: str  # Empty for the sender's.
    name: str
    port: str  # A number, or the name of one of the pod's ports.
    protocol: Protocol


def target(text: str) -> Target:
    """The value of --to."""
    parts = _TARGET.fullmatch(text)
    if not (parts and is_dns_label(parts[1] or "default") and is_dns_subdomain(parts[2])):
        raise argparse.ArgumentTypeError(f"{text!r} is not {FORM}, such as pod/db:5432")
    protocol: Any = (parts[4] or "TCP").upper()
    if protocol not in get_args(Protocol):
        raise argparse.ArgumentTypeError(f"the protocol is {parts[4]!r}: use tcp, udp or sctp")
    if parts[3].isdecimal() and not 1 <= int(parts[3]) <= 65535:
        raise argparse.ArgumentTypeError(f"the port is {parts[3]}: use 1 to 65535")
    return Target(parts[1] or "", parts[2], parts[3], protocol)


class Answer(NamedTuple):
    #: The verdict, in one sentence.
    summary: str
    #: Some path allows it. It is null if the pods share no network.
    allowed: bool | None
    #: Each pair of addresses, with `from`, `to` and `allowed`. Its `egress` and `ingress` each have
    #: `allowed` and a `reason`.
    paths: list[dict[str, Any]]
    #: Warnings, as about a policy that names none of the pod's networks.
    notes: list[str]

    def show(self, *, wide: bool) -> None:
        lines = [self.summary]
        for path in self.paths:
            lines.append(f"{path['from']} -> {path['to']}: {_word(path['allowed'])}")
            lines += (f"  {way}: {path[way]['reason']}" for way in ("egress", "ingress"))
        print(*map(escape, (*lines, *self.notes)), sep="\n")


class _End(NamedTuple):
    peer: Peer
    plan: Plan
    namespace_labels: Mapping[str, str]
    idle_policies: list[str]  # They select the pod, and name none of its networks.

    def __str__(self) -> str:
        return f"pod {self.peer.pod.metadata}"


class _Address(NamedTuple):
    end: _End
    endpoint: Endpoint
    address: str

    def __str__(self) -> str:
        return f"{self.address} ({self.endpoint.name})"


async def explain(cluster: Cluster, namespace: str, name: str, to: Target) -> Answer:
    sender = await _read_end(cluster, namespace, name)
    receiver = await _read_end(cluster, to.namespace or namespace, to.name)
    port = _port_number(receiver, to)
    what = f"{to.protocol} from {sender} to port {port} of {receiver}"
    notes = [note for end in (sender, receiver) for note in _notes(end)]
    if sender.peer.pod.metadata.uid == receiver.peer.pod.metadata.uid:
        return Answer(f"{what} is allowed: no policy keeps a pod from itself.", True, [], [])
    paths = [_judge(*pair, to.protocol, port) for pair in _pairs(sender, receiver)]
    if not paths:
        lacking = [str(end) for end in (sender, receiver) if not end.peer.addresses]
        why = f"{' and '.join(lacking)} {'have' if lacking[1:] else 'has'} no address on one now"
        why = why if lacking else "they have no network and IP version in common"
        return Answer(f"{what} takes no claimed network: {why}.", None, [], notes)
    outcomes = {path["allowed"] for path in paths}
    word = "allowed on some paths only" if len(outcomes) > 1 else _word(True in outcomes)
    return Answer(f"{what} is {word}.", True in outcomes, paths, list(dict.fromkeys(notes)))


def _word(is_allowed: bool) -> str:
    return "allowed" if is_allowed else "denied"


async def _read_end(cluster: Cluster, namespace: str, name: str) -> _End:
    if (pod := await cluster.find(path_of(CORE, "pods", namespace, name), PolicyPod)) is None:
        raise Fatal(f"there is no pod {name} in namespace {namespace}")
    reads = (cluster.find(claim_path(namespace, claim), Claim) for claim in sorted(pod.claim_names))
    claims = [claim for claim in await asyncio.gather(*reads) if claim]
    path = path_of(network_policies.API, network_policies.RESOURCE, namespace)
    stored = await unless_gone(cluster.listed(path, StoredPolicy)) or []
    links = [link for claim in claims for link in links_of(claim, {})]
    policies, peer = selecting(map(parse_stored, stored), pod), Peer.of(pod, claims)
    labels = await _namespace_labels(cluster, namespace)
    return _End(peer, plan_for(pod, links, policies), labels, _idle(policies, peer, links))


def _idle(policies: list[Policy], peer: Peer, links: list[Link]) -> list[str]:
    places = [*(link.place for link in links), *(endpoint.place for endpoint in peer.endpoints)]
    names = {name for place in places for name in place.names}
    return [policy.name for policy in policies if names and names.isdisjoint(policy.networks)]


async def _namespace_labels(cluster: Cluster, name: str) -> Mapping[str, str]:
    try:
        namespace = await cluster.api.get(f"{CORE}/namespaces/{name}", type=LabelledObject)
    except ApiError as error:
        if error.status != 403:
            raise
        if (what := f"the labels of namespace {name}") not in cluster.unread:
            cluster.unread.append(what)
        return {"kubernetes.io/metadata.name": name}
    return namespace.metadata.labels


def _port_number(receiver: _End, to: Target) -> int:
    if to.port.isdecimal():
        return int(to.port)
    if not (numbers := receiver.peer.pod.port_numbers(to.protocol, to.port)):
        raise Fatal(f"{receiver} has no {to.protocol} port named {to.port}")
    return numbers[0]


def _pairs(sender: _End, receiver: _End) -> list[tuple[_Address, _Address]]:
    """Those on one network, or else those that a router may join."""
    pairs = [
        (source, destination)
        for source in _addresses(sender)
        for destination in _addresses(receiver)
        if len({ipaddress.ip_address(end.address).version for end in (source, destination)}) == 1
    ]
    places = [(source.endpoint.place, destination.endpoint.place) for source, destination in pairs]
    near = [pair for pair, (a, b) in zip(pairs, places, strict=True) if a.names & b.names]
    return near or [
        pair for pair, (a, b) in zip(pairs, places, strict=True) if not (a.space or b.space)
    ]


def _addresses(end: _End) -> list[_Address]:
    endpoints = dict.fromkeys(end.peer.endpoints)  # A bond's ports all report the bond.
    return [_Address(end, item, address) for item in endpoints for address in item.addresses]


def _judge(
    source: _Address, destination: _Address, protocol: Protocol, port: int
) -> dict[str, Any]:
    egress = _side(source, destination, "egress", protocol, port)
    ingress = _side(destination, source, "ingress", protocol, port)
    is_near = source.endpoint.place.names & destination.endpoint.place.names
    return {
        "from": str(source),
        "to": str(destination) + ("" if is_near else ", if a router joins their networks"),
        "allowed": egress["allowed"] and ingress["allowed"],
        "egress": egress,
        "ingress": ingress,
    }


def _side(
    own: _Address, other: _Address, direction: Direction, protocol: Protocol, port: int
) -> dict[str, Any]:
    peer = other.end
    connection = Connection(
        direction, protocol, port, peer.peer, other.address, peer.namespace_labels
    )
    verdict = verdict_on(own.end.plan, own.endpoint.place, connection)
    rule = verdict.allowed_by
    if own.endpoint.place.space is None:
        reason = f"not nicbus's to filter, as Multus made this interface of {own.end}"
    elif rule:
        reason = f"allowed by {rule.place} of MultiNetworkPolicy {rule.policy}"
    elif verdict.isolated_by:
        way = "to" if direction == "egress" else "from"
        reason = (
            f"denied: {own.end} is isolated by MultiNetworkPolicy {some(verdict.isolated_by)}, and "
            f"no {direction} rule allows {protocol} port {port} {way} {peer} ({other.address})"
        )
    else:
        reason = f"allowed, as no policy for this network isolates the {direction} of {own.end}"
    return {
        "allowed": verdict.is_allowed,
        "isolatedBy": list(verdict.isolated_by),
        "policy": rule and rule.policy,
        "rule": rule and rule.place,
        "reason": reason,
    }


def _notes(end: _End) -> Iterator[str]:
    yield from (f"For {end}: {fault}." for fault in end.plan.faults)
    if end.idle_policies:
        yield (
            f"MultiNetworkPolicy {some(end.idle_policies)} selects {end}, but its policy-for names "
            "none of that pod's networks."
        )
    for container in end.peer.pod.all_containers if end.plan.links else ():
        if power := container.power_over_rules:
            yield f"Container {container.name} of {end} {power}, so it can get round its rules."
