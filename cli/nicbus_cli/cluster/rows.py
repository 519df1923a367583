"""The rows of `nicbus get`. Each is also its JSON."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

Row = Mapping[str, Any]

ClaimState = Literal["Pending", "Allocated", "Ready", "Failing"]
AddressState = Literal["InUse", "Locked", "Kept", "Orphaned", "Duplicate"]
PoolState = Literal["Open", "Full", "Limited", "Outside"]


class DeviceRow(TypedDict):
    #: The device's node.
    node: str
    #: Its name in the node's ResourceSlice.
    name: str
    #: Its link on the node, if it has one.
    link: str
    #: It has no taint. A cluster without `DRADeviceTaints` does not list an unhealthy device at
    #: all.
    healthy: bool
    #: Its taints, with those from DeviceTaintRules.
    faults: list[str]
    #: It serves several claims.
    shared: bool
    #: Who has it. `?` means that it may be a claim that you can't read.
    usedBy: list[str]
    #: All of its [attributes](attributes.md), by full name.
    attributes: dict[str, Any]


class ClaimRow(TypedDict):
    #: The claim's namespace.
    namespace: str
    #: The claim's name.
    name: str
    #: A claim is `Failing` if a device's status has a fault.
    state: ClaimState
    #: It is neither `Pending` nor `Failing`.
    healthy: bool
    #: The faults in its devices' statuses.
    faults: list[str]
    #: The pods that it is reserved for.
    pods: list[str]
    #: The node of its devices.
    node: str
    #: The devices that it was allocated.
    devices: list[str]
    #: Their names in the pod.
    interfaces: list[str]
    #: Their addresses.
    addresses: list[str]
    #: Their networks.
    networks: list[str]
    #: Its class has been edited or deleted, so a new pod would get something else. An edit of only
    #: `namespaces` or `ipam.perNamespace` does not count. It is null if you can't read classes.
    classChanged: bool | None


class AddressRow(TypedDict):
    #: The holder's namespace.
    namespace: str
    #: The address.
    name: str
    #: `other` is a fixed, leased or inherited address.
    source: Literal["pool", "sticky", "other"]
    #: `Locked` is taken and not yet in use. `Kept` waits for a replica. `Orphaned` is locked for a
    #: claim that has gone or left its node. `Duplicate` is in two claims' statuses, which is no
    #: fault on two separate networks that have no name.
    state: AddressState
    #: It is neither `Orphaned` nor `Duplicate`.
    healthy: bool
    #: The claim that has it.
    claim: str
    #: The claim's pods, or the replica.
    pods: list[str]
    #: The holder's node.
    node: str
    #: The interface that has it in the pod.
    interface: str
    #: That interface's MAC.
    mac: str
    #: The interface's network.
    network: str
    #: The named network in which it is unique. It is empty for the space that all other networks
    #: share.
    addressSpace: str
    #: The name of its IPAddress object, if it has one.
    lock: str


class PoolRow(TypedDict):
    #: The network.
    name: str
    #: The range's first and last address, or else its subnet.
    range: str
    #: The range's subnet.
    subnet: str
    #: The classes that have the range.
    classes: list[str]
    #: `Full` also means that pods wait for one node's block. `Limited` means that pods wait only
    #: for `ipam.perNamespace`. `Outside` is for addresses in no class's range.
    state: PoolState
    #: Its pool is not full, no pod waits, and no address is orphaned.
    healthy: bool
    #: How many addresses it can give out, over all nodes' blocks. It is null where no class says.
    size: int | None
    #: Addresses that claims have. Classes that share an address space count each other's.
    used: int
    #: Addresses that are kept for replicas.
    kept: int
    #: Addresses that are locked for claims that have gone.
    orphaned: int
    #: Addresses that are left.
    free: int | None
    #: Pods that found no address, or whose namespace is at its limit.
    waiting: int
    #: Those pods.
    waitingPods: list[str]


class NodeRow(TypedDict):
    #: The node's name.
    name: str
    #: nicbus can serve pods there, as far as the Node, nicbus's pod and the devices' taints tell. A
    #: stopped `nicbus up` looks ready until the kubelet deletes its slices, within a minute.
    ready: bool
    #: It is ready, and has no tainted device.
    healthy: bool
    #: Why it is not healthy.
    faults: list[str]
    #: How many devices it offers.
    devices: int
    #: How many of them a new claim could get.
    free: int
    #: How many of them are tainted.
    unhealthy: int
    #: How many claims have its devices.
    claims: int
    #: nicbus's pod there.
    pod: str
    #: The switches that its devices are cabled to.
    switches: list[str]
