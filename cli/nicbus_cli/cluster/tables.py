"""The rows of `nicbus get`. Each is also its JSON."""

import asyncio
import ipaddress
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from nicbus import DRIVER
from nicbus.kube.claims import DetailedClaim, StatusEntry
from nicbus.kube.locks import IPAddress
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.pods import DetailedPod
from nicbus_cli.cluster.command import natural
from nicbus_cli.cluster.reader import (
    Cluster,
    Device,
    Users,
    by_node,
    driver_fault,
    may_be_ours,
    user_of,
)

Row = dict[str, Any]


class Scope(NamedTuple):
    namespace: str = ""  # Empty for all.
    labels: str = ""
    node: str = ""


async def devices(cluster: Cluster, scope: Scope) -> list[Row]:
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
            "link": device.get("ifName") or "",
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


def _claim_state(statuses: list[StatusEntry]) -> str:
    if not statuses:
        return "Pending"
    if any(status.faults for status in statuses):
        return "Failing"
    return "Ready" if all(status.is_ready for status in statuses) else "Allocated"


def _claim_row(claim: DetailedClaim) -> Row:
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
    }


async def claims(cluster: Cluster, scope: Scope) -> list[Row]:
    listed = await cluster.claims(scope.namespace, scope.labels)
    is_any_waiting = any(not claim.status.allocation for claim in listed)
    classes = await cluster.classes() if is_any_waiting else {}

    def is_shown(claim: DetailedClaim) -> bool:
        if claim.status.allocation:
            return bool(claim.results())
        class_names = (choice.device_class_name for choice in claim.choices.values())
        return any(may_be_ours(classes.get(name)) for name in class_names)

    rows = [_claim_row(claim) for claim in listed if is_shown(claim)]
    return [row for row in rows if scope.node in ("", row["node"])]


def _lock_row(lock: IPAddress, living: set[str]) -> Row:
    """`living` has the uids of the claims that exist."""
    parent, uid, is_sticky = lock.spec.parent_ref, lock.claim_uid, lock.is_sticky
    state = "Kept" if not uid else "Locked" if uid in living else "Orphaned"
    return {
        "namespace": parent.namespace,
        "name": lock.metadata.name,
        "source": "sticky" if is_sticky else "pool",
        "state": state,
        "healthy": state != "Orphaned",
        "claim": lock.claim_name,
        "pods": [parent.name] if is_sticky else [],
        "node": lock.node,
        "interface": "",
        "mac": "",
    }


def _address_row(claim: DetailedClaim, status: StatusEntry, address: str, source: str) -> Row:
    return {
        "namespace": claim.metadata.namespace,
        "claim": claim.metadata.name,
        "name": address,
        "source": source,
        "state": "InUse",
        "healthy": True,
        "pods": claim.pod_names,
        "node": status.pool,
        "interface": status.network.interface_name,
        "mac": status.network.hardware_address,
    }


async def addresses(cluster: Cluster, scope: Scope) -> list[Row]:
    """The addresses in claims' statuses, and the locks that no status accounts for."""
    locks = await cluster.locks()  # Read first, as a claim is older than its lock.
    listed = await cluster.claims(scope.namespace, scope.labels)
    living = {claim.metadata.uid for claim in listed}
    locked = {lock.metadata.name: _lock_row(lock, living) for lock in locks}
    rows = []
    for claim in listed:
        holder = {"namespace": claim.metadata.namespace, "claim": claim.metadata.name}
        for status in (entry for entry in claim.status.devices if entry.driver == DRIVER):
            for address in (cidr.partition("/")[0] for cidr in status.network.ips):
                has_lock = address in locked and holder.items() <= locked[address].items()
                source = locked.pop(address)["source"] if has_lock else "other"
                rows.append(_address_row(claim, status, address, source))
    unused = (row for row in locked.values() if scope.namespace in ("", row["namespace"]))
    rows += (row for row in unused if not scope.labels or row["state"] == "Locked")
    seen = Counter(row["name"] for row in rows)
    for row in (row for row in rows if seen[row["name"]] > 1):
        row |= {"state": "Duplicate", "healthy": False}
    rows.sort(key=lambda row: ipaddress.get_mixed_type_key(ipaddress.ip_address(str(row["name"]))))
    return [row for row in rows if scope.node in ("", row["node"])]


def _node_row(node: DetailedNode, pod: DetailedPod | None, own: list[Device], users: Users) -> Row:
    fault = driver_fault(node, pod, own)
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


async def nodes(cluster: Cluster, scope: Scope) -> list[Row]:
    """The nodes that have nicbus's pod, or devices."""
    listed, all_devices, users, pods = await asyncio.gather(
        cluster.nodes(scope.labels),
        cluster.devices(scope.node),
        cluster.users(),
        cluster.driver_pods(scope.node),
    )
    rows, offered = [], by_node(all_devices)
    for node in sorted(listed, key=lambda node: natural(node.metadata.name)):
        name = node.metadata.name
        if name in offered or name in pods:
            rows.append(_node_row(node, pods.get(name), offered.get(name, []), users))
    return rows
