"""How full each range is, from the classes, the locks and the claims."""

import bisect
import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_network
from typing import NamedTuple

from msgspec.structs import replace

from nicbus.base.reasons import Shortage
from nicbus.config.addresses import Address, Network
from nicbus.config.sections import ranges
from nicbus.config.sections.ipam import ranges_of
from nicbus.config.sections.ranges import Range
from nicbus.config.value_types import span
from nicbus.kube.claims import Claim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.locks import Lock, Owner
from nicbus.networks.classes import Spaces, config_of

_CIDR = re.compile(r"[0-9a-f:.]+/\d+")


@dataclass
class RangeUse:
    """One range of one network.

    Addresses in no class's range are counted by their subnet: those of a `fromLink` range, of a
    claim's own, and of one that a class no longer has.
    """

    network: str
    subnet: Network
    name: str  # FIRST-LAST for a class's range, and else the subnet.
    size: int | None = None  # None unless a class has the range.
    classes: list[str] = field(default_factory=list)
    used: list[Lock] = field(default_factory=list)
    kept: list[Lock] = field(default_factory=list)  # For replicas, between their pods.
    orphaned: list[Lock] = field(default_factory=list)  # Their claim has gone, or left their node.
    waiting: set[str] = field(default_factory=set)  # Pods, as NAMESPACE/NAME.
    limited: set[str] = field(default_factory=set)  # Pods that wait for `perNamespace` instead.
    is_in_blocks: bool = False  # It has `perNodePrefix`.
    has_full_block: bool = False  # A pod waits for an address of its node's block.

    @property
    def locks(self) -> list[Lock]:
        return [*self.used, *self.kept, *self.orphaned]

    @property
    def free(self) -> int | None:
        # While a network is being renamed, one address may be locked in two spaces.
        taken = len({lock.address for lock in self.locks})
        return None if self.size is None else max(self.size - taken, 0)

    @property
    def is_full(self) -> bool:
        """Pods also wait if their node's block is full, or other hosts have what is left."""
        return self.free == 0 or bool(self.waiting)

    @property
    def is_full_on_a_node(self) -> bool:
        """Whether a node's block is full while others have room. A wider subnet would not help."""
        return self.has_full_block and self.free != 0


class FullPool(NamedTuple):
    """Ranges of a class that give one address between them, and have none left."""

    device_class: str
    ranges: list[RangeUse]

    def __str__(self) -> str:
        return " and ".join(use.name for use in self.ranges)


def is_held(owner: Owner, claim: Claim | None) -> bool:
    """Whether the claim is the owner's, and is still allocated on the owner's node."""
    if claim is None or claim.metadata.uid != owner.claim.uid:
        return False
    return any(result.pool == owner.node for result in claim.results())


def spans_of(source: Range) -> list[range]:
    """The numbers among which a range gives out addresses. Empty if only a node can tell."""
    if source.from_link or not source.subnet or ranges.conflicts(source, ""):
        return []
    whole = ip_network(source.subnet)
    if source.per_node_prefix:
        return [range(int(whole[0]), int(whole[-1]) + 1)]
    return list(ranges.usable_spans(ranges.within(source, whole)))


def _length(spans: Iterable[range]) -> int:
    return sum(numbers.stop - numbers.start for numbers in spans)  # `len` stops at 63 bits.


def _size_of_blocks(source: Range) -> int:
    """The addresses of all the nodes' blocks, found with no walk over the blocks."""
    first = ranges.block(source, 0)
    base, length = int(first[0]), first.num_addresses
    in_first = list(ranges.usable_spans(ranges.within(replace(source, exclude=()), first)))

    def usable_below(number: int) -> int:
        blocks, offset = divmod(number - base, length)
        parts = (range(s.start, max(s.start, min(s.stop, base + offset))) for s in in_first)
        return blocks * _length(in_first) + _length(parts)

    size, start, end = 0, base, base + length * ranges.count_blocks(source)
    holes = (span(text) for text in source.exclude if text)
    for low, high in [*sorted((int(low), int(high)) for low, high in holes), (end, end)]:
        size += max(usable_below(min(max(low, base), end)) - usable_below(start), 0)
        start = min(max(start, high + 1), end)
    return size


def _order(address: Address) -> tuple[int, int]:
    return address.version, int(address)


