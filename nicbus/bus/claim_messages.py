"""The messages of a claim's life, between the plugin and netagent. The rules of `messages` hold.

They are apart because they load the config's model, 0.9 MiB, which the other services don't need.
"""

from typing import Any, Literal

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Explained, Message, Ref, Sandbox, Status
from nicbus.bus.policy_messages import PodRules
from nicbus.config.model import Config
from nicbus.config.sections.class_options import network_of_class
from nicbus.config.sections.ranges import Range


class Allocation(Message, frozen=True):
    """One allocation result, with its config merged, checked and given its IPAM addresses."""

    request: str
    pool: str
    device: str
    share_id: str = ""
    config: Config = Config()
    bandwidth_bps: int = 0  # The egress limit of a child; 0 is none.
    class_checks: tuple[str, ...] = ()  # The `verify` keys whose failure taints the device.
    class_digest: str = ""  # Of the class's config, where there are `class_checks`.
    # For the containers' metadata file.
    attributes: dict[str, Attribute] | None = None
    pod_claim_name: str = ""  # Of a template's claim: its name in the pod's spec.
    allows_duplicates: bool = False  # Another pod may have its address or MAC.
    is_further_port: bool = False  # Of a bond, which an earlier device configures.
    cluster_subnets: tuple[str, ...] = ()  # What stays behind eth0 if it takes the default route.
    # The IP versions in which `cluster_subnets` may lack the pod network, which attach checks.
    guessed_families: tuple[int, ...] = ()
    class_gateways: tuple[str, ...] = ()  # Where the claim names a MAC: it may not be theirs.
    # Beyond its config's own: the network's plain ranges and gateways, which it may not pose as.
    network_ranges: tuple[Range, ...] = ()
    network_gateways: tuple[str, ...] = ()
    device_class: str = ""  # Empty in a journal of release 0.1.
    newer_class_digest: str = ""  # Set if the class's config is newer than the allocation's copy.

    @property
    def network(self) -> str:
        """The network's name. Only one that `config.network` names has its own address space."""
        return self.config.network or network_of_class(self.device_class)


class Hold(Message, frozen=True):
    """Something taken outside the node for a claim: an address or a webhook profile."""

    kind: str
    key: str
    data: dict[str, Any] = msgspec.field(default_factory=dict)


class Condition(Explained, frozen=True):
    type: str
    ok: bool
    reason: str
    message: str = ""


class DeviceNode(Message, frozen=True):
    """A character device for the pod's containers."""

    path: str
    major: int
    minor: int
    mode: int = 0o666


class DeviceStatus(Message, frozen=True):
    request: str
    pool: str
    device: str
    share_id: str = ""
    interface_name: str = ""
    hardware_address: str = ""
    ips: tuple[str, ...] = ()
    added_ips: tuple[str, ...] = ()  # Those that neither nicbus nor a router gave it.
    conditions: tuple[Condition, ...] = ()
    nodes: tuple[DeviceNode, ...] = ()
    env: dict[str, str] = msgspec.field(default_factory=dict)
    missing: bool = False  # It has gone from the sandbox that it was attached to.
    attributes: dict[str, Attribute] = msgspec.field(default_factory=dict)
    # The config's `env`, its placeholders not yet filled in.
    variables: dict[str, str] = msgspec.field(default_factory=dict)
    gid_index: int | None = None  # Read only where a variable needs it.
    pod_claim_name: str = ""
    network: str = ""
    has_own_address_space: bool = False
    newer_class_digest: str = ""


class Attachment(Message, frozen=True):
    """Where a claim's devices are now. With no sandbox they are in no pod."""

    claim: Ref
    sandbox: Sandbox | None = None
    devices: tuple[DeviceStatus, ...] = ()
    adopted: bool = False  # They were found in the sandbox, as after DraNet or a lost journal.


class Prepare(Message, frozen=True):
    claim: Ref
    devices: tuple[Allocation, ...]
    # A sandbox that was running before nicbus knew the claim: DraNet may have left devices in it.
    running_in: Sandbox | None = None


