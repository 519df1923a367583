"""What `nicbus check` finds in classes, pools, claims, Services, policies and the controller."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from nicbus.base.text import count, some
from nicbus.kube.claims import DetailedClaim
from nicbus.kube.names import is_dns_subdomain
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import failing_condition
from nicbus.kube.pods import DetailedPod
from nicbus.networks.class_faults import fault_of
from nicbus.networks.usage import Usage
from nicbus_cli.cluster import allocation, policy_faults, service_faults
from nicbus_cli.cluster.reader import ALL_CLAIMS, CLASSES, Cluster

MOST_KINDS_OF_CLAIM = 20  # Each takes a pass over all devices.


class Finding(NamedTuple):
    #: The node, or empty for what is about no one node.
    node: str
    #: The link, or empty.
    device: str
    #: The check that found it.
    check: str
    #: What is wrong.
    message: str


#: @finding class: A DeviceClass whose config is invalid.
#: @finding service: A Service on a claimed network that is invalid, lacks its label, names an
#: unknown network, has no EndpointSlice, or still has Kubernetes' slices for eth0.
#: @finding policy: A MultiNetworkPolicy that is invalid, or whose `policy-for` names no network.
async def of_cluster(cluster: Cluster) -> list[Finding]:
    usage = await cluster.usage()
    findings = [
        Finding("", "", "class", f"the config of class {name} is invalid: {fault}")
        for name, device_class in (await cluster.classes()).items()
        if (fault := fault_of(device_class))
    ]
    findings += _full_pools(usage)
    findings += _namespaces_at_their_limit(usage)
    claims = await cluster.if_allowed(ALL_CLAIMS, cluster.claims())
    if cluster.knows_all_users:
        findings += _orphans(usage, await cluster.nodes())
    if CLASSES not in cluster.unread:
        offer = allocation.Offer(await cluster.devices(), [], await cluster.classes(), {})
        findings += _impossible_claims(claims, offer)
    findings += (
        Finding("", "", "service", text) for text in await service_faults.messages(cluster)
    )
    findings += (Finding("", "", "policy", text) for text in await policy_faults.messages(cluster))
    return [*findings, *_controller(await cluster.controller_pods())]


#: @finding pool: A full pool, a node's full block, or a namespace whose pods wait for
#: `ipam.perNamespace`.
def _full_pools(usage: Usage) -> Iterator[Finding]:
    waiting: set[str] = set()
    for pool in usage.full_pools:
        pods = {pod for use in pool.ranges for pod in use.waiting}
        waiting |= pods
        effect = f", with {count(len(pods), 'pod')} waiting" if pods else ""
        message = f"the pool {pool} of class {pool.device_class} is full{effect}"
        if any(use.is_full_on_a_node for use in pool.ranges):
            message = f"a node's block of {message}: lower perNodePrefix, for larger blocks"
        else:
            message += ": widen it, or add a range to it"
        yield Finding("", "", "pool", message)
    for use in usage.ranges:  # Those of links, and claims' own.
        if pods := use.waiting - waiting:
            message = f"{use.name} is full, with {count(len(pods), 'pod')} waiting"
            yield Finding("", "", "pool", f"{message}: see `nicbus get pools`")


def _namespaces_at_their_limit(usage: Usage) -> Iterator[Finding]:
    for (device_class, namespace), pods in sorted(usage.limited.items()):
        message = (
            f"namespace {namespace} is at the ipam.perNamespace of class {device_class}, with "
            f"{count(len(pods), 'pod')} waiting: raise that limit, or end some of its pods"
        )
        yield Finding("", "", "pool", message)


#: @finding orphaned: A node that locks addresses for claims that have gone.
def _orphans(usage: Usage, nodes: list[DetailedNode]) -> Iterator[Finding]:
    by_name = {node.metadata.name: node for node in nodes}
    addresses: dict[str, dict[str, None]] = defaultdict(dict)
    for lock in (lock for use in usage.ranges for lock in use.orphaned):
        addresses[lock.owner.node if lock.owner else ""][str(lock.address)] = None
    for name, locked in addresses.items():
        if not is_dns_subdomain(name):
            remedy = "No node can have that name, so delete their IPAddresses"
        elif (node := by_name.get(name)) is None:
            remedy = "Its Node has gone, so the controller will free them, if it runs"
        elif failing_condition(node.status.conditions, "Ready"):
            remedy = "Their pods may still run: bring it back, or delete its Node once it is off"
        else:
            remedy = "If that lasts, run `nicbus status` there"
        message = f"it locks {some(list(locked))} for claims that have gone. {remedy}"
        yield Finding(name, "", "orphaned", message)


#: @finding request: A claim that would wait even if all devices were free. Up to 20 different
#: claims are tried.
def _impossible_claims(claims: list[DetailedClaim], offer: allocation.Offer) -> Iterator[Finding]:
    """Claims that would wait even if no other claim had a device."""
    alike: dict[bytes, list[DetailedClaim]] = defaultdict(list)
    for claim in claims:
        if not claim.status.allocation:
            alike[msgspec.json.encode(claim.spec)].append(claim)
    for first, *others in list(alike.values())[:MOST_KINDS_OF_CLAIM]:
        lines = allocation.reasons([first], offer)
        if lines and allocation.CANNOT_TELL not in lines[0]:
            more = f" and {len(others)} like it" if others else ""
            cause = lines[0].removeprefix(f"claim {first.metadata.name}").lstrip(",: ")
            message = f"claim {first.metadata}{more} can't be allocated: {cause}"
            yield Finding("", "", "request", message)


#: @finding controller: The controller has pods, and none is ready.
def _controller(pods: list[DetailedPod]) -> Iterator[Finding]:
    def is_ready(pod: DetailedPod) -> bool:
        return pod.status.phase == "Running" and not failing_condition(
            pod.status.conditions, "Ready"
        )

    if pods and not any(map(is_ready, pods)):
        names = some([str(pod.metadata) for pod in pods])
        yield Finding("", "", "controller", f"no pod of the controller is ready: see {names}")
