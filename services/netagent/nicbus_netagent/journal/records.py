"""What the journal holds.

Every later release must read these. Add fields with defaults and keep the journal's version;
any other change needs a new version and a migration.
"""

from collections.abc import Collection
from typing import Literal

import msgspec
from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation, ClassPools, DeviceNode, Hold
from nicbus.bus.messages import Device, Ref, Sandbox
from nicbus.bus.policy_messages import InterfaceRules
from nicbus_netagent.kernel import ethtool, nic_settings, qdiscs, vf
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.wire.dhcp_codec import Lease

# move: the link goes to the pod. child: the pod gets a new link on it. rdma: there is no
# link, only an RDMA device. vfio: the function goes to a driver in the pod's own process.
Mode = Literal["move", "child", "rdma", "vfio"]


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class RdmaSnapshot(Record, frozen=True):
    name: str
    exclusive: bool = False  # The kernel's RDMA namespace mode.
    soft_kind: str = ""  # rxe or siw, which live only as long as their link stays put.
    tos: dict[int, int] = {}  # By port, where the claim changes it.


class VfSnapshot(Record, frozen=True):
    pf_index: int
    vf_index: int
    state: vf.State


class Snapshot(Record, frozen=True):
    """A device as it was on the host. Of a child's parent, which is left alone, only the link."""

    taken_at: float  # nicbus 0.1 wrote 0 for a partial snapshot, which attach takes again.
    link: Link | None = None
    # The kernel's own messages.
    addresses: tuple[bytes, ...] = ()
    nexthops: tuple[bytes, ...] = ()
    routes: tuple[bytes, ...] = ()
    rules: tuple[bytes, ...] = ()
    naming_rules: tuple[bytes, ...] = ()  # Those with its name as iif or oif, for any table.
    neighbours: tuple[bytes, ...] = ()
    other_links: dict[int, str] = {}  # The names of the others in its routes: indexes don't last.
    other_macs: dict[int, str] = {}  # Their MACs, as names don't last either.
    sysctls: dict[str, str] = {}
    ipv6_token: bytes = b""
    offloads: ethtool.State | None = None
    other_settings: nic_settings.State = {}
    queues: qdiscs.State | None = None
    followers: tuple[Link, ...] = ()  # Links that the kernel moves with it.
    vf: VfSnapshot | None = None
    rdma: RdmaSnapshot | None = None
    guessed: bool = False  # Worked out from the link in its pod, as it was never seen on the host.


class PodInterface(Record, frozen=True):
    """Where a device is in its pod. The index is chosen and journalled before the link goes: a
    workload can change a link's name and MAC, but not its index."""

    name: str = ""
    index: int = 0
    mac: str = ""
    ips: tuple[str, ...] = ()
    nodes: tuple[DeviceNode, ...] = ()
    gid_index: int | None = None
    lost: bool = False  # It has gone from the pod, and is not yet whole there again.
    bond_name: str = ""
    bond_index: int = 0
    seen_ips: tuple[str, ...] | None = None  # What the link has, where that is not `ips`.
    added_ips: tuple[str, ...] = ()  # Those of `seen_ips` that the workload has added.
    held_mtu: int = 0  # The MTU at which a child's parent holds it down, while it does.

    @property
    def addressed(self) -> "PodInterface":
        """The link that has its addresses: its bond, or itself."""
        if not self.bond_index:
            return self
        return replace(self, name=self.bond_name, index=self.bond_index)


class DeviceRecord(Record, frozen=True):
    allocation: Allocation
    mode: Mode
    device: Device
    snapshot: Snapshot
    mac: str = ""  # The MAC that it is to have in the pod.
    lease: Lease | None = None
    lease_lost: str = ""  # Why, while it is lost.
    # The kernel may differ from the snapshot.
    needs_restore: bool = msgspec.field(default=False, name="away")
    interface: PodInterface | None = msgspec.field(default=None, name="place")
    mark: str = ""  # In the names of what is made for it on the host.

    @property
    def name(self) -> str:
        return self.allocation.device

    @property
    def is_missing(self) -> bool:
        """Whether it is not in its sandbox. That means something only for an attached claim."""
        return self.interface is None or self.interface.lost

    @property
    def lacks_a_lease(self) -> bool:
        return bool(self.allocation.config.interface.dhcp) and self.lease is None

    @property
    def link(self) -> Link:
        """Its link on the host, for the modes that always have one."""
        assert self.snapshot.link is not None
        return self.snapshot.link


class ClaimRecord(Record, frozen=True):
    claim: Ref
    boot_id: str = ""  # The claim has its devices only during this boot.
    devices: tuple[DeviceRecord, ...] = ()
    holds: tuple[Hold, ...] = ()
    prepared: bool = False
    released: bool = False  # Unprepared. It stays for its holds, or for a device still away.
    sandbox: Sandbox | None = None  # Set, and pinned, from before the first move to the last.
    netns_inode: int = 0
    attached: bool = False  # Every device is whole in the sandbox.
    adopted: bool = False  # The devices were found in the sandbox, and not put there.
    awaiting_link: bool = False  # Attached, but a carrier, a port, a GID or a check is awaited.
    restoring: bool = False  # What is half done is being undone.
    rules: tuple[InterfaceRules, ...] = ()  # Its part of its sandbox's network policy.
    # Against forgery. A pod that release 0.1 attached is not: its class had no way to opt out.
    guarded: bool = False
    newer_pools: tuple[ClassPools, ...] = ()  # Guarded too: what its classes have gained since.

    @property
    def half_done(self) -> bool:
        """Something was begun that only a restore can end."""
        return not self.attached and (
            self.sandbox is not None or any(device.needs_restore for device in self.devices)
        )

    def with_device(self, position: int, device: DeviceRecord) -> "ClaimRecord":
        devices = (*self.devices[:position], device, *self.devices[position + 1 :])
        return replace(self, devices=devices)

    def with_devices(self, positions: Collection[int], **changes: object) -> "ClaimRecord":
        devices = tuple(
            replace(device, **changes) if position in positions else device
            for position, device in enumerate(self.devices)
        )
        return replace(self, devices=devices)
