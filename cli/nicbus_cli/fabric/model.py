"""What a test of the fabric is about, and what it finds."""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple

from nicbus import DRIVER

#: @taint dra.net/failed-test (NoSchedule): `nicbus test --taint` blamed the device. The taint comes
#: from a DeviceTaintRule, so slices do not show it.
FAILED_TEST = f"{DRIVER}/failed-test"


class Check(enum.StrEnum):
    #: The link is tainted, fails the class's `verify`, lacks an address family that its peers have,
    #: or is missing on this node. A rail that only a few nodes offer fails too.
    HEALTH = "health"
    #: A dead link is heard on another rail, `verify` finds its gateway on another link, or LLDP
    #: shows the node's switches in another order than its peers have.
    CABLING = "cabling"
    #: Nothing comes back over IPv4 within 2.2 s.
    IPV4 = "ipv4"
    #: Nothing comes back over IPv6 within 2.2 s.
    IPV6 = "ipv6"
    #: An unfragmented packet of the sender's MTU does not arrive, in either direction.
    MTU = "mtu"
    #: Two round trips or more are lost. After a first loss, twice as many more are sent.
    LOSS = "loss"
    #: The rails are not as `--across-rails` says. Each node tries two or three peers.
    ACROSS = "across-rails"
    #: The slower direction is twice under `--min-bandwidth`, or under 60% of its peers' upper
    #: quartile. Pairs under one switch are compared apart from the others.
    TCP = "bandwidth"
    #: The same, for RDMA.
    RDMA = "rdma"


class Link(NamedTuple):
    """One node's cable to one rail. The switch and the port are from LLDP, and may be empty."""

    node: str
    rail: str
    name: str = ""  # On its node, which need not be the rail's name.
    switch: str = ""
    port: str = ""

    def __str__(self) -> str:
        cable = f" (port {self.port} of switch {self.switch})" if self.switch else ""
        return f"{self.node}/{self.name or self.rail}{cable}"


@dataclass
class Pair:
    """What was measured between two links. A link's own health is its pair with itself."""

    a: Link
    b: Link
    # The symptom of each check that was made, or "" where it passed.
    results: dict[Check, str] = field(default_factory=dict)
    sent: int = 0
    lost: int = 0
    round_trip_us: float | None = None
    gbps: dict[Check, float] = field(default_factory=dict)  # In the slower direction.

    @property
    def has_failed(self) -> bool:
        return any(self.results.values())

    @property
    def has_reached(self) -> bool:
        return any(self.results.get(check) == "" for check in (Check.IPV4, Check.IPV6, Check.RDMA))


class Finding(NamedTuple):
    """One cause, in words."""

    kind: str
    where: str
    symptoms: dict[Check, str]
    links: tuple[Link, ...]  # Those that are at fault, which for a path is none.
    pairs: int = 0  # How many failed pairs it explains.

    @property
    def what(self) -> str:
        return "; ".join(dict.fromkeys(self.symptoms.values()))


class Untested(NamedTuple):
    node: str
    why: str
    rail: str = ""  # Empty for the whole node.

    @property
    def where(self) -> str:
        return f"{self.node}/{self.rail}" if self.rail else self.node


@dataclass
class Report:
    class_name: str
    rails: list[str]
    links: list[Link]
    pairs: list[Pair] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    untested: list[Untested] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rounds: int = 0
    is_sampled: bool = False
    started_at: str = ""
    seconds: float = 0.0

    @property
    def nodes(self) -> list[str]:
        with_links = [link.node for link in self.links]
        return list(dict.fromkeys(with_links + [entry.node for entry in self.untested]))

    @property
    def verdict(self) -> str:
        return "failed" if self.findings else "incomplete" if self.untested else "passed"

    def verdicts(self) -> dict[Link, str]:
        """Whether each link has failed, is untested or has passed."""
        blamed = {link for finding in self.findings for link in finding.links}
        skipped = {(entry.node, entry.rail) for entry in self.untested}

        def verdict(link: Link) -> str:
            if link in blamed:
                return "failed"
            return "untested" if skipped & {(link.node, ""), (link.node, link.rail)} else "passed"

        return {link: verdict(link) for link in self.links}
