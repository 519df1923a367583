"""Works out from the cluster which links a class has, on which rails, and which can be claimed."""

import asyncio
import difflib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nicbus import DRIVER
from nicbus.base.errors import Fatal
from nicbus.base.text import count, some
from nicbus.bus.messages import DEGRADED, UNREACHABLE
from nicbus.config import multi_device, parse, select
from nicbus.config.faults import ConfigError
from nicbus.config.multi_device import MAX_DEVICES
from nicbus.config.sections.class_options import namespace_faults
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.nodes import LEAF_GROUP
from nicbus.kube.paths import DEVICE_CLASSES
from nicbus.kube.selectors import Selector
from nicbus_cli.cluster.command import natural
from nicbus_cli.cluster.reader import (
    INSTANCE_TYPE,
    NO_DRIVER,
    Cluster,
    Device,
    Users,
    by_node,
    driver_fault,
    nodes_with_no_driver,
    user_of,
)
from nicbus_cli.fabric.model import FAILED_TEST, Check, Finding, Link, Untested

REQUEST = "rails"  # Its name in each claim.
UNHEALTHY = f"{DRIVER}/unhealthy"
# A pod's own `verify` says afresh what is wrong with such a link, or lifts the taint.
RETESTED = UNREACHABLE

NO_CARRIER = "it has no carrier"

_HEALTH = {
    "NoCarrier": NO_CARRIER,
    "LinkDown": "it is set down on its node",
    "RDMAPortDown": "its RDMA port is not active",
    DEGRADED: "it is Degraded: the Event NetworkDeviceDegraded names the counter",
}

Cables = dict[str, list[Device]]  # A node's devices by their cable, which a PF's VFs share.


@dataclass
class Survey:
    rails: list[str] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    devices: dict[Link, list[Device]] = field(default_factory=dict)  # All that use each link.
    to_claim: dict[str, dict[Link, Device]] = field(default_factory=dict)  # By node.
    faults: dict[Link, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)  # Those that are no one link's.
    untested: list[Untested] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def health_fault(device: Device) -> str:
    for taint in device.entry.taints:
        if taint.key == UNHEALTHY and taint.value != RETESTED:
            return _HEALTH.get(taint.value, f"it is tainted {taint.value}")
    return ""


def _foreign_taint(device: Device) -> str:
    """The key of a taint that the test's claim does not tolerate, as of a drained device."""
    keys = (taint.key for taint in device.entry.taints if taint.effect != "None")
    return next((key for key in keys if key not in (UNHEALTHY, FAILED_TEST)), "")


async def take(cluster: Cluster, class_name: str, labels: str, *, needs_quiet: bool) -> Survey:
    """With `needs_quiet`, a link that others share counts as busy. Raises Fatal and ApiError."""
    classes, nodes, devices, pods, users = await asyncio.gather(
        cluster.listed(DEVICE_CLASSES, DeviceClass),
        cluster.nodes(labels),
        cluster.devices(),
        cluster.driver_pods(),
        cluster.users(),
    )
    if not nodes:
        raise Fatal(f"no node matches -l {labels}" if labels else "the cluster has no node")
    device_class = _find_class(classes, class_name)
    offered, of_class = by_node(devices), by_node(_selected(device_class, devices))
    bare = await nodes_with_no_driver(cluster, nodes, offered.keys() | pods.keys(), INSTANCE_TYPE)
    kinds = {n.metadata.labels.get(INSTANCE_TYPE) for n in nodes if n.metadata.name in of_class}
    survey, cables, left_out = Survey(), {}, []
    for node in sorted(nodes, key=lambda node: natural(node.metadata.name)):
        name = node.metadata.name
        fault = driver_fault(node, pods.get(name), offered.get(name, []))
        fault = fault or (NO_DRIVER if node in bare else "")
        # A node that publishes nothing may be one that is down, or that has lost all its NICs.
        is_missed = name not in offered and (fault or LEAF_GROUP in node.metadata.labels)
        is_missed = is_missed or node.metadata.labels.get(INSTANCE_TYPE) in kinds - {None}
        if name in of_class and not fault:
            cables[name] = _cables(of_class[name])
        elif name in of_class or labels or is_missed:
            survey.untested.append(Untested(name, fault or "it offers no device of the class"))
        else:
            left_out.append(name)
    if not cables and not survey.untested:
        raise Fatal(f"no node offers a device of class {class_name}: see `nicbus get devices`")
    if left_out:
        survey.notes.append(f"Left out, as they offer no device of the class: {some(left_out)}.")
    usual = _usual_cables(cables.values())
    for name, own in cables.items():
        _add_node(survey, name, _by_rail(own, usual), usual, users, needs_quiet=needs_quiet)
    most = max(map(len, survey.to_claim.values()), default=1)
    _check_config(device_class, cluster.namespace, most)
    survey.rails = sorted({link.rail for link in survey.links}, key=natural)
    survey.findings += _rare_rails(survey.links, len(cables))
    return survey


