"""The reasons of the Events that a node writes, each with its cause and its remedy."""

import enum

#: @topic Events and health
#: Every failure is a Warning Event from `dra.net`, which `kubectl describe` shows on the object.
#: This lists them all:
#:
#: ```sh
#: kubectl get events -A --field-selector reportingComponent=dra.net
#: ```


class Reason(enum.StrEnum):
    #: On a claim. Its config is invalid, its device is missing, unhealthy or still held, or DHCP,
    #: IPAM or a provider failed.
    #: Remedy: Mend what the message names, and the pod starts by itself. A claim's own config can't
    #: be edited, so make a new claim for that.
    CLAIM_PREPARE_FAILED = "ClaimPrepareFailed"
    #: On a claim. Its pod stays `Terminating`, because netagent is away or another pod has the
    #: devices.
    #: Remedy: Run `nicbus status` on the node, or wait for the other pod to end. The kubelet tries
    #: again.
    CLAIM_UNPREPARE_FAILED = "ClaimUnprepareFailed"
    #: On a claim. An address or a webhook's profile could not be given back.
    #: Remedy: Bring back the API server or the webhook. nicbus keeps trying.
    RELEASE_FAILED = "ReleaseFailed"
    #: On a pod. A device could not be moved, made or configured, or another pod still has the
    #: claim. The pod's devices were restored, and it has not started.
    #: Remedy: Mend the setting that the message names. The kubelet tries again.
    ATTACH_FAILED = "NetworkDeviceAttachFailed"
    #: On a pod. A device could not be put back as it was, and is withheld meanwhile.
    #: Remedy: nicbus keeps trying. If it lasts, remove the obstacle that the message names.
    DETACH_FAILED = "NetworkDeviceDetachFailed"
    #: On a pod. An RDMA device could not be given to it. Its devices were restored, and it has not
    #: started.
    #: Remedy: Check the node's RDMA namespace mode, and the device's driver.
    RDMA_ATTACH_FAILED = "RDMADeviceAttachFailed"
    #: On a pod. An RDMA device could not be put back, and is withheld meanwhile.
    #: Remedy: nicbus keeps trying. If it lasts, remove the obstacle that the message names.
    RDMA_DETACH_FAILED = "RDMADeviceDetachFailed"
    #: On a pod. It started while the plugin was away. It got its device afterwards, ended without
    #: it, or lacks its RDMA or VFIO files.
    #: Remedy: Restart a workload that looks for NICs only once, and any container that lacks its
    #: files. [The promises](../operating/promises.md) say how to prevent it.
    ATTACHED_LATE = "NetworkDeviceAttachedLate"
    #: On a pod. A device that had gone, or a child's parent, is back and was attached again.
    #: Remedy: Restart a workload that keeps sockets or queues on the old link.
    REATTACHED = "NetworkDeviceReattached"
    #: On a pod. Something changed what nicbus had set up, and nicbus put it right. That may be its
    #: bridge port, its VLAN, its MTU or its filters.
    #: Remedy: None is needed. If it keeps coming, keep other programs away from the node's links
    #: whose names begin with `nb`.
    REPAIRED = "NetworkDeviceRepaired"
    #: On a pod. Carrier, the RDMA port or its GIDs did not come within `--link-ready-timeout`. The
    #: containers wait for them with no limit.
    #: Remedy: Check the cable and the switch port. If the workload brings the link up itself, set
    #: `interface.requireCarrier: false`.
    NOT_READY = "NetworkDeviceNotReady"
    #: On a pod. A check of the config's `verify` failed. Containers that have not started wait, and
    #: the others go on.
    #: Remedy: Mend what [the message](../guides/verify.md) names. The pod then starts by itself.
    UNREACHABLE = "NetworkUnreachable"
    #: On a pod. Its device has been dead for its class's [`evictAfter`](config.md#evictafter), so
    #: it is evicted.
    #: Remedy: Mend the device. The pod's controller starts another pod elsewhere.
    EVICTING = "NetworkDeviceEviction"
    #: On a pod. Its device is past `evictAfter`, but other nodes share the fault, or the cluster
    #: drops device taints.
    #: Remedy: Look at the switches, or turn on `DRADeviceTaints`.
    EVICTION_WITHHELD = "NetworkDeviceEvictionWithheld"
    #: On a pod. Another host began to answer for one of its fixed addresses after the probe. Or its
    #: lock was deleted, and the address went to another pod. The pod runs all the same.
    #: Remedy: Give one of the two another address, or delete one of the two pods. The message names
    #: the other holder.
    DUPLICATE_ADDRESS = "DuplicateAddress"
    #: On a pod. Its lease ran out, or the server refused to renew it. The address is removed.
    #: Remedy: Check the DHCP server. nicbus keeps asking.
    LEASE_LOST = "DHCPLeaseLost"
    #: On a pod. A renewal had an option that the pod could not use, and was not applied. Or a new
    #: lease was for an address that a pool has given out, and was declined.
    #: Remedy: Mend the server and the option that the message names, before the lease ends.
    LEASE_UNUSABLE = "DHCPLeaseUnusable"
    #: On a pod. Its network policy can't be worked out or applied. A new pod waits. A running pod
    #: keeps its rules, except that an invalid rule allows nothing.
    #: Remedy: Mend the policy, or whatever else the message names. The pod then starts by itself.
    POLICY_FAILED = "NetworkPolicyFailed"
    #: On a pod. A policy selects it, but it can get round the policy. It has vfio, RDMA verbs,
    #: `NET_ADMIN`, a privileged container, or a socket that no filter sees.
    #: Remedy: Drop the capability, or give the pod a VF on a VLAN of its own. See
    #: [security](../operating/security.md).
    POLICY_NOT_ENFORCED = "NetworkPolicyNotEnforced"
    #: On the pod that has the device, or else on the Node. The device is missing, or has lost its
    #: carrier or its RDMA port. Or a parent is down, or no longer suits its child. A running pod
    #: goes on.
    #: Remedy: Mend [what the message names](#why-a-device-is-not-ready). The device is offered
    #: again once it is healthy.
    UNHEALTHY = "NetworkDeviceUnhealthy"
    #: On the Node and on the device's pods. The link flaps or has errors. Its pods go on, and it
    #: gets no new pod.
    #: Remedy: Check the cable and the optics of the port that it names. The taint lifts after a
    #: quiet `--degraded-window`.
    DEGRADED = "NetworkDeviceDegraded"
    #: On a Node. A required check has failed for 10 s. Nothing writes this Event while the events
    #: service itself is down.
    #: Remedy: See the check under [health checks](#health-checks).
    NODE_NOT_READY = "DriverNotReady"
    #: On a Node. It has been unable to serve pods for `--not-ready-grace`, so its devices are
    #: tainted or withdrawn.
    #: Remedy: Mend the cause that the message names. The devices return by themselves.
    DEVICES_UNAVAILABLE = "DevicesUnavailable"
    #: On a Node. The journal could not be read, and was set aside. Devices that were in pods may
    #: not be restored exactly.
    #: Remedy: Drain the node, and then check its links.
    JOURNAL_CORRUPT = "JournalCorrupt"
    #: On a Node. The journal was deleted or replaced while netagent ran, and was written anew.
    #: Remedy: Find what touched `--state-dir`, and keep it out.
    JOURNAL_REWRITTEN = "JournalRewritten"
    #: On a Node. A device came back under another name, because a link had taken its own. It is
    #: offered again.
    #: Remedy: None is needed, unless something on the node relies on the old name.
    DEVICE_RENAMED = "NetworkDeviceRenamed"
    #: On a Node. Within a minute of a restore, another program gave the link an address, and
    #: perhaps a default route.
    #: Remedy: Remove them, and tell the node's network manager to
    #: [leave the link alone](../guides/install.md).
    DEVICE_CHANGED = "NetworkDeviceChanged"
    #: On a Node. A device is back, but the driver or the kernel refused to take back a setting. The
    #: device is offered again.
    #: Remedy: Put the setting that the message names right by hand, before the next pod gets the
    #: device.
    NOT_RESTORED = "NetworkDeviceNotRestored"
    #: On a Node. At its pod's end, a device was neither in the pod nor on the node.
    #: Remedy: Plug it in or make it again. It is then offered.
    DEVICE_LOST = "NetworkDeviceLost"
    #: On a Node. The API server refused a slice, or `--filter` fails on a device.
    #: Remedy: Check RBAC and admission policies, or guard the attribute in
    #: [the filter](attributes.md#the-filter).
    PUBLISH_FAILED = "ResourceSlicePublishFailed"
    #: On a Node. `--share` selects a link, but the cluster drops the fields for sharing. The link
    #: serves one claim at a time.
    #: Remedy: Turn on the feature gate `DRAConsumableCapacity`.
    SHARING_UNAVAILABLE = "DeviceSharingUnavailable"
    #: On a Node. A cloud's metadata service or the webhook gave a bad answer, or failed three times
    #: in a row. The last good answer stays in use, and a device that has none is not offered.
    #: Remedy: Mend the provider, or the field that the message names.
    PROVIDER_FAILED = "ProviderFailed"
    #: On a Node. A PF does not have the VFs that `--sriov-vfs` asks for. One of its VFs is in use,
    #: or the driver refused.
    #: Remedy: End the pods that have its VFs, or ask for fewer. nicbus keeps trying.
    VFS_NOT_CHANGED = "VFCountNotChanged"


class Shortage(enum.StrEnum):
    """Why a claim gets no address: its `Ready` condition's reason. The Event's stays as above."""

    #: No address is free. The message names each range as FIRST-LAST, and its subnet.
    POOL_FULL = "PoolFull"
    #: A `perNodePrefix` range has no block left for the node.
    NO_NODE_BLOCK = "NoNodeBlock"
    #: The namespace is at its `ipam.perNamespace`.
    NAMESPACE_LIMIT = "NamespaceLimit"


# The reasons of the `Ready` condition of a claim that could not be prepared.
REFUSALS = frozenset({Reason.CLAIM_PREPARE_FAILED, *Shortage})
