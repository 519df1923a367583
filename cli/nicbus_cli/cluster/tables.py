"""The rows of `nicbus get`. Each is also its JSON."""

import asyncio
import ipaddress
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from nicbus import DRIVER
from nicbus.kube.claims import DetailedClaim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.locks import IPAddress
from nicbus_cli.cluster.command import natural
from nicbus_cli.cluster.reader import Cluster, by_node, driver_fault, user_of

Row = dict[str, Any]


class Scope(NamedTuple):
    namespace: str = ""  # Empty for all.
    labels: str = ""
    node: str = ""


async def devices(cluster: Cluster, scope: Scope) -> list[Row]:
    found, users = await asyncio.gather(cluster.devices(scope.node), cluster.users())
    if scope.labels:
        names = {node.metadata.name for node in await cluster.nodes(scope.labels)}
        found = [one for one in found if one.node in names]
    unknown = [] if cluster.knows_all_users else ["?"]
    order = {text: natural(text) for one in found for text in (one.node, one.link)}
    return [
        {
            "node": one.node,
            "name": one.entry.name,
            "link": one.get("ifName") or "",
            "healthy": not one.entry.taints,
            "faults": one.taints,
            "shared": one.entry.allow_multiple_allocations,
            "usedBy": [user_of(claim) for claim, _ in users.get(one.key, ())] or unknown,
            "attributes": {
                k: msgspec.to_builtins(v.plain()) for k, v in one.entry.attributes.items()
            },
        }
        for one in sorted(found, key=lambda one: (order[one.node], order[one.link]))
    ]


def is_ours(device_class: DeviceClass | None) -> bool:
    """A class that does not exist may be meant to be."""
    if device_class is None:
        return True
    texts = [one.cel.expression for one in device_class.spec.selectors]
    return any(DRIVER in text for text in texts) or not any("driver" in text for text in texts)


def _claim_row(claim: DetailedClaim) -> Row:
    states = [claim.status_of(result) for result in claim.results()]
    faults = list(dict.fromkeys(fault for one in states for fault in one.faults))
    is_ready = all(status.is_ready for status in states)
    state = (
        "Pending" if not states else "Failing" if faults else "Ready" if is_ready else "Allocated"
    )
    return {
        "namespace": claim.metadata.namespace,
        "name": claim.metadata.name,
        "state": state,
        "healthy": state not in ("Pending", "Failing"),
        "faults": faults,
        "pods": claim.pod_names,
        "node": next((result.pool for result in claim.results()), ""),
        "devices": [result.device for result in claim.results()],
        "interfaces": list(dict.fromkeys(filter(None, (s.network.interface_name for s in states)))),
        "addresses": [ip for one in states for ip in one.network.ips],
    }


async def claims(cluster: Cluster, scope: Scope) -> list[Row]:
    found = await cluster.claims(scope.namespace, scope.labels)
    is_waiting = any(not claim.status.allocation for claim in found)
    classes = await cluster.classes() if is_waiting else {}

    def is_shown(claim: DetailedClaim) -> bool:
        asks = (ask for one in claim.spec.devices.requests for ask in one.choices.values())
        if claim.status.allocation:
            return bool(claim.results())
        return any(is_ours(classes.get(ask.device_class_name)) for ask in asks)

    rows = [_claim_row(claim) for claim in found if is_shown(claim)]
    return [row for row in rows if scope.node in ("", row["node"])]


def _lock_row(lock: IPAddress, living: set[str]) -> Row:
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


async def addresses(cluster: Cluster, scope: Scope) -> list[Row]:
    """A claim is older than its lock, so the locks are read first."""
    locks = await cluster.locks()
    found = await cluster.claims(scope.namespace, scope.labels)
    living = {claim.metadata.uid for claim in found}
    locked = {lock.metadata.name: _lock_row(lock, living) for lock in locks}
    rows = []
    for claim in found:
        for status in (one for one in claim.status.devices if one.driver == DRIVER):
            for ip in (cidr.partition("/")[0] for cidr in status.network.ips):
                place = {"namespace": claim.metadata.namespace, "claim": claim.metadata.name}
                is_own = ip in locked and place.items() <= locked[ip].items()
                source = locked.pop(ip)["source"] if is_own else "other"
                row = {"name": ip, "source": source, "state": "InUse", "healthy": True}
                link = status.network
                where = {"node": status.pool, "interface": link.interface_name}
                rows.append(
                    place | row | {"pods": claim.pod_names} | where | {"mac": link.hardware_address}
                )
    unused = (row for row in locked.values() if scope.namespace in ("", row["namespace"]))
    rows += (row for row in unused if not scope.labels or row["state"] == "Locked")
    seen = Counter(row["name"] for row in rows)
    for row in (row for row in rows if seen[row["name"]] > 1):
        row |= {"state": "Duplicate", "healthy": False}
    rows.sort(key=lambda row: ipaddress.get_mixed_type_key(ipaddress.ip_address(str(row["name"]))))
    return [row for row in rows if scope.node in ("", row["node"])]


async def nodes(cluster: Cluster, scope: Scope) -> list[Row]:
    """Those that have nicbus's pod, or devices."""
    found, every, users, pods = await asyncio.gather(
        cluster.nodes(scope.labels),
        cluster.devices(scope.node),
        cluster.users(),
        cluster.driver_pods(scope.node),
    )
    rows, offered = [], by_node(every)
    for node in sorted(found, key=lambda one: natural(one.metadata.name)):
        own, pod = offered.get(name := node.metadata.name, []), pods.get(name)
        if not own and not pod:
            continue
        fault, sick = driver_fault(node, pod, own), [one for one in own if one.entry.taints]
        free = (one for one in own if one.key not in users or one.entry.allow_multiple_allocations)
        rows.append(
            {
                "name": name,
                "ready": not fault,
                "healthy": not fault and not sick,
                "faults": [fault] if fault else [f"{one.link}: {one.taints[0]}" for one in sick],
                "devices": len(own),
                "free": sum(not one.entry.taints for one in free),
                "unhealthy": len(sick),
                "claims": len({c.metadata.uid for one in own for c, _ in users.get(one.key, ())}),
                "pod": str(pod.metadata) if pod else "",
                "switches": sorted({str(one.get("switch") or "") for one in own} - {""}),
            }
        )
    return rows
