"""Why a pod or a claim waits, or what a running pod's interfaces are."""

import asyncio
import ipaddress
from collections.abc import Iterator
from typing import NamedTuple

from nicbus import DRIVER
from nicbus.base.errors import Fatal
from nicbus.base.text import some
from nicbus.config import check, parse, select
from nicbus.config.faults import ConfigError
from nicbus.config.model import Config
from nicbus.kube.claims import DetailedClaim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.events import Event
from nicbus.kube.names import is_dns_subdomain
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import failing_condition
from nicbus.kube.paths import CORE, RESOURCES, path_of
from nicbus.kube.pods import DetailedPod, DetailedPodClaim
from nicbus.networks.pool import Pool
from nicbus_cli.cluster import allocation
from nicbus_cli.cluster.reader import CLASSES, DEVICES, Cluster, Device, driver_fault, user_of

_GOES_ON = "The pod goes on by itself once that is mended, unless its config is the cause."
_NEW_CLAIM = "A claim's config can't be edited: mend its template or class, and make the pod anew."


class Explanation(NamedTuple):
    summary: str
    reasons: list[str]
    interfaces: list[dict[str, str]]


async def of_pod(cluster: Cluster, namespace: str, name: str) -> Explanation:
    if (pod := await cluster.found(path_of(CORE, "pods", namespace, name), DetailedPod)) is None:
        raise Fatal(f"there is no pod {name} in namespace {namespace}")
    claims, missing = await _claims_of(cluster, pod)
    about, node = f"pod {pod.metadata}", pod.spec.node_name
    if pod.status.phase in ("Succeeded", "Failed"):
        return Explanation(f"{about} has ended, and has no devices now.", [], [])
    if missing:
        return Explanation(f"{about} waits for a claim.", missing, [])
    if not claims:
        return Explanation(f"{about} has no claim, so nicbus does nothing for it.", [], [])
    if not node:
        return Explanation(
            f"{about} waits for the scheduler.", await _unscheduled(cluster, claims, pod), []
        )
    if not all(claim.status.allocation for claim in claims):
        why = "it names its node, and only the scheduler allocates claims: use a nodeSelector"
        return Explanation(f"{about} waits on {node}.", [why], [])
    devices = await cluster.if_allowed(DEVICES, cluster.devices(node))
    interfaces = [row for claim in claims for row in _interfaces(claim, devices)]
    if not interfaces:
        return Explanation(f"{about} has no device of nicbus's.", [], [])
    if pod.metadata.deletion_timestamp or pod.status.phase != "Running":
        state = "is ending" if pod.metadata.deletion_timestamp else "waits"
        return Explanation(
            f"{about} {state} on {node}.", await _on_node(cluster, claims, node, pod), []
        )
    faults = [
        f"{row['interface'] or row['device']}: {row['fault']}" for row in interfaces if row["fault"]
    ]
    return Explanation(f"{about} runs on {node}.", faults, interfaces)


async def of_claim(cluster: Cluster, namespace: str, name: str) -> Explanation:
    path = path_of(RESOURCES, "resourceclaims", namespace, name)
    if (claim := await cluster.found(path, DetailedClaim)) is None:
        raise Fatal(f"there is no claim {name} in namespace {namespace}")
    if claim.pod_names and is_dns_subdomain(claim.pod_names[0]):
        return await of_pod(cluster, namespace, claim.pod_names[0])
    if claim.status.allocation:
        given = (
            some([f"{one.pool}/{one.device}" for one in claim.results()]) or "no device of nicbus's"
        )
        return Explanation(f"claim {claim.metadata} has {given}, and no pod.", [], [])
    reasons = await _unscheduled(cluster, [claim], None)
    return Explanation(f"claim {claim.metadata} is not allocated.", reasons, [])


async def _claims_of(cluster: Cluster, pod: DetailedPod) -> tuple[list[DetailedClaim], list[str]]:
    namespace, claims, missing = pod.metadata.namespace, [], []
    made = {one.name: one.resource_claim_name for one in pod.status.resource_claim_statuses}
    entries = list(pod.spec.resource_claims)
    if extended := pod.status.extended_resource_claim_status:
        entries.append(DetailedPodClaim(resource_claim_name=extended.resource_claim_name))
    for entry in entries:
        if name := entry.resource_claim_name or made.get(entry.name):
            path = path_of(RESOURCES, "resourceclaims", namespace, name)
            if claim := await cluster.found(path, DetailedClaim):
                claims.append(claim)
            else:
                missing.append(f"there is no ResourceClaim {name} in {namespace}: make it")
        elif entry.name not in made:
            template = entry.resource_claim_template_name
            path = path_of(RESOURCES, "resourceclaimtemplates", namespace, template)
            if await cluster.found(path, dict):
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
        barred |= {one.node for one in devices} - bound_to
    near, far = ([one for one in devices if (one.node in barred) == side] for side in (False, True))
    waiting = [claim for claim in claims if not claim.status.allocation]
    if {DEVICES, CLASSES}.intersection(cluster.unread):
        reasons, verdict = [], "Without the slices and the classes, nicbus can't tell why."
    else:
        reasons = allocation.reasons(waiting, allocation.Offer(near, far, classes, users))
        verdict = "nicbus has devices for it"
        verdict += "." if cluster.knows_all_users else ", but claims you can't read may hold them."
    if (
        not reasons
        and pod
        and (condition := failing_condition(pod.status.conditions, "PodScheduled"))
    ):
        reasons = [f"{verdict} The scheduler says: {condition.message}"]
    elif not reasons:
        reasons = [f"{verdict} A claim is allocated when its pod is scheduled."]
    return reasons + [line for claim in waiting for line in _config_faults(claim, classes)[0]]


