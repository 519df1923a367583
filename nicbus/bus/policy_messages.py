"""What a pod's interfaces may send and receive, as the plugin tells netagent.

The plugin has resolved every selector and port name. What is left are addresses and numbers.
"""

from typing import Literal

import msgspec

from nicbus.bus.messages import Message, Sandbox

Protocol = Literal["TCP", "UDP", "SCTP"]


class Ports(Message, frozen=True):
    """Destination ports, from `first` to `last` inclusive."""

    protocol: Protocol
    first: int = 0
    last: int = 65535


class Rule(Message, frozen=True):
    """Allows connections whose other end is in the peer set or in one of the CIDRs."""

    peer_set: str = ""  # A key of `PodRules.peer_sets`, or empty for no set.
    cidrs: tuple[str, ...] = ()  # Of both families. They do not overlap.
    ports: tuple[Ports, ...] = ()  # Empty allows every protocol. They may overlap.


class InterfaceRules(Message, frozen=True):
    """The rules of one allocation result. A direction is open if None, and closed if empty."""

    claim_uid: str
    request: str
    pool: str
    device: str
    share_id: str = ""
    ingress: tuple[Rule, ...] | None = None
    egress: tuple[Rule, ...] | None = None


class Version(Message, frozen=True):
    """Orders one pod's rules. Those of another epoch always count as newer."""

    epoch: str  # New each time that the plugin begins to follow the pod.
    serial: int

    def is_older_than(self, other: "Version") -> bool:
        return self.epoch == other.epoch and self.serial < other.serial


class PodRules(Message, frozen=True):
    """All of a pod's rules. An interface that is not listed is open."""

    version: Version
    interfaces: tuple[InterfaceRules, ...] = ()
    # Bare addresses of both families, by a name of at most 16 lowercase letters and digits.
    peer_sets: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


class SetRules(Message, frozen=True):
    """Replace the sandbox's rules at once. Refused with NOT_PREPARED if it has no devices."""

    sandbox: Sandbox
    rules: PodRules
    released: tuple[str, ...] = ()  # As in ChangePeers.


class PeerChange(Message, frozen=True):
    peer_set: str
    added: tuple[str, ...] = ()  # None of these is in the set.
    removed: tuple[str, ...] = ()  # Each is in the set. Its connections lose what the set allowed.


class ChangePeers(Message, frozen=True):
    """Change some sets at once. Refused with NOT_PREPARED unless the rules in force are `base`."""

    sandbox: Sandbox
    base: Version
    version: Version
    changes: tuple[PeerChange, ...]
    # Bare addresses that a peer has let go of. Their next holder must not inherit a connection.
    released: tuple[str, ...] = ()