def _rare_rails(links: Iterable[Link], nodes: int) -> Iterator[Finding]:
    """A rail that most nodes lack would pass among the few that have it. One alone has no peer."""
    for rail, offering in Counter(link.rail for link in links).items():
        if 1 < offering < nodes:
            remedy = "see `nicbus check`, or choose nodes that are alike with -l"
            symptom = f"only {offering} of {nodes} nodes offer it: {remedy}"
            yield Finding("rail", rail, {Check.HEALTH: symptom}, ())


def _find_class(classes: Sequence[DeviceClass], name: str) -> DeviceClass:
    by_name = {device_class.metadata.name: device_class for device_class in classes}
    if name not in by_name:
        near = difflib.get_close_matches(name, by_name, n=3, cutoff=0.5)
        hint = f": did you mean {' or '.join(near)}?" if near else ""
        raise Fatal(f"there is no DeviceClass {name}{hint}")
    return by_name[name]


def _check_config(device_class: DeviceClass, namespace: str, devices: int) -> None:
    """Refuse at once what would keep a pod with so many devices waiting."""
    name = device_class.metadata.name
    configs = filter(None, (entry.own_parameters for entry in device_class.spec.config))
    try:
        entries = [select.Entry("FromClass", (), parse.decode(config)) for config in configs]
        selected = select.merged_for(entries, REQUEST)
    except ConfigError as error:
        raise Fatal(f"the config of class {name} is invalid: {error}") from None
    if any(namespace_faults(selected.of_class, name, namespace)):
        raise Fatal(f"class {name} is not for namespace {namespace}: give one of its own with -n")
    for fault in multi_device.faults(entries, {REQUEST: selected.config}, {REQUEST: devices}):
        raise Fatal(f"class {name} can't give one pod a node's {count(devices, 'link')}: {fault}")


def _selected(device_class: DeviceClass, devices: list[Device]) -> list[Device]:
    name = device_class.metadata.name
    for entry in device_class.spec.selectors:
        try:
            selector = Selector(entry.cel.expression)
        except ValueError as error:
            raise Fatal(f"nicbus can't evaluate a selector of class {name}: {error}") from None
        outcomes = [(device, selector(device.entry)) for device in devices]
        for device, outcome in outcomes:
            if outcome.error:
                cause = f"fails on {device}, which stops the scheduler too: {outcome.error}"
                raise Fatal(f"a selector of class {name} {cause}")
        devices = [device for device, outcome in outcomes if outcome]
    return devices


def _cables(devices: Iterable[Device]) -> Cables:
    """In the order in which a pod numbers them."""
    cables: Cables = defaultdict(list)

    def order(device: Device) -> tuple[str, object]:
        return str(device.get("pciAddress") or "").rjust(16, "0"), natural(device.link)

    for device in sorted(devices, key=order):
        cables[str(device.get("pfName") or device.get("pfPciAddress") or device.link)].append(
            device
        )
    return dict(cables)


def _usual_cables(nodes: Iterable[Cables]) -> tuple[str, ...]:
    counts = Counter(tuple(cables) for cables in nodes)
    return max(counts, key=lambda names: (counts[names], len(names)), default=())


def _by_rail(cables: Cables, usual: tuple[str, ...]) -> dict[str, tuple[str, list[Device]]]:
    """A rail has the name that most nodes give its link. Other names are matched by position."""
    others = [name for name in cables if name not in usual]
    lacking = [name for name in usual if name not in cables]
    renamed = dict(zip(others, lacking, strict=True)) if len(others) == len(lacking) else {}
    return {renamed.get(name, name): (name, devices) for name, devices in cables.items()}


def _add_node(
    survey: Survey,
    node: str,
    rails: Mapping[str, tuple[str, list[Device]]],
    usual: Sequence[str],
    users: Users,
    *,
    needs_quiet: bool,
) -> None:
    chosen, holders = {}, []
    for rail in (rail for rail in usual if rail not in rails):
        survey.links.append(link := Link(node, rail))
        survey.faults[link] = "the node does not offer it, and its peers do: see `nicbus devices`"
    for rail, (name, devices) in rails.items():
        switch, port = (str(devices[0].get(key) or "") for key in ("switch", "switchPort"))
        survey.links.append(link := Link(node, rail, name, switch, port))
        survey.devices[link] = devices
        healthy = [device for device in devices if not health_fault(device)]
        used = [device for device in devices if device.key in users]
        allowed = [device for device in healthy if not _foreign_taint(device)]
        free = [d for d in allowed if d.entry.allow_multiple_allocations or d not in used]
        if not healthy:
            survey.faults[link] = health_fault(devices[0])
        elif not allowed:
            survey.untested.append(
                Untested(node, f"it is tainted {_foreign_taint(healthy[0])}", rail)
            )
        elif not free or (used and needs_quiet):
            holders.append(user_of(users[used[0].key][0][0]))
        else:
            chosen[link] = free[0]
    if holders:
        survey.untested.append(Untested(node, f"it is busy with {some(sorted(set(holders)))}"))
    elif len(chosen) > MAX_DEVICES:
        why = f"it has {count(len(chosen), 'link')} of the class, and a claim takes {MAX_DEVICES}"
        survey.untested.append(Untested(node, why))
    elif chosen:
        survey.to_claim[node] = chosen