class Usage:
    """`claims` must have been read after `locks`, or a new lock looks orphaned."""

    def __init__(
        self, classes: Sequence[DeviceClass], locks: Iterable[Lock], claims: Iterable[Claim]
    ) -> None:
        self._spaces = Spaces(classes)
        self._claims = {claim.metadata.uid: claim for claim in claims}
        addresses = (lock for lock in locks if lock.owner or lock.replica)
        self._locks = sorted(addresses, key=lambda lock: _order(lock.address))
        self._counted: set[str] = set()
        self._uses: dict[tuple[str, str], RangeUse] = {}
        self._pools: list[FullPool] = []
        self._from_link: set[str] = set()  # Classes.
        self._with_limit: set[str] = set()  # Classes that have `perNamespace`.
        self.limited: dict[tuple[str, str], set[str]] = {}  # Pods, by class and namespace.
        for device_class in classes:
            self._add_class(device_class)
        for lock in self._locks:
            if lock.uid not in self._counted:
                self._count(self._use_by_subnet(lock), lock)
        for claim in self._claims.values():
            for result in claim.to_attach():
                if refusal := claim.status_of(result).refusal:
                    class_name = claim.class_of(result.request)
                    self._add_waiter(claim, class_name, refusal.reason, refusal.message)

    @property
    def ranges(self) -> list[RangeUse]:
        return sorted(self._uses.values(), key=lambda use: (use.network, _order(use.subnet[0])))

    @property
    def full_pools(self) -> list[FullPool]:
        return [pool for pool in self._pools if all(use.is_full for use in pool.ranges)]

    def _add_class(self, device_class: DeviceClass) -> None:
        name, config = device_class.metadata.name, config_of(device_class.spec.config)
        sources = ranges_of(config)
        if any(source.from_link for source in sources):
            self._from_link.add(name)
        if config.ipam and config.ipam.per_namespace:
            self._with_limit.add(name)
        for positions in ranges.pools(sources):
            members = (self._add_range(name, config.network or "", sources[at]) for at in positions)
            if uses := list(filter(None, members)):
                self._pools.append(FullPool(name, uses))

    def _add_range(self, device_class: str, space: str, source: Range) -> RangeUse | None:
        if not (spans := spans_of(source)):
            return None
        network, subnet = space or device_class, ip_network(source.subnet)
        address = type(subnet[0])
        name = f"{address(spans[0].start)}-{address(spans[-1].stop - 1)}"
        if (use := self._uses.get((network, name))) is None:
            size = _size_of_blocks(source) if source.per_node_prefix else _length(spans)
            use = self._uses[network, name] = RangeUse(network, subnet, name, size)
            for lock in self._locks_among(subnet.version, spans):
                if self._spaces.may_meet(device_class, space, lock.device_class, lock.space):
                    self._count(use, lock)
                    # One from another network, whose class has gone, is shown there too.
                    if self._spaces.now(lock.device_class, lock.space) in ("", space):
                        self._counted.add(lock.uid)
        if device_class not in use.classes:
            use.classes.append(device_class)
        use.is_in_blocks |= bool(source.per_node_prefix)
        return use

    def _locks_among(self, version: int, spans: list[range]) -> Iterator[Lock]:
        def position(number: int) -> int:
            return bisect.bisect_left(
                self._locks, (version, number), key=lambda lock: _order(lock.address)
            )

        for numbers in spans:
            yield from self._locks[position(numbers.start) : position(numbers.stop)]

    def _use_by_subnet(self, lock: Lock) -> RangeUse:
        network = self._spaces.now(lock.device_class, lock.space) or lock.device_class
        name = lock.subnet or str(ip_network(lock.address))
        if (use := self._uses.get((network, name))) is None:
            use = self._uses[network, name] = RangeUse(network, ip_network(name), name)
        if lock.device_class in self._from_link and lock.device_class not in use.classes:
            use.classes.append(lock.device_class)
        return use

    def _count(self, use: RangeUse, lock: Lock) -> None:
        if not lock.owner:
            use.kept.append(lock)
        elif is_held(lock.owner, self._claims.get(lock.owner.claim.uid)):
            use.used.append(lock)
        else:
            use.orphaned.append(lock)

    def _add_waiter(self, claim: Claim, device_class: str, reason: str, message: str) -> None:
        """All of a claim's devices have its refusal, whichever of their classes is the cause."""
        namespace = claim.metadata.namespace
        pods = {f"{namespace}/{pod}" for pod in claim.pod_names}
        of_class = [use for use in self._uses.values() if device_class in use.classes]
        if reason == Shortage.POOL_FULL:
            for use in self._named_in(message, device_class):
                use.waiting |= pods
                use.has_full_block = use.is_in_blocks
        elif reason == Shortage.NO_NODE_BLOCK:
            for use in (use for use in of_class if use.is_in_blocks):
                use.waiting |= pods
        elif reason == Shortage.NAMESPACE_LIMIT and device_class in self._with_limit and pods:
            self.limited.setdefault((device_class, namespace), set()).update(pods)
            for use in of_class:
                use.limited |= pods

    def _named_in(self, message: str, device_class: str) -> list[RangeUse]:
        """The ranges that a node has found full. One that has been widened since is not."""
        subnets, words = list(_subnets_in(message)), message.split()
        near = [
            use
            for use in self._uses.values()
            if any(map(use.subnet.overlaps, subnets))
            and (use.name in words or use.is_in_blocks or use.size is None)
        ]
        network = self._spaces.now(device_class, "") or device_class
        return (
            [use for use in near if device_class in use.classes]
            or [use for use in near if use.network == network]
            # A claim's own range, which claims of other classes have filled.
            or [use for use in near if use.size is None]
        )


def _subnets_in(message: str) -> Iterator[Network]:
    for text in _CIDR.findall(message):
        with contextlib.suppress(ValueError):
            yield ip_network(text)
