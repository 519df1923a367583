"""Why a pod or a claim waits, or what a running pod's interfaces are."""

import asyncio
from collections.abc import Iterator

from nicbus import DRIVER
from nicbus.base.errors import Fatal
from nicbus.base.text import some
from nicbus.config import check, parse, select
from nicbus.config.faults import ConfigError
from nicbus.kube import unlisted
from nicbus.kube.claims import DetailedClaim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.events import Event
from nicbus.kube.names import is_dns_subdomain
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import failing_condition
from nicbus.kube.paths import CORE, RESOURCES, path_of
from nicbus.kube.pods import DetailedPod, DetailedPodClaim
from nicbus.networks.classes import allocated_entries
from nicbus.networks.health import named_cause
from nicbus.networks.interfaces import interfaces_of
from nicbus_cli.cluster import allocation
from nicbus_cli.cluster.answer import Explanation
from nicbus_cli.cluster.command import natural
from nicbus_cli.cluster.reader import (
    CLASSES,
    DEVICES,
    DRIVERS,
    Cluster,
    Device,
    by_node,
    changed_classes,
    driver_fault,
    user_of,
)

_GOES_ON = "The pod goes on by itself once that is mended, unless its claim's config is the cause."
_NEW_CLAIM = "A class can be mended in place. A claim can't: mend its template, and make a new pod."
_NEW_POD = "A pod's containers can't be edited: mend its manifest, and make the pod anew."


async def of_pod(cluster: Cluster, namespace: str, name: str) -> Explanation:
    if (pod := await cluster.find(path_of(CORE, "pods", namespace, name), DetailedPod)) is None:
        raise Fatal(f"there is no pod {name} in namespace {namespace}")
    return await about(cluster, pod)


async def about(cluster: Cluster, pod: DetailedPod) -> Explanation:
    claims, missing = await _claims_of(cluster, pod)
    subject, node = f"pod {pod.metadata}", pod.spec.node_name
    if pod.has_ended:
        return Explanation(f"{subject} has ended, and has no devices now.", [], [])
    if missing:
        return Explanation(f"{subject} waits for a claim.", missing, [])
    if not claims:
        return Explanation(f"{subject} has no claim, so nicbus does nothing for it.", [], [])
    if not node:
        return Explanation(
            f"{subject} waits for the scheduler.", await _unscheduled(cluster, claims, pod), []
        )
    if not all(claim.status.allocation for claim in claims):
        why = "it names its node, and only the scheduler allocates claims: use a nodeSelector"
        return Explanation(f"{subject} waits on {node}.", [why], [])
    devices = await cluster.if_allowed(DEVICES, cluster.devices(node))
    interfaces = [row for claim in claims for row in _interfaces(claim, devices)]
    if not interfaces:
        return Explanation(f"{subject} has no device of nicbus's.", [], [])
    if pod.metadata.deletion_timestamp or pod.status.phase != "Running":
        state = "is ending" if pod.metadata.deletion_timestamp else "waits"
        return Explanation(
            f"{subject} {state} on {node}.", await _on_node(cluster, claims, node, pod), []
        )
    faults = [
        named_cause(row["interface"] or row["device"], row["fault"])
        for row in interfaces
        if row["fault"]
    ]
    faults += await _changed_classes(cluster, claims)
    return Explanation(f"{subject} runs on {node}.", faults, interfaces)


async def _changed_classes(cluster: Cluster, claims: list[DetailedClaim]) -> list[str]:
    classes = await cluster.classes()
    if CLASSES in cluster.unread:
        return []
    names = dict.fromkeys(name for claim in claims for name in changed_classes(claim, classes))
    return [
        f"Class {name} has changed since. A new pod would get its new config."
        if name in classes
        else f"Class {name} has been deleted since. A new pod would wait."
        for name in names
    ]


async def of_claim(cluster: Cluster, namespace: str, name: str) -> Explanation:
    path = path_of(RESOURCES, "resourceclaims", namespace, name)
    if (claim := await cluster.find(path, DetailedClaim)) is None:
        raise Fatal(f"there is no claim {name} in namespace {namespace}")
    if claim.pod_names and is_dns_subdomain(claim.pod_names[0]):
        return await of_pod(cluster, namespace, claim.pod_names[0])
    if claim.status.allocation:
        devices = [f"{result.pool}/{result.device}" for result in claim.results()]
        given = some(devices) or "no device of nicbus's"
        return Explanation(f"claim {claim.metadata} has {given}, and no pod.", [], [])
    reasons = await _unscheduled(cluster, [claim], None)
    return Explanation(f"claim {claim.metadata} is not allocated.", reasons, [])


