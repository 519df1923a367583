"""What a device asks of IPAM, and how the journal records each address that it takes."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from ipaddress import ip_address
from typing import NamedTuple

from nicbus.bus.claim_messages import Hold
from nicbus.bus.messages import Ref
from nicbus.config.addresses import Address
from nicbus.config.sections.ipam import Ipam
from nicbus.config.sections.ranges import Range
from nicbus.kube.locks import IPAddress, Owner, Replica, address_lock
from nicbus.networks.pool import Pool

HOLD_KIND = "address"


def slot_of(request: str, device: str, share_id: str) -> str:
    return "/".join(filter(None, [request, device, share_id]))


def replica_of_device(replica: Replica, request: str, position: int) -> Replica:
    """`position` is the device's among those of its request."""
    return replica.part(f"{request} {position}")


def replica_of_range(of_device: Replica, position: int, subnet: str) -> Replica:
    return of_device.part(f"{position} {subnet}")


class Held(NamedTuple):
    """What a hold in the journal says. One of release 0.1 has only an address and a node."""

    owner: Owner
    address: Address
    space: str
    node_index: int | None  # The index of the block that the address is from.

    @classmethod
    def of(cls, claim: Ref, hold: Hold) -> "Held":
        data = hold.data
        owner = Owner(claim, hold.key, data["node"])
        return cls(owner, ip_address(data["address"]), data.get("space", ""), data.get("index"))

    def as_hold(self) -> Hold:
        data: dict[str, object] = {"address": str(self.address), "node": self.owner.node}
        if self.space:
            data["space"] = self.space
        if self.node_index is not None:
            data["index"] = self.node_index
        return Hold(kind=HOLD_KIND, key=self.owner.slot, data=data)


class Ask(NamedTuple):
    """One device's request for an address from each pool of its plain ranges."""

    claim: Ref
    slot: str
    ipam: Ipam
    holds: Sequence[Hold]  # What the journal has from earlier attempts.
    intend: Callable[[Hold], Awaitable[None]]  # Records an address before it is locked.
    space: str = ""
    device_class: str = ""
    avoid: Collection[str] = ()  # Another host answers for these: they are given up and not taken.
    requested: Collection[str] = ()
    replica: Replica | None = None  # Who is to keep the addresses, narrowed to this device.
    mac: str = ""  # For the replica to keep, unless it has a MAC already.
    node_index: int | None = None
    is_running: bool = False  # The pod has its addresses, so no limit or rival takes them away.


class Need(NamedTuple):
    """One address for one owner, from the first of these ranges that has room."""

    ask: Ask
    owner: Owner
    position: int  # Of its first range among the device's.
    pools: dict[Range, Pool]
    avoid: set[Address]

    def range_of(self, address: Address) -> Range | None:
        return next((source for source, pool in self.pools.items() if address in pool), None)

    def may_have(self, address: Address) -> bool:
        return address not in self.avoid and self.range_of(address) is not None

    def lock_on(self, address: Address) -> IPAddress:
        ask, source = self.ask, self.range_of(address)
        assert source is not None
        replica = ask.replica and replica_of_range(ask.replica, self.position, source.subnet)
        return address_lock(
            address,
            source.subnet,
            self.owner,
            replica,
            space=ask.space,
            device_class=ask.device_class,
            mac=ask.mac,
        )

    async def intend(self, address: Address) -> None:
        """A hold's key names the need, not the address, so each try replaces the one before."""
        held = Held(self.owner, address, self.ask.space, self.ask.node_index)
        await self.ask.intend(held.as_hold())
