"""Compares each node with its peers: the nodes of its type that have the same kinds of NIC."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from nicbus.base.errors import Fatal
from nicbus_cli.cluster import unlisted_pods
from nicbus_cli.cluster.command import natural
from nicbus_cli.cluster.reader import Cluster, Device, by_node, driver_fault

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_COMPARED = {"mtu": "MTU", "speed": "speed", "firmware": "firmware", "switchMtu": "switch's MTU"}

Rails = dict[str, Device]  # By link.


class Finding(NamedTuple):
    node: str
    device: str
    check: str
    message: str


async def compare(
    cluster: Cluster, labels: str = "", group_by: str = INSTANCE_TYPE
) -> tuple[list[Finding], int]:
    """And the number of nodes."""
    nodes, devices, pods = await asyncio.gather(
        cluster.nodes(labels), cluster.devices(), cluster.driver_pods()
    )
    offered, findings = by_node(devices), []
    nodes = [node for node in nodes if node.metadata.name in offered.keys() | pods.keys()]
    if (
        nodes
        and group_by != INSTANCE_TYPE
        and all(group_by not in n.metadata.labels for n in nodes)
    ):
        raise Fatal(f"no node has the label {group_by}")
    groups: dict[str, dict[str, Rails]] = defaultdict(dict)
    for node in nodes:
        own = offered.get(name := node.metadata.name, [])
        if fault := driver_fault(node, pods.get(name), own):
            findings.append(Finding(name, "", "driver", f"nicbus can't serve pods: {fault}"))
            continue
        findings += (
            Finding(name, d.link, "health", f"it is tainted: {d.taints[0]}")
            for d in own
            if d.taints
        )
        # A VF's link has whatever name was free, and its PF's port.
        rails = {one.entry.name if one.get("pfName") else one.link: one for one in own}
        groups[node.metadata.labels.get(group_by, "")][name] = rails
    names = {node.metadata.name for node in nodes}
    findings += (
        Finding(name, "", "unlisted", message)
        for name, message in await unlisted_pods.find(cluster)
        if name in names
    )
    for label, group in groups.items():
        for peers in [group] if label else _by_hardware(group):
            findings += (*_missing(peers), *_unlike(peers), *_miscabled(peers))
    return sorted(findings, key=lambda one: (natural(one.node), natural(one.device))), len(nodes)


def _by_hardware(group: dict[str, Rails]) -> list[dict[str, Rails]]:
    found: dict[frozenset[str], dict[str, Rails]] = defaultdict(dict)
    for name, rails in group.items():
        found[frozenset(str(one.get("pciId") or one.get("type")) for one in rails.values())][
            name
        ] = rails
    return list(found.values())


def _missing(peers: dict[str, Rails]) -> Iterator[Finding]:
    having = Counter(link for rails in peers.values() for link in rails)
    for link, count in having.items():
        for name, rails in peers.items() if 2 * count > len(peers) else ():
            if link not in rails:
                yield Finding(
                    name, link, "missing", f"it is not offered, and {count} peers have it"
                )


def _unlike(peers: dict[str, Rails]) -> Iterator[Finding]:
    for attribute, words in _COMPARED.items():
        values: dict[str, dict[str, object]] = defaultdict(dict)
        for name, rails in peers.items():
            for link, device in rails.items():
                if (value := device.get(attribute)) is not None:
                    values[link][name] = value
        for link, by_name in values.items():
            usual, count = Counter(by_name.values()).most_common(1)[0]
            for name, own in by_name.items():
                if own != usual:
                    others = f"{count} peers have" if count > 1 else "a peer has"
                    yield Finding(
                        name, link, attribute, f"its {words} is {own}, and {others} {usual}"
                    )


def _miscabled(peers: dict[str, Rails]) -> Iterator[Finding]:
    """Racks differ in their switches, so a node is held to the commoner cabling nearest its own."""
    cablings = {
        name: frozenset(
            (link, str(d.get("switch"))) for link, d in rails.items() if d.get("switch")
        )
        for name, rails in peers.items()
    }
    counts = Counter(cablings.values())
    models = {cabling: _model(cabling, counts) for cabling in counts}
    for name, cabling in cablings.items():
        usual = dict(models[cabling])
        for link, switch in cabling:
            if usual.get(link, switch) != switch:
                others = f"{counts[models[cabling]]} peers have it on {usual[link]}"
                yield Finding(name, link, "switch", f"it is on switch {switch}, and {others}")


def _model(
    cabling: frozenset[tuple[str, str]], counts: Counter[frozenset[tuple[str, str]]]
) -> frozenset[tuple[str, str]]:
    switches = {switch for _, switch in cabling}

    def is_near(other: frozenset[tuple[str, str]]) -> bool:
        is_swapped = switches == {switch for _, switch in other}
        return is_swapped or (len(cabling) > 1 and 2 * len(cabling & other) >= len(cabling))

    # A switch that many nodes have, such as one for storage, makes no two racks alike.
    commoner = (
        one
        for one, count in counts.items()
        if count > 2 * counts[cabling] or count > counts[cabling] == 1
    )
    return max(
        filter(is_near, commoner),
        key=lambda one: (len(cabling & one), counts[one]),
        default=cabling,
    )
