"""Pods as the peers of a policy: the addresses that they have, and those that a rule selects."""

import functools
import ipaddress
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import msgspec

from nicbus import DRIVER
from nicbus.kube.claims import Claim, StatusEntry
from nicbus.networks.interfaces import Interface, interfaces_of
from nicbus.policy import policy_for
from nicbus.policy.model import Cidr, NamedPort, PodPeer, has_address
from nicbus.policy.pods import PolicyPod

ANY_PORT = 0  # In place of a number, where a query has no named port.
_MAX_ADDRESSES = 64  # Of one entry of `network-status`.


class Place(NamedTuple):
    """Where an interface is plugged in."""

    names: frozenset[str]  # By which `policy-for` can mean it.
    space: str | None  # Its address space, which is not known for an interface of Multus's.

    @staticmethod
    @functools.lru_cache(maxsize=256)  # Thousands of peers share one object.
    def of(device_class: str, space: str) -> "Place":
        return Place(policy_for.names_of_interface(space or device_class, device_class), space)


class Endpoint(NamedTuple):
    """An interface that is in its pod now."""

    place: Place
    name: str
    addresses: tuple[str, ...]  # Bare, and in their canonical form.


class Peer(NamedTuple):
    pod: PolicyPod
    endpoints: tuple[Endpoint, ...]

    @classmethod
    def of(cls, pod: PolicyPod, claims: Iterable[Claim]) -> "Peer":
        """`claims` are those that the pod names."""
        if not pod.may_have_addresses:
            return cls(pod, ())
        return cls(pod, (*_claimed(pod, claims), *_of_multus(pod)))

    @property
    def addresses(self) -> set[str]:
        return {address for endpoint in self.endpoints for address in endpoint.addresses}


class PeerQuery(NamedTuple):
    """The pods' addresses that a rule allows on one interface."""

    pod_peers: tuple[PodPeer, ...]
    networks: frozenset[str]  # The policy's.
    seen_from: Place
    named_port: NamedPort | None = None  # Only pods that have it count.
    within: tuple[Cidr, ...] | None = None

    def select(
        self, peer: Peer, namespace_labels: Mapping[str, str] | None
    ) -> set[tuple[int, str]]:
        """Pairs of the named port's number, or else ANY_PORT, and an address."""
        meta = peer.pod.metadata
        if not any(
            entry.covers(meta.namespace, namespace_labels) and entry.pods.matches(meta.labels)
            for entry in self.pod_peers
        ):
            return set()
        numbers = peer.pod.port_numbers(*self.named_port) if self.named_port else [ANY_PORT]
        return {
            (number, address)
            for endpoint in peer.endpoints
            if self._reaches(endpoint.place)
            for address in endpoint.addresses
            if self.within is None or has_address(self.within, address)
            for number in numbers
        }

    def _reaches(self, place: Place) -> bool:
        """An address of another address space may be a stranger's on this interface."""
        here = self.seen_from
        if place.space not in (None, here.space):
            return False
        if not place.names.isdisjoint(here.names):
            return True
        return not here.space and not place.names.isdisjoint(self.networks)


def _claimed(pod: PolicyPod, claims: Iterable[Claim]) -> Iterator[Endpoint]:
    """An address that the workload has added is left out, as it could be anybody's."""
    for claim in claims:
        for result, interface in zip(claim.to_attach(), interfaces_of(claim), strict=True):
            entry = claim.status_of(result)
            if claim.is_reserved_for(pod.metadata.uid) and _is_held_by(pod, interface, entry):
                given = (cidr for cidr in interface.addresses if cidr not in entry.added_ips)
                place = Place.of(interface.device_class, interface.space)
                yield Endpoint(place, interface.name, _bare(given))


def _is_held_by(pod: PolicyPod, interface: Interface, entry: StatusEntry) -> bool:
    """Several pods may name a claim, and one has its devices. Release 0.1 does not say which."""
    if entry.data and entry.data.pod_uid:
        return bool(entry.data.pod_uid == pod.metadata.uid)
    is_likely = interface.pod is not None or pod.status.phase == "Running"
    return is_likely and interface.node == pod.spec.node_name


class _MultusEntry(msgspec.Struct):
    name: str = ""
    interface: str = ""
    ips: tuple[str, ...] | None = None
    default: bool = False
    claim: str = msgspec.field(default="", name=f"{DRIVER}/claim")


def _of_multus(pod: PolicyPod) -> Iterator[Endpoint]:
    """Whoever may edit a pod can write its `network-status`, unless admission forbids it.

    The chart forbids it for pods that have the `networks` annotation, so no other pod's counts.
    """
    annotations = pod.metadata.annotations
    if not (annotations.networks and annotations.network_status):
        return
    try:
        entries = msgspec.json.decode(annotations.network_status, type=list[_MultusEntry])
    except (msgspec.DecodeError, RecursionError):
        return
    for entry in entries:
        if not (entry.default or entry.claim):  # Those are eth0, and nicbus's own interfaces.
            names = policy_for.names_meant_by(entry.name, pod.metadata.namespace)
            addresses = _bare((entry.ips or ())[:_MAX_ADDRESSES])
            yield Endpoint(Place(names, None), entry.interface, addresses)


def _bare(texts: Iterable[str]) -> tuple[str, ...]:
    addresses = []
    for text in texts:
        try:
            address = ipaddress.ip_address(text.partition("/")[0])
        except ValueError:
            continue
        if not (address.is_multicast or address.is_unspecified or "%" in text):
            addresses.append(str(address))
    return tuple(addresses)
