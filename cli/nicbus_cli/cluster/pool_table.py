"""The rows of `nicbus get pools`: one for each range of each network."""

from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.paths import DEVICE_CLASSES
from nicbus.networks.usage import RangeUse, Usage
from nicbus_cli.cluster.reader import Cluster
from nicbus_cli.cluster.rows import PoolRow, PoolState
from nicbus_cli.cluster.tables import Scope


def _state(use: RangeUse) -> PoolState:
    if use.is_full:
        return "Full"
    if use.limited:
        return "Limited"
    return "Open" if use.classes else "Outside"


def _row(use: RangeUse, holds_up_pods: bool) -> PoolRow:
    waiting = use.waiting | use.limited
    return {
        "name": use.network,
        "range": use.name,
        "subnet": str(use.subnet),
        "classes": use.classes,
        "state": _state(use),
        "healthy": not (holds_up_pods or waiting or use.orphaned),
        "size": use.size,
        "used": len(use.used),
        "kept": len(use.kept),
        "orphaned": len(use.orphaned),
        "free": use.free,
        "waiting": len(waiting),
        "waitingPods": sorted(waiting),
    }


async def pools(cluster: Cluster, scope: Scope) -> list[PoolRow]:
    """Any list that it may not read is an error, as the counts would be wrong without it."""
    classes = await cluster.listed(DEVICE_CLASSES, DeviceClass)
    locks = await cluster.all_locks()  # Read first, as a claim is older than its lock.
    usage = Usage(classes, locks, await cluster.claims())
    # A full range is no fault while another of its pool has room.
    full = {id(use) for pool in usage.full_pools for use in pool.ranges}
    rows = [_row(use, id(use) in full) for use in usage.ranges]
    if scope.labels:
        chosen = await cluster.listed(DEVICE_CLASSES, DeviceClass, labelSelector=scope.labels)
        names = {device_class.metadata.name for device_class in chosen}
        rows = [row for row in rows if names.intersection(row["classes"])]
    return rows
