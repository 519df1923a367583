"""A claim's record, as the plugin and `nicbus status` see it."""

from collections.abc import Iterator, Sequence
from typing import Literal

from nicbus.bus.claim_messages import Attachment, ClaimState, Condition, DeviceStatus
from nicbus.bus.messages import Unhealthy
from nicbus_netagent.claims.seams import DeviceHealth
from nicbus_netagent.device import kinds
from nicbus_netagent.device.kinds.protocol import MISSING
from nicbus_netagent.device.rdma import device_files
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord, PodInterface

#: @topic Conditions
#: Each device has an entry in its claim's `status.devices`. Its `networkData` has the interface's
#: name, MAC and first 16 addresses.
#: Its `data.network` names the network, and `data.addedIPs` lists
#: addresses that the workload added. A child's entry has the allocation's `shareID`. The entry has
#: these conditions:
#: @condition Ready: The device is in its pod and works. The reason is then `NetworkDeviceReady`,
#: `RDMAOnlyDeviceReady` or `VFIODeviceReady`. When it is false, the reason is `NotAttached`, that
#: of the Event for a failed prepare or attach, or one of those below.
#: @condition NetworkReady: The interface has its config. It is false while the device is missing,
#: or after `DHCPLeaseLost`.
#: @condition RDMALinkReady: The pod has the RDMA device.


def attachment(record: ClaimRecord, health: Sequence[DeviceHealth]) -> Attachment:
    """`health` has an entry for each of the record's devices."""
    devices = tuple(_device(record, *pair) for pair in zip(record.devices, health, strict=True))
    sandbox = record.sandbox if record.attached else None
    return Attachment(record.claim, sandbox, devices, adopted=record.adopted)


def claim_state(
    record: ClaimRecord, devices: tuple[DeviceStatus, ...], *, is_released: bool
) -> ClaimState:
    return ClaimState(
        claim=record.claim,
        phase="released" if is_released else _phase(record),
        allocations=tuple(device.allocation for device in record.devices),
        holds=record.holds,
        sandbox=record.sandbox,
        devices=devices,
    )


def _phase(record: ClaimRecord) -> Literal["intended", "prepared", "attached", "releasing"]:
    if record.released:
        return "releasing"
    if record.attached:
        return "attached"
    return "prepared" if record.prepared else "intended"


def _device(record: ClaimRecord, device: DeviceRecord, health: DeviceHealth) -> DeviceStatus:
    allocation, fault = device.allocation, health.fault
    interface = device.interface if record.attached and device.interface else PodInterface()
    missing = record.attached and device.is_missing
    if missing:
        conditions = tuple(_conditions(device, MISSING))
    elif record.attached:
        conditions = (*_conditions(device, fault), *health.conditions)
    elif fault:
        conditions = (Condition("Ready", False, fault.reason, fault.message),)
    else:
        conditions = (Condition("Ready", False, "NotAttached", "the device is in no pod"),)
    return DeviceStatus(
        request=allocation.request,
        pool=allocation.pool,
        device=allocation.device,
        share_id=allocation.share_id,
        interface_name=interface.addressed.name,
        hardware_address=interface.mac,
        ips=interface.ips if interface.seen_ips is None else interface.seen_ips,
        added_ips=tuple(cidr for cidr in interface.added_ips if cidr not in interface.ips),
        conditions=conditions,
        nodes=device_files.granted(interface.nodes, device, record.devices),
        env=kinds.of(device).environment(device, record.devices),
        missing=missing,
        attributes=(allocation.attributes or device.device.attributes) if record.attached else {},
        variables=allocation.config.env or {},
        gid_index=interface.gid_index,
        pod_claim_name=allocation.pod_claim_name,
        network=allocation.network,
        has_own_address_space=bool(allocation.config.network),
        newer_class_digest=allocation.newer_class_digest,
    )


def _conditions(device: DeviceRecord, fault: Unhealthy | None) -> Iterator[Condition]:
    if fault:
        yield Condition("Ready", False, fault.reason, fault.message)
    else:
        yield Condition("Ready", True, kinds.of(device).ready_reason)
    if device.is_missing:
        yield Condition("NetworkReady", False, MISSING.reason, MISSING.message)
        return
    if device.lease_lost:
        yield Condition("NetworkReady", False, "DHCPLeaseLost", device.lease_lost)
    elif kinds.of(device).has_link:
        yield Condition("NetworkReady", True, "NetworkReady")
    if device.snapshot.rdma and device.snapshot.rdma.exclusive:
        yield Condition("RDMALinkReady", True, "RDMALinkReady")
