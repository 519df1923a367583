"""Scenarios whose pods have labels and network policies, by chance."""

import random

from msgspec.structs import replace

from tests.sim.generate import one_node, pools
from tests.sim.scenario import Fault, Policy

LABELS = ("web", "db")
FAULTS = {
    "kill": 12,
    "kill plugin": 8,
    "kill netagent": 6,
    "freeze": 8,
    "terminate": 4,
    "reboot": 3,
    "lose-messages": 4,
    "delay-messages": 4,
    "repeat-messages": 2,
    "slow-api": 3,
    "lose-api-answers": 2,
    "stale-watch pods": 2,
    "stale-watch multi-networkpolicies": 4,
    "stale-watch customresourcedefinitions": 4,
    "stale-watch resourceclaims": 1,
    "full-disk": 2,
    "attach-fails": 1,
    "rules-fail": 4,
    "flush-rules": 4,
    "kill-sandbox": 6,
    "kill-container": 2,
    "force-delete": 2,
    "link-vanishes": 3,
    "remake-bridge": 1,
}
CLAIMS = {claim: weight for claim, weight in one_node.CLAIMS.items() if claim.is_valid}


def _policy(chance, port, pods):
    """Many are made just before a pod, or as it starts."""
    pod = chance.choice(pods)
    return Policy(
        port,
        selects=pod.label,
        admits=chance.choice(LABELS),
        at=round(pod.at + chance.choice([-20, -20, -1, -0.01, 0.2, 3]), 3),
        lasts_s=chance.choice([2, 10, 40, 150, 150]),
        namespace=pod.namespace,
        from_anywhere=chance.random() < 0.3,
    )


def scenario(seed, faults_per_pod, kinds=FAULTS):
    """One in four has two nodes. Changes of labels are not counted among `faults_per_pod`."""
    chance = random.Random(f"policies {seed}")
    if chance.random() < 0.25:
        base = pools.scenario(seed, faults_per_pod, kinds)
    else:
        base = one_node.scenario(seed, faults_per_pod, kinds, CLAIMS)
    pods = tuple(replace(pod, label=chance.choice(LABELS)) for pod in base.pods)
    policies = tuple(_policy(chance, 8000 + n, pods) for n in range(chance.randint(1, 4)))
    relabels = [
        Fault("relabel", position, round(pod.at + chance.random() * (pod.runs_s + 0.5), 3))
        for position, pod in enumerate(pods)
        if chance.random() < 0.1
    ]
    return replace(
        base,
        crd_at=chance.choice([-9, -9, round(chance.choice(pods).at - 0.1, 3)]),
        policies=policies,
        pods=pods,
        faults=tuple(sorted((*base.faults, *relabels), key=lambda fault: fault.at)),
    )
