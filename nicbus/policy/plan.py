"""From a namespace's policies to what each interface of one pod allows.

A plan names its peers by queries, so it stays the same as they come and go.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from nicbus.bus.policy_messages import InterfaceRules, PodRules, Ports, Rule, Version
from nicbus.kube.claims import Claim
from nicbus.networks.interfaces import interfaces_of
from nicbus.policy.model import DIRECTIONS, Cidr, Direction, PodPeer, Policy, PolicyRule
from nicbus.policy.peers import ANY_PORT, PeerQuery, Place
from nicbus.policy.pods import PolicyPod

# For one pod. Every pod on the node waits while the plugin and netagent work on these.
MAX_ALLOWANCES = 1024
MAX_QUERIES = 128
MAX_CIDRS_AND_PORTS = 16384

# A query's addresses, by the number of its named port or else under ANY_PORT.
Answer = Mapping[int, Collection[str]]


class Link(NamedTuple):
    """One allocated device of the pod."""

    claim_uid: str
    request: str
    pool: str
    device: str
    share_id: str
    place: Place


class Allowance(NamedTuple):
    """What one rule of a policy allows, or a part of that."""

    policy: str
    place: str  # The rule's, in the policy.
    cidrs: tuple[Cidr, ...]
    query: PeerQuery | None
    ports: tuple[Ports, ...]  # Empty for every protocol, unless the query has a named port.

    def ports_for(self, number: int) -> tuple[Ports, ...]:
        """The ports that are open to the addresses which the query gives under this number."""
        if self.query and self.query.named_port:
            return (Ports(self.query.named_port.protocol, number, number),)
        return self.ports


class Isolation(NamedTuple):
    """One direction of one interface, which some policy has closed."""

    policies: tuple[str, ...]
    allowances: tuple[Allowance, ...]


class Plan(NamedTuple):
    """An interface or a direction that is left out is open."""

    links: Mapping[Link, Mapping[Direction, Isolation]]
    faults: tuple[str, ...] = ()  # The plan allows no more than the policies can have meant.

    @property
    def allowances(self) -> Iterator[Allowance]:
        for directions in self.links.values():
            for isolation in directions.values():
                yield from isolation.allowances

    @property
    def queries(self) -> set[PeerQuery]:
        return {allowance.query for allowance in self.allowances if allowance.query}


def links_of(claim: Claim, spaces: Mapping[tuple[str, str, str, str, str], str]) -> Iterator[Link]:
    """`spaces` has what the node knows better than the claim, by a link's first five fields."""
    for result, interface in zip(claim.to_attach(), interfaces_of(claim), strict=True):
        key = (claim.metadata.uid, result.request, result.pool, result.device, result.share_id)
        yield Link(*key, Place.of(interface.device_class, spaces.get(key, interface.space)))


def selecting(policies: Iterable[Policy], pod: PolicyPod) -> list[Policy]:
    meta = pod.metadata
    return [
        policy
        for policy in sorted(policies, key=lambda policy: policy.name)
        if policy.namespace == meta.namespace and policy.pod_selector.matches(meta.labels)
    ]


def plan_for(pod: PolicyPod, links: Iterable[Link], policies: Iterable[Policy]) -> Plan:
    policies, planned = selecting(policies, pod), {}
    faults: list[str] = []
    for link in links:
        binding = [policy for policy in policies if policy.networks & link.place.names]
        faults += (
            f"MultiNetworkPolicy {policy.name} is invalid: {policy.faults[0]}"
            for policy in binding
            if policy.faults
        )
        isolations = {way: _isolation(pod, link.place, way, binding) for way in DIRECTIONS}
        if closed := {way: item for way, item in isolations.items() if item.policies}:
            planned[link] = closed
    return _within_limits(Plan(planned, tuple(dict.fromkeys(faults))))


def _isolation(
    pod: PolicyPod, place: Place, direction: Direction, policies: list[Policy]
) -> Isolation:
    isolating = [policy for policy in policies if direction in policy.rules]
    allowances = (
        allowance
        for policy in isolating
        for rule in policy.rules[direction]
        for allowance in _allowances(pod, place, direction, policy, rule)
    )
    return Isolation(tuple(policy.name for policy in isolating), tuple(allowances))


def _allowances(
    pod: PolicyPod, place: Place, direction: Direction, policy: Policy, rule: PolicyRule
) -> Iterator[Allowance]:
    """A named port is the receiver's: this pod's on the way in, and each peer's on the way out."""
    query = PeerQuery(rule.pod_peers, policy.networks, place) if rule.pod_peers else None
    ports = list(rule.ports)
    for port in rule.named_ports:
        if direction == "ingress":
            ports += (Ports(port.protocol, number, number) for number in pod.port_numbers(*port))
            continue
        if query:
            yield Allowance(policy.name, rule.place, (), query._replace(named_port=port), ())
        if rule.cidrs:
            in_blocks = PeerQuery((PodPeer(""),), policy.networks, place, port, rule.cidrs)
            yield Allowance(policy.name, rule.place, (), in_blocks, ())
    if (ports or not rule.named_ports) and (query or rule.cidrs):
        yield Allowance(policy.name, rule.place, rule.cidrs, query, tuple(ports))


def _within_limits(plan: Plan) -> Plan:
    allowances = list(plan.allowances)
    entries = sum(len(allowance.cidrs) + len(allowance.ports) for allowance in allowances)
    for count, limit, what in (
        (len(allowances), MAX_ALLOWANCES, "rules"),
        (len(plan.queries), MAX_QUERIES, "different selections of peers"),
        (entries, MAX_CIDRS_AND_PORTS, "CIDRs and ports"),
    ):
        if count > limit:
            closed = {
                link: {way: item._replace(allowances=()) for way, item in directions.items()}
                for link, directions in plan.links.items()
            }
            return Plan(closed, (f"the pod's policies come to {count} {what}, of at most {limit}",))
    return plan


def set_name(query: PeerQuery, number: int) -> str:
    """The same in every process, so that a restart changes no rule."""
    here = query.seen_from
    ordered = query._replace(networks=frozenset(), seen_from=Place(frozenset(), here.space))
    text = repr((ordered, sorted(query.networks), sorted(here.names), number))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def rules_of(plan: Plan, answer: Callable[[PeerQuery], Answer], version: Version) -> PodRules:
    """The plan with its peers filled in, for netagent."""
    peer_sets: dict[str, tuple[str, ...]] = {}

    def rules(allowance: Allowance) -> Iterator[Rule]:
        cidrs = tuple(map(str, allowance.cidrs))
        if (query := allowance.query) is None:
            yield Rule("", cidrs, allowance.ports)
            return
        by_number = answer(query)
        for number in sorted(by_number) if query.named_port else [ANY_PORT]:
            if (name := set_name(query, number)) not in peer_sets:
                peer_sets[name] = tuple(by_number.get(number, ()))
            yield Rule(name, cidrs, allowance.ports_for(number))

    def rules_in(isolation: Isolation | None) -> tuple[Rule, ...] | None:
        if isolation is None:
            return None
        return tuple(dict.fromkeys(rule for item in isolation.allowances for rule in rules(item)))

    interfaces = tuple(
        InterfaceRules(
            *(link.claim_uid, link.request, link.pool, link.device, link.share_id),
            ingress=rules_in(directions.get("ingress")),
            egress=rules_in(directions.get("egress")),
        )
        for link, directions in plan.links.items()
    )
    return PodRules(version, interfaces, peer_sets)