async def _claims_of(cluster: Cluster, pod: DetailedPod) -> tuple[list[DetailedClaim], list[str]]:
    """The pod's claims, and a line for each that does not exist."""
    namespace, claims, missing = pod.metadata.namespace, [], []
    made = {
        status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses
    }
    entries = list(pod.spec.resource_claims)
    if extended := pod.status.extended_resource_claim_status:
        entries.append(DetailedPodClaim(resource_claim_name=extended.resource_claim_name))
    for entry in entries:
        if name := entry.resource_claim_name or made.get(entry.name):
            path = path_of(RESOURCES, "resourceclaims", namespace, name)
            if claim := await cluster.find(path, DetailedClaim):
                claims.append(claim)
            else:
                missing.append(f"there is no ResourceClaim {name} in {namespace}: make it")
        elif entry.name not in made:
            template = entry.resource_claim_template_name
            path = path_of(RESOURCES, "resourceclaimtemplates", namespace, template)
            if await cluster.find(path, dict):
                missing.append(f"no claim has been made from template {template} yet")
                missing += _lines(await _warnings_on(cluster, pod))[:1]
            else:
                missing.append(
                    f"there is no ResourceClaimTemplate {template} in {namespace}: make it"
                )
    return claims, missing


async def _warnings_on(cluster: Cluster, item: DetailedPod | DetailedClaim) -> list[Event]:
    kind, meta = "Pod" if isinstance(item, DetailedPod) else "ResourceClaim", item.metadata
    return await cluster.warnings(kind, meta.name, meta.namespace, meta.uid)


def _lines(events: list[Event]) -> list[str]:
    return list(dict.fromkeys(f"{event.reason}: {event.message}" for event in events))


async def _unscheduled(
    cluster: Cluster, claims: list[DetailedClaim], pod: DetailedPod | None
) -> list[str]:
    devices, classes, users, nodes = await asyncio.gather(
        cluster.if_allowed(DEVICES, cluster.devices()),
        cluster.classes(),
        cluster.users(),
        cluster.if_allowed("nodes", cluster.nodes()),
    )
    barred = {node.metadata.name for node in nodes if pod and not pod.may_run_on(node)}
    if bound_to := {result.pool for claim in claims for result in claim.results()}:
        barred |= {device.node for device in devices} - bound_to
    allowed = [device for device in devices if device.node not in barred]
    elsewhere = [device for device in devices if device.node in barred]
    waiting = [claim for claim in claims if not claim.status.allocation]
    if {DEVICES, CLASSES}.intersection(cluster.unread):
        reasons, verdict = [], "Without the slices and the classes, nicbus can't tell why."
    else:
        reasons = allocation.reasons(waiting, allocation.Offer(allowed, elsewhere, classes, users))
        verdict = "nicbus has devices for it"
        verdict += "." if cluster.knows_all_users else ", but claims you can't read may hold them."
    # A claim whose config is refused, or whose pool is full, is allocated and then waits.
    later = [line for claim in waiting for line in _config_faults(claim, classes)]
    later += await _full_pools(cluster, waiting)
    if not reasons:
        refusal = failing_condition(pod.status.conditions, "PodScheduled") if pod else None
        if refusal:
            reasons = [f"{verdict} The scheduler says: {refusal.message}"]
        elif not later:
            reasons = [f"{verdict} A claim is allocated when its pod is scheduled."]
    no_driver = await _missing_drivers(cluster, nodes, barred, devices) if pod and waiting else []
    return no_driver + reasons + later


async def _missing_drivers(
    cluster: Cluster, nodes: list[DetailedNode], barred: set[str], devices: list[Device]
) -> list[str]:
    """A line if nicbus offers nothing on any node that the pod may run on."""
    allowed = sorted({node.metadata.name for node in nodes} - barred, key=natural)
    if not allowed or DEVICES in cluster.unread or by_node(devices).keys() & set(allowed):
        return []
    has_pod = (await cluster.driver_pods()).keys() & set(allowed)
    lack = "offers no device" if has_pod or DRIVERS in cluster.unread else "has no pod or device"
    return [f"nicbus {lack} on {some(allowed)}, where the pod may run: see `nicbus get nodes`"]


def _config_entries(
    claim: DetailedClaim, request: str, classes: dict[str, DeviceClass]
) -> list[select.Entry]:
    """Raises ConfigError. A claim that waits is tried with its class as that is now."""
    if device_class := classes.get(claim.class_of(request)):
        of_class = list(device_class.spec.config)
    else:
        of_class = allocated_entries(claim, request)
    sourced = [("FromClass", entry) for entry in of_class]
    sourced += (("FromClaim", entry) for entry in claim.spec.devices.config)
    return [
        select.Entry(
            "FromClass" if source == "FromClass" else "FromClaim",
            entry.requests,
            parse.decode(parameters),
        )
        for source, entry in sourced
        if (parameters := entry.own_parameters) is not None
    ]


def _config_faults(claim: DetailedClaim, classes: dict[str, DeviceClass]) -> list[str]:
    """Why the plugin would refuse the config of any of the claim's requests."""
    faults = []
    for request in dict.fromkeys(result.request for result in claim.results()) or claim.choices:
        try:
            entries = _config_entries(claim, request, classes)
            check.finish(select.for_request(entries, request).config)
        except ConfigError as error:
            faults.append(
                f"claim {claim.metadata.name}, request {request}: its config is refused: {error}"
            )
    if faults:
        faults.append(f"  {_NEW_CLAIM}")
    return faults


