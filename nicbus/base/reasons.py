"""The reasons of the Events that nicbus writes. docs/operating/operating.md has the remedies."""

import enum


class Reason(enum.StrEnum):
    # On a claim.
    CLAIM_PREPARE_FAILED = "ClaimPrepareFailed"
    CLAIM_UNPREPARE_FAILED = "ClaimUnprepareFailed"
    RELEASE_FAILED = "ReleaseFailed"

    # On a pod, or on the claim when no pod is known.
    ATTACH_FAILED = "NetworkDeviceAttachFailed"
    DETACH_FAILED = "NetworkDeviceDetachFailed"
    RDMA_ATTACH_FAILED = "RDMADeviceAttachFailed"
    RDMA_DETACH_FAILED = "RDMADeviceDetachFailed"
    ATTACHED_LATE = "NetworkDeviceAttachedLate"
    REATTACHED = "NetworkDeviceReattached"
    REPAIRED = "NetworkDeviceRepaired"
    NOT_READY = "NetworkDeviceNotReady"
    UNREACHABLE = "NetworkUnreachable"
    EVICTING = "NetworkDeviceEviction"
    EVICTION_WITHHELD = "NetworkDeviceEvictionWithheld"
    DUPLICATE_ADDRESS = "DuplicateAddress"
    LEASE_LOST = "DHCPLeaseLost"
    LEASE_UNUSABLE = "DHCPLeaseUnusable"
    POLICY_FAILED = "NetworkPolicyFailed"
    POLICY_NOT_ENFORCED = "NetworkPolicyNotEnforced"

    # On the pod that has the device, else on the Node.
    UNHEALTHY = "NetworkDeviceUnhealthy"

    # On the Node, and on each pod that has the device.
    DEGRADED = "NetworkDeviceDegraded"

    # On the Node.
    NODE_NOT_READY = "DriverNotReady"
    DEVICES_UNAVAILABLE = "DevicesUnavailable"
    JOURNAL_CORRUPT = "JournalCorrupt"
    JOURNAL_REWRITTEN = "JournalRewritten"
    DEVICE_RENAMED = "NetworkDeviceRenamed"
    DEVICE_CHANGED = "NetworkDeviceChanged"
    NOT_RESTORED = "NetworkDeviceNotRestored"
    DEVICE_LOST = "NetworkDeviceLost"
    PUBLISH_FAILED = "ResourceSlicePublishFailed"
    SHARING_UNAVAILABLE = "DeviceSharingUnavailable"
    PROVIDER_FAILED = "ProviderFailed"
    VFS_NOT_CHANGED = "VFCountNotChanged"


class Shortage(enum.StrEnum):
    """Why a claim gets no address: its `Ready` condition's reason. The Event's stays as above."""

    POOL_FULL = "PoolFull"  # The message names each range as FIRST-LAST, and its subnet.
    NO_NODE_BLOCK = "NoNodeBlock"  # A `perNodePrefix` range has no block for the node.
    NAMESPACE_LIMIT = "NamespaceLimit"


# The reasons of the `Ready` condition of a claim that could not be prepared.
REFUSALS = frozenset({Reason.CLAIM_PREPARE_FAILED, *Shortage})
