"""Reads the rows of `nicbus get` from the cluster."""

import asyncio
import ipaddress
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from nicbus.kube.claims import DetailedClaim, StatusEntry
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.locks import IPAddress
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.pods import DetailedPod
from nicbus.networks.classes import Spaces
from nicbus.networks.interfaces import interfaces_of
from nicbus.networks.usage import is_held
from nicbus_cli.cluster.command import natural
from nicbus_cli.cluster.reader import (
    CLASSES,
    INSTANCE_TYPE,
    NO_DRIVER,
    Cluster,
    Device,
    Users,
    by_node,
    changed_classes,
    driver_fault,
    may_be_ours,
    nodes_with_no_driver,
    user_of,
)
from nicbus_cli.cluster.rows import (
    AddressRow,
    AddressState,
    ClaimRow,
    ClaimState,
    DeviceRow,
    NodeRow,
)


class Scope(NamedTuple):
    namespace: str = ""  # Empty for all.
    labels: str = ""
    node: str = ""


async def devices(cluster: Cluster, scope: Scope) -> list[DeviceRow]:
    listed, users = await asyncio.gather(cluster.devices(scope.node), cluster.users())
    if scope.labels:
        names = {node.metadata.name for node in await cluster.nodes(scope.labels)}
        listed = [device for device in listed if device.node in names]
    unknown = [] if cluster.knows_all_users else ["?"]
    order = {text: natural(text) for device in listed for text in (device.node, device.link)}
    listed.sort(key=lambda device: (order[device.node], order[device.link]))
    return [
        {
            "node": device.node,
            "name": device.entry.name,
            "link": str(device.get("ifName") or ""),
            "healthy": not device.entry.taints,
            "faults": device.taints,
            "shared": device.entry.allow_multiple_allocations,
            "usedBy": [user_of(claim) for claim, _ in users.get(device.key, ())] or unknown,
            "attributes": {
                name: msgspec.to_builtins(value.plain())
                for name, value in device.entry.attributes.items()
            },
        }
        for device in listed
    ]


def _claim_state(statuses: list[StatusEntry]) -> ClaimState:
    if not statuses:
        return "Pending"
    if any(status.faults for status in statuses):
        return "Failing"
    return "Ready" if all(status.is_ready for status in statuses) else "Allocated"


def _claim_row(claim: DetailedClaim, classes: dict[str, DeviceClass] | None) -> ClaimRow:
    """`classes` is None if they could not be read."""
    results = claim.results()
    statuses = [claim.status_of(result) for result in results]
    state = _claim_state(statuses)
    interfaces = (status.network.interface_name for status in statuses)
    return {
        "namespace": claim.metadata.namespace,
        "name": claim.metadata.name,
        "state": state,
        "healthy": state not in ("Pending", "Failing"),
        "faults": list(dict.fromkeys(fault for status in statuses for fault in status.faults)),
        "pods": claim.pod_names,
        "node": results[0].pool if results else "",
        "devices": [result.device for result in results],
        "interfaces": list(dict.fromkeys(filter(None, interfaces))),
        "addresses": [ip for status in statuses for ip in status.network.ips],
        "networks": list(dict.fromkeys(entry.network for entry in interfaces_of(claim))),
        "classChanged": None if classes is None else bool(changed_classes(claim, classes)),
    }


async def claims(cluster: Cluster, scope: Scope) -> list[ClaimRow]:
    listed = await cluster.claims(scope.namespace, scope.labels)
    classes = await cluster.classes() if listed else {}

    def is_shown(claim: DetailedClaim) -> bool:
        if claim.status.allocation:
            return bool(claim.results())
        class_names = (choice.device_class_name for choice in claim.choices.values())
        return any(may_be_ours(classes.get(name)) for name in class_names)

    known = None if CLASSES in cluster.unread else classes
    rows = [_claim_row(claim, known) for claim in listed if is_shown(claim)]
    return [row for row in rows if scope.node in ("", row["node"])]


def _lock_row(lock: IPAddress, living: dict[str, DetailedClaim], spaces: Spaces) -> AddressRow:
    """`living` has the claims that exist, by uid."""
    parent, is_sticky, meaning = lock.spec.parent_ref, lock.is_sticky, lock.as_lock()
    is_locked = meaning.owner and is_held(meaning.owner, living.get(lock.claim_uid))
    state: AddressState = "Kept" if not lock.claim_uid else "Locked" if is_locked else "Orphaned"
    space = spaces.now(meaning.device_class, lock.space)
    return {
        "namespace": parent.namespace,
        "name": str(lock.address),
        "source": "sticky" if is_sticky else "pool",
        "state": state,
        "healthy": state != "Orphaned",
        "claim": lock.claim_name,
        "pods": [parent.name] if is_sticky else [],
        "node": lock.node,
        "interface": "",
        "mac": "",
        "network": space or meaning.device_class,
        "addressSpace": space,
        "lock": lock.metadata.name,
    }