def _config_faults(
    claim: DetailedClaim, classes: dict[str, DeviceClass]
) -> tuple[list[str], list[Config]]:
    """And the configs that are sound. An allocated claim has its classes' configs in its status."""
    faults, configs = [], []
    asks = {name: ask for one in claim.spec.devices.requests for name, ask in one.choices.items()}
    for name in dict.fromkeys(result.request for result in claim.results()) or asks:
        if claim.status.allocation:
            said = [(one.source, one) for one in claim.status.allocation.devices.config]
        else:
            device_class = classes.get(asks[name].device_class_name)
            said = [
                ("FromClass", one) for one in (device_class.spec.config if device_class else ())
            ]
            said += (("FromClaim", one) for one in claim.spec.devices.config)
        try:
            entries = [
                select.Entry(
                    "FromClass" if source == "FromClass" else "FromClaim",
                    one.requests,
                    parse.decode(parameters),
                )
                for source, one in said
                if (parameters := one.own_parameters) is not None
            ]
            configs.append(check.finish(select.for_request(entries, name).config))
        except ConfigError as error:
            faults.append(
                f"claim {claim.metadata.name}, request {name}: its config is refused: {error}"
            )
    return [*faults, *[f"  {_NEW_CLAIM}"] * bool(faults)], configs


async def _on_node(
    cluster: Cluster, claims: list[DetailedClaim], name: str, pod: DetailedPod
) -> list[str]:
    checked = [_config_faults(claim, {}) for claim in claims if claim.results()]
    if faults := [line for lines, _ in checked for line in lines]:
        return faults
    devices, pods, nodes = await asyncio.gather(
        cluster.if_allowed(DEVICES, cluster.devices(name)),
        cluster.driver_pods(name),
        cluster.if_allowed(
            "nodes",
            cluster.listed(
                path_of(CORE, "nodes"), DetailedNode, fieldSelector=f"metadata.name={name}"
            ),
        ),
    )
    fault = driver_fault(next(iter(nodes), None), pods.get(name), devices)
    others = _lines(await _warnings_on(cluster, pod))[:1]
    if not devices and DEVICES not in cluster.unread:
        fault = fault or "it publishes no devices"
    if any(f"{DRIVER} is not registered" in line for line in others):
        fault = fault or "it has not registered with the kubelet"
    if fault:
        of_node = await cluster.warnings("Node", name, "default")
        causes = _lines([event for event in of_node if event.reporting_component == DRIVER])[:1]
        remedy = "Run `nicbus status` in nicbus's pod there. The pod goes on once that is mended."
        return [
            f"nicbus can't serve pods on {name}: {fault}",
            *(f"  {one}" for one in (*causes, remedy)),
        ]
    said = [
        fault
        for claim in claims
        for one in claim.results()
        for fault in claim.status_of(one).faults
    ]
    subjects: list[DetailedPod | DetailedClaim] = [*claims, pod]
    for item in subjects:
        events = await _warnings_on(cluster, item)
        said = (
            said or _lines([event for event in events if event.reporting_component == DRIVER])[:1]
        )
    full = await _full_pools(
        cluster, [config for _, configs in checked for config in configs], claims
    )
    if not said and not full:
        return ["nicbus reports no fault for it.", *others]
    return [*dict.fromkeys(said), *(full or [f"  {_GOES_ON}", f"  {_NEW_CLAIM}"])]


async def _full_pools(
    cluster: Cluster, configs: list[Config], claims: list[DetailedClaim]
) -> list[str]:
    ranges = {one for config in configs if config.ipam for one in config.ipam.ranges}
    pools = [Pool(one) for one in ranges if not (one.from_link or one.per_node_prefix)]
    own, lines = {claim.metadata.uid for claim in claims}, []
    for pool in pools:
        locks = [
            one for one in await cluster.locks() if ipaddress.ip_address(one.metadata.name) in pool
        ]
        if sum(one.claim_uid not in own for one in locks) >= pool.size:
            by_device = (await cluster.users()).values()
            users = {str(claim.metadata): user_of(claim) for one in by_device for claim, _ in one}
            parents = (
                f"{one.spec.parent_ref.namespace}/{one.spec.parent_ref.name}" for one in locks
            )
            holders = some([users.get(parent, parent) for parent in parents])
            lines.append(
                f"  The pool is full, and held by {holders}. See `nicbus get addresses -A`."
            )
    return lines


def _interfaces(claim: DetailedClaim, devices: list[Device]) -> Iterator[dict[str, str]]:
    by_name = {one.entry.name: one for one in devices}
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