class ProbeEarly(Message, frozen=True):
    """These bare addresses will probably be in the claim's Prepare. It is only a hint."""

    claim: Ref
    device: Allocation  # Its config may lack the addresses.
    ips: tuple[str, ...]


class Unprepare(Message, frozen=True):
    claim: Ref
    only_if_idle: bool = False  # Refuse with UNAVAILABLE while its sandbox is alive.


class Unprepared(Message, frozen=True):
    # What may be released now. Until the devices are restored, holds are kept back for `list`.
    holds: tuple[Hold, ...] = ()


class Holds(Message, frozen=True):
    """For `intend`, which adds or replaces holds by kind and key, and for `forget`."""

    claim: Ref
    holds: tuple[Hold, ...]


class ListClaims(Message, frozen=True):
    uid: str = ""  # Empty for all.


class ClaimState(Message, frozen=True):
    #: Its `namespace`, `name` and `uid`.
    claim: Ref
    #: `intended` is taking an address or a profile. `prepared` has its devices still on the node,
    #: and `attached` has them in the pod. `releasing` is over, but a device is not restored yet.
    #: `released` has only an address or a profile left to free.
    phase: Literal["intended", "prepared", "attached", "releasing", "released"]
    #: Each device that it was allocated, with its config.
    allocations: tuple[Allocation, ...] = ()
    #: The addresses and profiles that were taken for it.
    holds: tuple[Hold, ...] = ()
    #: The sandbox that has its devices, with its `id`, `pod` and `netns`.
    sandbox: Sandbox | None = None
    #: Each device's status, with `device`, `interface_name`, `hardware_address`, `ips` and
    #: [`conditions`](events.md#conditions).
    devices: tuple[DeviceStatus, ...] = ()


class Claims(Message, frozen=True):
    claims: tuple[ClaimState, ...] = ()


class ClassReport(Message, frozen=True):
    """By a tainted device's name, the digests of the configs of the classes that select it now."""

    digests: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)


class ClassPools(Message, frozen=True):
    """Addresses that a pod of this class may not pose as. The journal holds these too."""

    device_class: str
    network: str = ""
    ranges: tuple[Range, ...] = ()
    gateways: tuple[str, ...] = ()


class PoolReport(Message, frozen=True):
    """Each class that has a config, as it is now."""

    classes: tuple[ClassPools, ...] = ()


class AskNetwork(Message, frozen=True):
    device: str
    routes_into: str = ""  # A subnet, for the answer's `overlapping_route`.


class Network(Message, frozen=True):
    """What a device's link has on the host, or had before it went to a pod."""

    addresses: tuple[str, ...] = ()  # The global ones, with prefix lengths.
    gateways: tuple[str, ...] = ()  # Of its routes, the default ones first.
    overlapping_route: str = ""  # One of the host's, by any link, other than a default route.


class AskHolder(Message, frozen=True):
    """Whether a pool has given out the address that DHCP has leased to a claim."""

    claim: Ref
    address: str
    device_class: str
    space: str = ""  # The class's `network`.


class Holder(Message, frozen=True):
    holder: str = ""  # In words. Empty if no pool of that network has given the address out.


class Attach(Message, frozen=True):
    sandbox: Sandbox
    claims: tuple[Ref, ...]
    # In force before a link can pass a packet. None leaves the sandbox's rules, if it has any.
    rules: PodRules | None = None


class Detach(Message, frozen=True):
    sandbox: Sandbox  # Found by id: the runtime may no longer give a path.


class Sync(Message, frozen=True):
    """The sandboxes that the plugin believes alive. netagent restores from others that are dead."""

    sandbox_ids: tuple[str, ...] = ()


class Attachments(Message, frozen=True):
    attachments: tuple[Attachment, ...] = ()


class DetailedStatus(Status, frozen=True):
    """A status as the commands read it."""

    claims: tuple[ClaimState, ...] = ()