def _address_rows(claim: DetailedClaim, spaces: Spaces) -> Iterator[AddressRow]:
    seen = set()  # A bond's ports each report its addresses.
    for interface in interfaces_of(claim):
        for address in (cidr.partition("/")[0] for cidr in interface.addresses):
            if (interface.name, address) not in seen:
                seen.add((interface.name, address))
                yield {
                    "namespace": claim.metadata.namespace,
                    "claim": claim.metadata.name,
                    "name": address,
                    "source": "other",
                    "state": "InUse",
                    "healthy": True,
                    "pods": claim.pod_names,
                    "node": interface.node,
                    "interface": interface.name,
                    "mac": interface.mac,
                    "network": interface.network,
                    "addressSpace": spaces.now(interface.device_class, interface.space),
                    "lock": "",
                }


async def addresses(cluster: Cluster, scope: Scope) -> list[AddressRow]:
    """The addresses in claims' statuses, and the locks that no status accounts for."""
    locks = await cluster.locks()  # Read first, as a claim is older than its lock.
    listed = await cluster.claims(scope.namespace, scope.labels)
    spaces = Spaces((await cluster.classes()).values())
    living = {claim.metadata.uid: claim for claim in listed}
    rows = [row for claim in listed for row in _address_rows(claim, spaces)]
    holding = operator.itemgetter("namespace", "claim", "name")
    unmatched = defaultdict(list)
    for row in rows:
        unmatched[holding(row)].append(row)
    for row in (_lock_row(lock, living, spaces) for lock in locks):
        if row["state"] == "Locked" and (in_use := unmatched[holding(row)]):
            # One claim may have an address on each of two networks.
            in_use.sort(key=lambda other: other["addressSpace"] == row["addressSpace"])
            in_use.pop().update({"source": row["source"], "lock": row["lock"]})
        elif scope.namespace in ("", row["namespace"]) and (
            not scope.labels or row["state"] == "Locked"
        ):
            rows.append(row)
    place = operator.itemgetter("addressSpace", "name")
    seen = Counter(map(place, rows))
    for row in (row for row in rows if seen[place(row)] > 1):
        row |= {"state": "Duplicate", "healthy": False}
    rows.sort(key=lambda row: ipaddress.get_mixed_type_key(ipaddress.ip_address(str(row["name"]))))
    return [row for row in rows if scope.node in ("", row["node"])]


def _node_row(
    node: DetailedNode, pod: DetailedPod | None, own: list[Device], users: Users
) -> NodeRow:
    fault = driver_fault(node, pod, own) if pod or own else NO_DRIVER
    tainted = [device for device in own if device.entry.taints]
    free = [
        device
        for device in own
        if not device.entry.taints
        and (device.key not in users or device.entry.allow_multiple_allocations)
    ]
    claim_uids = {claim.metadata.uid for device in own for claim, _ in users.get(device.key, ())}
    device_faults = [f"{device.link}: {device.taints[0]}" for device in tainted]
    return {
        "name": node.metadata.name,
        "ready": not fault,
        "healthy": not fault and not tainted,
        "faults": [fault] if fault else device_faults,
        "devices": len(own),
        "free": len(free),
        "unhealthy": len(tainted),
        "claims": len(claim_uids),
        "pod": str(pod.metadata) if pod else "",
        "switches": sorted({str(device.get("switch") or "") for device in own} - {""}),
    }


async def nodes(cluster: Cluster, scope: Scope) -> list[NodeRow]:
    """The nodes that have nicbus's pod or devices, or seem meant to."""
    listed, all_devices, users, pods = await asyncio.gather(
        cluster.nodes(scope.labels),
        cluster.devices(scope.node),
        cluster.users(),
        cluster.driver_pods(scope.node),
    )
    rows, offered = [], by_node(all_devices)
    listed = [node for node in listed if scope.node in ("", node.metadata.name)]
    shown = offered.keys() | pods.keys()
    bare = await nodes_with_no_driver(cluster, listed, shown, INSTANCE_TYPE)
    shown |= {node.metadata.name for node in bare}
    for node in sorted(listed, key=lambda node: natural(node.metadata.name)):
        name = node.metadata.name
        if name in shown:
            rows.append(_node_row(node, pods.get(name), offered.get(name, []), users))
    return rows