def _our_latest(events: list[Event]) -> list[str]:
    """A line for the newest of nicbus's Events, if there is one."""
    return _lines([event for event in events if event.reporting_component == DRIVER])[:1]


async def _on_node(
    cluster: Cluster, claims: list[DetailedClaim], node: str, pod: DetailedPod
) -> list[str]:
    """Why a pod that has its node does not start, or does not end."""
    classes = await cluster.classes()
    ours = (claim for claim in claims if claim.results())
    if config_faults := [line for claim in ours for line in _config_faults(claim, classes)]:
        return config_faults
    latest_warning = _lines(await _warnings_on(cluster, pod))[:1]
    if fault := await _node_fault(cluster, node, latest_warning):
        causes = _our_latest(await cluster.warnings("Node", node, "default"))
        remedy = "Run `nicbus status` in nicbus's pod there. The pod goes on once that is mended."
        return [
            f"nicbus can't serve pods on {node}: {fault}",
            *(f"  {line}" for line in (*causes, remedy)),
        ]
    statuses = [claim.status_of(result) for claim in claims for result in claim.results()]
    faults = [fault for status in statuses for fault in status.faults]
    subjects: list[DetailedPod | DetailedClaim] = [*claims, pod]
    for subject in subjects:
        events = await _warnings_on(cluster, subject)
        faults = faults or _our_latest(events)
    full_pools = await _full_pools(cluster, claims)
    if not faults and not full_pools:
        return ["nicbus reports no fault for it.", *latest_warning]
    if any(unlisted.ALLOW in fault for fault in faults):
        return [*dict.fromkeys(faults), f"  {_NEW_POD}"]
    return [*dict.fromkeys(faults), *(full_pools or [f"  {_GOES_ON}", f"  {_NEW_CLAIM}"])]


async def _node_fault(cluster: Cluster, name: str, pod_warnings: list[str]) -> str:
    """Why nicbus can't serve pods on the node. Empty if nothing says so."""
    devices, pods, node = await asyncio.gather(
        cluster.if_allowed(DEVICES, cluster.devices(name)),
        cluster.driver_pods(name),
        cluster.node(name),
    )
    if fault := driver_fault(node, pods.get(name), devices):
        return fault
    if not devices and DEVICES not in cluster.unread:
        return "it publishes no devices"
    if any(f"{DRIVER} is not registered" in line for line in pod_warnings):
        return "it has not registered with the kubelet"
    return ""


async def _full_pools(cluster: Cluster, claims: list[DetailedClaim]) -> list[str]:
    """A line for each pool that these claims wait for, or would once they are allocated."""
    if not claims:
        return []
    usage = await cluster.usage()
    pods = {f"{claim.metadata.namespace}/{pod}" for claim in claims for pod in claim.pod_names}
    full = [[use] for use in usage.ranges if use.waiting & pods]
    unallocated = (claim for claim in claims if not claim.status.allocation)
    asked = {choice.device_class_name for claim in unallocated for choice in claim.choices.values()}
    full += (pool.ranges for pool in usage.full_pools if pool.device_class in asked)
    by_device = (await cluster.users()).values() if full else ()
    users = {claim.metadata.uid: user_of(claim) for uses in by_device for claim, _ in uses}
    lines = []
    for ranges in full:
        holders = (
            users.get(lock.owner.claim.uid, str(lock.owner.claim))
            if lock.owner
            else str(lock.replica)
            for use in ranges
            for lock in use.locks
        )
        held = f", and held by {names}" if (names := some(list(dict.fromkeys(holders)))) else ""
        which = " and ".join(use.name for use in ranges)
        if any(use.is_full_on_a_node for use in ranges):
            lines.append(f"  A node's block of {which} is full: see `nicbus get addresses --node`.")
        else:
            lines.append(f"  The pool is full{held}. Widen {which}: see `nicbus get pools`.")
    return lines


def _interfaces(claim: DetailedClaim, devices: list[Device]) -> Iterator[dict[str, str]]:
    by_name = {device.entry.name: device for device in devices}
    networks = {(entry.request, entry.device): entry.network for entry in interfaces_of(claim)}
    for result in claim.results():
        status, device = claim.status_of(result), by_name.get(result.device)
        names = ("ifName", "pciAddress", "rdmaDevice", "speed", "switch", "switchPort")
        link, pci, rdma, speed, switch, port = (
            str((device and device.get(n)) or "") for n in names
        )
        yield {
            "claim": claim.metadata.name,
            "request": result.request,
            "interface": status.network.interface_name,
            "addresses": ",".join(status.network.ips),
            "network": networks.get((result.request, result.device), ""),
            "mac": status.network.hardware_address,
            "device": result.device,
            "link": link,
            "pci": pci,
            "rdma": rdma,
            "speed": speed,
            "switch": switch,
            "port": port,
            "fault": "; ".join(status.faults),
        }
