"""Reads a policy's spec as Kubernetes reads a NetworkPolicy's.

A CRD may check very little, so any spec can arrive here. What Multus's own enforcer takes is taken
too: `tcp`, `ingress` as a type, a port's number as text, and host bits in a CIDR.
"""

import ipaddress
import re
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

import msgspec

from nicbus.bus.policy_messages import Ports, Protocol
from nicbus.kube.labels import LabelRequirement, LabelSelector, is_label_key, is_label_value
from nicbus.kube.network_policies import StoredPolicy
from nicbus.policy import policy_for
from nicbus.policy.model import (
    ANYWHERE,
    DIRECTIONS,
    Cidr,
    Direction,
    Fault,
    NamedPort,
    PodPeer,
    Policy,
    PolicyRule,
    Selector,
    merged,
)

T = TypeVar("T")

MAX_POLICY_BYTES = 256 * 1024
MAX_CIDRS = 4096  # Of one policy, once each `except` has split its block.
_PORT_NAME = re.compile(r"(?=.*[a-z])(?=.{1,15}$)[a-z0-9]+(-[a-z0-9]+)*")
_OPERATORS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


class _Shape(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """A field that is misspelt must not be passed over: its absence would allow more."""


class _Requirement(_Shape):
    key: str
    operator: str
    values: list[str] | None = None


class _Selector(_Shape):
    match_labels: dict[str, str] | None = None
    match_expressions: list[_Requirement] | None = None


class _Block(_Shape):
    cidr: str
    excepted: list[str] | None = msgspec.field(default=None, name="except")


class _Peer(_Shape):
    pod_selector: _Selector | None = None
    namespace_selector: _Selector | None = None
    ip_block: _Block | None = None


class _Port(_Shape):
    protocol: str | None = None
    port: int | str | None = None
    end_port: int | None = None


class _IngressRule(_Shape):
    ports: list[_Port] | None = None
    peers: list[_Peer] | None = msgspec.field(default=None, name="from")


class _EgressRule(_Shape):
    ports: list[_Port] | None = None
    peers: list[_Peer] | None = msgspec.field(default=None, name="to")


class _Spec(_Shape):
    pod_selector: Any = None
    policy_types: list[str] | None = None
    ingress: list[Any] | None = None
    egress: list[Any] | None = None


class _Invalid(Exception):
    def __init__(self, place: str, message: str) -> None:
        self.fault = Fault(place, message)


def parse_stored(stored: StoredPolicy) -> Policy:
    meta = stored.metadata
    return parse(meta.namespace, meta.name, meta.annotations.policy_for, bytes(stored.spec))


def parse(namespace: str, name: str, annotation: str, spec_json: bytes) -> Policy:
    """It raises nothing: what is wrong is in the policy's `faults`."""
    networks = policy_for.names_in(annotation, namespace)
    closed = Policy(namespace, name, networks, Selector(), dict.fromkeys(DIRECTIONS, ()))
    try:
        spec = _spec(spec_json)
        closed = closed._replace(pod_selector=_selector(spec.pod_selector, "podSelector"))
        directions = _directions(spec)
    except _Invalid as error:
        return closed._replace(faults=(error.fault,))
    reader = _RuleReader(namespace)
    # Kubernetes checks the rules of a direction that is not isolated too.
    rules = {way: tuple(reader.rules(way, getattr(spec, way) or ())) for way in DIRECTIONS}
    in_force = {direction: rules[direction] for direction in directions}
    return closed._replace(rules=in_force, faults=tuple(reader.faults))


def _spec(spec_json: bytes) -> _Spec:
    if len(spec_json) > MAX_POLICY_BYTES:
        raise _Invalid("", f"it has over {MAX_POLICY_BYTES} bytes: split it into several policies")
    try:
        return _shaped(msgspec.json.decode(spec_json), _Spec, "")
    except (msgspec.DecodeError, RecursionError) as error:
        raise _Invalid("", f"it can't be read: {error}") from None


def _shaped(value: object, shape: type[T], place: str) -> T:
    try:
        return msgspec.convert({} if value is None else value, shape)
    except msgspec.ValidationError as error:
        message, _, below = str(error).partition(" - at `$")
        raise _Invalid(f"{place}{below.rstrip('`')}".lstrip("."), message[:200]) from None


def _directions(spec: _Spec) -> list[Direction]:
    if not spec.policy_types:
        return ["ingress", "egress"] if spec.egress else ["ingress"]
    for number, policy_type in enumerate(spec.policy_types):
        if policy_type.lower() not in DIRECTIONS:
            message = f"{policy_type[:64]!r} is not Ingress or Egress"
            raise _Invalid(f"policyTypes[{number}]", message)
    return [way for way in DIRECTIONS if way in map(str.lower, spec.policy_types)]


def _selector(value: object, place: str) -> Selector:
    given = value if isinstance(value, _Selector) else _shaped(value, _Selector, place)
    equalities = (_Requirement(key, "In", [v]) for key, v in (given.match_labels or {}).items())
    requirements = [
        _requirement(item, place) for item in (*equalities, *(given.match_expressions or ()))
    ]
    terms = {_OPERATORS[r.operator].format(r.key, ",".join(r.values)) for r in requirements}
    return Selector(tuple(sorted(terms)), LabelSelector(match_expressions=tuple(requirements)))


def _requirement(given: _Requirement, place: str) -> LabelRequirement:
    key, operator, values = given.key, given.operator, tuple(sorted(set(given.values or ())))
    if not is_label_key(key):
        raise _Invalid(place, f"{key[:64]!r} can't be a label's key")
    if operator not in _OPERATORS:
        raise _Invalid(place, f"the operator {operator[:64]!r} is none of {', '.join(_OPERATORS)}")
    if bool(values) != operator.endswith("In"):
        raise _Invalid(place, f"the operator {operator} {'takes no' if values else 'needs'} values")
    for value in values:
        if not is_label_value(value):
            raise _Invalid(place, f"{value[:64]!r} can't be a label's value")
    return LabelRequirement(key=key, operator=operator, values=values)


class _RuleReader:
    def __init__(self, namespace: str) -> None:
        self.faults: list[Fault] = []
        self._namespace, self._cidrs_left = namespace, MAX_CIDRS

    def rules(self, direction: Direction, entries: list[Any] | tuple[()]) -> Iterator[PolicyRule]:
        for number, entry in enumerate(entries):
            place = f"{direction}[{number}]"
            try:
                if entry is None:
                    raise _Invalid(place, "it is empty: write {} to allow everything")
                if direction == "ingress":
                    yield self._rule(_shaped(entry, _IngressRule, place), place, "from")
                else:
                    yield self._rule(_shaped(entry, _EgressRule, place), place, "to")
            except _Invalid as error:
                self.faults.append(error.fault)

    def _rule(self, given: _IngressRule | _EgressRule, place: str, peers_key: str) -> PolicyRule:
        pod_peers, cidrs = [], [] if given.peers else list(ANYWHERE)
        for number, peer in enumerate(given.peers or ()):
            peer_place = f"{place}.{peers_key}[{number}]"
            if (peer.ip_block is None) == (peer.pod_selector is peer.namespace_selector is None):
                message = "give either ipBlock, or podSelector, namespaceSelector or both"
                raise _Invalid(peer_place, message)
            if peer.ip_block:
                cidrs += self._block(peer.ip_block, f"{peer_place}.ipBlock")
            else:
                pod_peers.append(self._pod_peer(peer, peer_place))
        ports = dict.fromkeys(
            _port(port, f"{place}.ports[{number}]") for number, port in enumerate(given.ports or ())
        )
        return PolicyRule(
            place,
            tuple(dict.fromkeys(pod_peers)),
            merged(cidrs),
            tuple(port for port in ports if isinstance(port, Ports)),
            tuple(port for port in ports if isinstance(port, NamedPort)),
        )

    def _pod_peer(self, peer: _Peer, place: str) -> PodPeer:
        return PodPeer(
            self._namespace if peer.namespace_selector is None else "",
            _selector(peer.namespace_selector, f"{place}.namespaceSelector"),
            _selector(peer.pod_selector, f"{place}.podSelector"),
        )

    def _block(self, block: _Block, place: str) -> Iterator[Cidr]:
        whole = _cidr(block.cidr, f"{place}.cidr")
        holes = [_cidr(text, f"{place}.except[{n}]") for n, text in enumerate(block.excepted or ())]
        for cidr in _without(whole, holes):
            self._cidrs_left -= 1
            if self._cidrs_left < 0:
                raise _Invalid(place, f"the policy's blocks come to over {MAX_CIDRS} CIDRs")
            yield cidr


def _cidr(text: str, place: str) -> Cidr:
    try:
        if "%" not in text:
            return ipaddress.ip_network(text, strict=False)
    except ValueError:
        pass
    raise _Invalid(place, f"{text[:64]!r} is not a CIDR such as 192.0.2.0/24")


def _without(whole: Cidr, holes: list[Cidr]) -> Iterator[Cidr]:
    """A hole that lies outside the block takes nothing away."""
    address = type(whole.network_address)
    first, last = int(whole.network_address), int(whole.broadcast_address)
    for hole in merged(hole for hole in holes if hole.version == whole.version):
        if first <= (before := min(int(hole.network_address) - 1, last)):
            yield from ipaddress.summarize_address_range(address(first), address(before))
        first = max(first, int(hole.broadcast_address) + 1)
    if first <= last:
        yield from ipaddress.summarize_address_range(address(first), address(last))


def _port(given: _Port, place: str) -> Ports | NamedPort:
    protocol: Any = "TCP" if given.protocol is None else given.protocol.upper()
    if protocol not in get_args(Protocol):
        raise _Invalid(f"{place}.protocol", f"{protocol[:64]!r} is not TCP, UDP or SCTP")
    port, end_port = given.port, given.end_port
    if isinstance(port, str) and re.fullmatch("[0-9]{1,9}", port):
        port = int(port)
    if not isinstance(port, int):
        if end_port is not None:
            raise _Invalid(f"{place}.endPort", "it needs a `port` that is a number")
        if port is not None and not _PORT_NAME.fullmatch(port):
            raise _Invalid(f"{place}.port", f"{port[:64]!r} is not a port's number or name")
        return Ports(protocol) if port is None else NamedPort(protocol, port)
    if not 1 <= port <= 65535:
        raise _Invalid(f"{place}.port", f"it is {port}: use 1 to 65535")
    if end_port is not None and not port <= end_port <= 65535:
        raise _Invalid(f"{place}.endPort", f"it is {end_port}: use {port} to 65535")
    return Ports(protocol, port, end_port or port)
