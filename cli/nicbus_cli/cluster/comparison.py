"""Compares each node with its peers: the nodes of its type that have the same kinds of NIC."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator

from nicbus.base.errors import Fatal
from nicbus_cli.cluster import unlisted_pods
from nicbus_cli.cluster.command import natural
from nicbus_cli.cluster.findings import Finding, of_cluster
from nicbus_cli.cluster.reader import (
    INSTANCE_TYPE,
    NO_DRIVER,
    Cluster,
    Device,
    by_node,
    driver_fault,
    nodes_with_no_driver,
)

#: @finding mtu: A link whose MTU is not the commonest among its peers' links of that name.
#: @finding speed: A link whose speed is not the commonest among its peers' links of that name.
#: @finding firmware: A link whose firmware is not the commonest among its peers' links of that
#: name.
#: @finding switchMtu: A link whose switch's frame size is not the commonest among its peers' links
#: of that name.
COMPARED = {"mtu": "MTU", "speed": "speed", "firmware": "firmware", "switchMtu": "switch's MTU"}

Rails = dict[str, Device]  # By link.
Cabling = frozenset[tuple[str, str]]  # A node's links, each with its switch.


#: @finding driver: A node on which nicbus can't serve pods. Also a node that lacks nicbus although
#: the DaemonSet selects it, or its peers have nicbus.
#: @finding health: A tainted device.
#: @finding unlisted: A pod that would be refused at its next start, with the lines to add. You must
#: be able to list the pods and claims of all namespaces. A node whose nicbus pod has
#: `--unlisted-claims=allow` is left out.
async def compare(
    cluster: Cluster, labels: str = "", group_by: str = INSTANCE_TYPE
) -> tuple[list[Finding], int]:
    """Returns the findings, and the number of nodes that were compared.

    What is about no one node is looked at only if no `labels` narrow the check.
    """
    findings = [] if labels else await of_cluster(cluster)
    nodes, devices, pods = await asyncio.gather(
        cluster.nodes(labels), cluster.devices(), cluster.driver_pods()
    )
    offered = by_node(devices)
    served = offered.keys() | pods.keys()
    bare = await nodes_with_no_driver(cluster, nodes, served, group_by)
    findings += (
        Finding(node.metadata.name, "", "driver", f"nicbus can't serve pods: {NO_DRIVER}")
        for node in bare
    )
    nodes = [node for node in nodes if node.metadata.name in served]
    if (
        nodes
        and group_by != INSTANCE_TYPE
        and all(group_by not in n.metadata.labels for n in nodes)
    ):
        raise Fatal(f"no node has the label {group_by}")
    groups: dict[str, dict[str, Rails]] = defaultdict(dict)
    for node in nodes:
        own_devices = offered.get(name := node.metadata.name, [])
        if fault := driver_fault(node, pods.get(name), own_devices):
            findings.append(Finding(name, "", "driver", f"nicbus can't serve pods: {fault}"))
            continue
        findings += (
            Finding(name, device.link, "health", f"it is tainted: {device.taints[0]}")
            for device in own_devices
            if device.taints
        )
        # A VF's link has whatever name was free, and its PF's port.
        rails = {
            device.entry.name if device.get("pfName") else device.link: device
            for device in own_devices
        }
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
    findings.sort(key=lambda finding: (natural(finding.node), natural(finding.device)))
    return findings, len(nodes) + len(bare)


def _by_hardware(group: dict[str, Rails]) -> list[dict[str, Rails]]:
    """Split nodes by the kinds of NIC that they have."""
    by_kinds: dict[frozenset[str], dict[str, Rails]] = defaultdict(dict)
    for name, rails in group.items():
        kinds = (str(device.get("pciId") or device.get("type")) for device in rails.values())
        by_kinds[frozenset(kinds)][name] = rails
    return list(by_kinds.values())


#: @finding missing: A link that most peers offer and this node does not.
def _missing(peers: dict[str, Rails]) -> Iterator[Finding]:
    """Links that a node lacks and most of its peers have."""
    having = Counter(link for rails in peers.values() for link in rails)
    common = {link: count for link, count in having.items() if 2 * count > len(peers)}
    for link, count in common.items():
        message = f"it is not offered, and {count} peers have it"
        for name, rails in peers.items():
            if link not in rails:
                yield Finding(name, link, "missing", message)


def _unlike(peers: dict[str, Rails]) -> Iterator[Finding]:
    for attribute, words in COMPARED.items():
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


#: @finding switch: A link on another switch than on the nodes that are otherwise cabled alike.
#: Another rack is no finding.
def _miscabled(peers: dict[str, Rails]) -> Iterator[Finding]:
    """Racks differ in their switches, so a node is compared only with cablings like its own."""
    cablings = {
        name: frozenset(
            (link, str(device.get("switch")))
            for link, device in rails.items()
            if device.get("switch")
        )
        for name, rails in peers.items()
    }
    counts = Counter(cablings.values())
    usual_cablings = {cabling: _usual_cabling(cabling, counts) for cabling in counts}
    for name, cabling in cablings.items():
        usual = dict(usual_cablings[cabling])
        for link, switch in cabling:
            if usual.get(link, switch) != switch:
                others = f"{counts[usual_cablings[cabling]]} peers have it on {usual[link]}"
                yield Finding(name, link, "switch", f"it is on switch {switch}, and {others}")


def _usual_cabling(cabling: Cabling, counts: Counter[Cabling]) -> Cabling:
    """The commoner cabling that is nearest to this one, or else this one."""
    switches = {switch for _, switch in cabling}

    def is_near(other: Cabling) -> bool:
        is_swapped = switches == {switch for _, switch in other}
        return is_swapped or (len(cabling) > 1 and 2 * len(cabling & other) >= len(cabling))

    # A switch that many nodes have, such as one for storage, makes no two racks alike.
    commoner = (
        candidate
        for candidate, count in counts.items()
        if count > 2 * counts[cabling] or count > counts[cabling] == 1
    )
    return max(
        filter(is_near, commoner),
        key=lambda candidate: (len(cabling & candidate), counts[candidate]),
        default=cabling,
    )
