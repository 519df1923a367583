"""Scenarios of two nodes that draw on the same pools, by chance."""

import random

from msgspec.structs import replace

from tests.sim.generate.one_node import POD_FAULTS, pick, random_fault, random_pod
from tests.sim.scenario import (
    NAMESPACES,
    RUNTIMES,
    Claim,
    PoolClass,
    Scenario,
    StatefulSet,
    network_name,
)

NODES = 2
POOLS = {"plain": 3, "sticky": 4, "blocks": 2, "limited": 1.5, "spanning": 1}
FAULTS = {
    "kill": 14,
    "freeze": 8,
    "terminate": 2,
    "reboot": 2,
    "slow-api": 4,
    "lose-api-answers": 4,
    "lose-messages": 1,
    "full-disk": 1,
    "restore-fails": 2,
    "attach-fails": 1,
    "no-carrier": 2,
    "kill-sandbox": 1,
    "force-delete": 4,
    "cut-off": 6,
    "delete-node": 3,
    "retire-node": 6,
    "stale-watch": 5,
    "kill-controller": 6,
    "freeze-controller": 3,
    "delete-lock": 10,
    "widen-class": 5,
    "renumber-class": 5,
    "name-network": 7,
}
CLASS_FAULTS = ("widen-class", "renumber-class", "name-network")
WATCHED = ("ipaddresses", "nodes", "pods", "resourceclaims", "statefulsets", "deviceclasses")
LONG_S = 400  # Long enough for a node's pods to be evicted.


def _classes(chance, pools):
    """Two have one subnet: on one network, or on two that may have names."""
    pool = pick(chance, pools)
    first = PoolClass(
        "a",
        size=chance.choice([2, 3, 4, 8]),
        sticky=pool == "sticky",
        blocks=2 * (pool == "blocks"),
        per_namespace=chance.choice([1, 2]) * (pool == "limited"),
        subnets=1 + (pool == "spanning"),
        probes=chance.random() < 0.4,
    )
    classes = [first, replace(first, name="b", is_separate=chance.random() < 0.6)]
    is_named = {is_separate: chance.random() < 0.5 for is_separate in (False, True)}
    return tuple(
        replace(
            spec, network=network_name(is_separate=spec.is_separate) * is_named[spec.is_separate]
        )
        for spec in classes[: chance.choice([1, 2])]
    )


def _pod(chance, at, classes):
    claim = Claim("child", of_class=chance.choice(classes).name)
    namespace = chance.choice(NAMESPACES)
    if chance.random() < 0.1:  # It outlives its pod, and may be allocated on the other node next.
        claim = replace(claim, name=f"{namespace}-{claim.of_class}")
    pod = replace(random_pod(chance, at, (claim,)), namespace=namespace, listed=True)
    return replace(pod, runs_s=chance.choice([30, 100])) if chance.random() < 0.1 else pod


def _stateful_set(chance, name, classes):
    pod = _pod(chance, chance.random() * 5, classes)
    pod = replace(
        pod,
        claims=(replace(pod.claims[0], name=""),),
        restart="Always",
        runs_s=chance.choice([2, 5, 15]),
        end=chance.choice(["delete"] * 3 + ["force"]),
    )
    sizes = [
        (chance.randint(0, 3), chance.choice([0.5, 3, 10])) for _ in range(chance.randint(0, 3))
    ]
    return StatefulSet(name, pod, ((chance.randint(1, 3), 15), *sizes))


def _fault(chance, kinds, pods, classes):
    fault = replace(random_fault(chance, kinds, pods, 1, 0), node=chance.randrange(NODES))
    if fault.kind in CLASS_FAULTS:
        return replace(fault, target=chance.choice(classes).name, lasts_s=0)
    if fault.kind == "stale-watch":
        return replace(fault, target=fault.target or chance.choice(WATCHED))
    if fault.kind in ("cut-off", "retire-node") and chance.random() < 0.15:
        return replace(fault, lasts_s=LONG_S)
    return replace(fault, node=0) if fault.kind in POD_FAULTS else fault


def scenario(seed, faults_per_pod, kinds=FAULTS, pools=POOLS):
    """`kinds` and `pools` have weights. A kind may name its target, as in "kill plugin"."""
    chance = random.Random(f"pools {seed}")
    classes = _classes(chance, pools)
    count = chance.choice([1, 2] if classes[0].sticky else [0, 0, 1])
    stateful_sets = tuple(_stateful_set(chance, name, classes) for name in ("web", "db")[:count])
    pods, at, gap_s = [], 0.0, chance.choice([0.05, 1, 2, 4])
    for _ in range(chance.randint(4, 16)):
        pods.append(_pod(chance, at, classes))
        at += chance.expovariate(1 / gap_s)
    count = int(chance.uniform(0, 2) * faults_per_pod * (len(pods) + 6 * count) + chance.random())
    faults = [_fault(chance, kinds, pods, classes) for _ in range(count)]
    return Scenario(
        seed=seed,
        runtime=chance.choice(RUNTIMES),
        cni_results=seed % 3 != 2,
        controller_at=100 if chance.random() < 0.15 else -5,
        nodes=NODES,
        nics=1,
        classes=classes,
        stateful_sets=stateful_sets,
        pods=tuple(pods),
        faults=tuple(sorted(faults, key=lambda fault: fault.at)),
    )
