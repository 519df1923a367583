"""What a pod's plan says of one connection, and by which rule."""

from collections.abc import Mapping
from typing import NamedTuple

from nicbus.bus.policy_messages import Protocol
from nicbus.policy.model import Direction, has_address
from nicbus.policy.peers import ANY_PORT, Peer, Place
from nicbus.policy.plan import Allowance, Plan


class Connection(NamedTuple):
    """As one of its ends sees it."""

    direction: Direction
    protocol: Protocol
    port: int  # The receiver's.
    peer: Peer  # The other end.
    peer_address: str
    peer_namespace_labels: Mapping[str, str]


class Verdict(NamedTuple):
    isolated_by: tuple[str, ...] = ()  # The names of policies.
    allowed_by: Allowance | None = None

    @property
    def is_allowed(self) -> bool:
        return not self.isolated_by or self.allowed_by is not None


def verdict_on(plan: Plan, place: Place, connection: Connection) -> Verdict:
    """`place` is that of the pod's own interface."""
    for link, directions in plan.links.items():
        if link.place == place and (isolation := directions.get(connection.direction)):
            allowing = (item for item in isolation.allowances if _allows(item, connection))
            return Verdict(isolation.policies, next(allowing, None))
    return Verdict()


def _allows(allowance: Allowance, connection: Connection) -> bool:
    address, numbers = connection.peer_address, []
    if allowance.query:
        selected = allowance.query.select(connection.peer, connection.peer_namespace_labels)
        numbers = [number for number, selected_address in selected if selected_address == address]
    if has_address(allowance.cidrs, address):
        numbers.append(ANY_PORT)
    return any(
        not ports
        or any(
            p.protocol == connection.protocol and p.first <= connection.port <= p.last
            for p in ports
        )
        for ports in map(allowance.ports_for, numbers)
    )
