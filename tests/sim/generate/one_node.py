"""Scenarios of one node, by chance."""

import math
import random

from msgspec.structs import replace

from tests.sim.faults import PROGRAMS
from tests.sim.scenario import BRIDGE, RUNTIMES, SHARED, Claim, Fault, Pod, Scenario

PODS = 24  # In an episode, on average.
CLAIMS = {
    Claim("nic"): 12,
    Claim("nic", "mtu"): 8,
    Claim("nic", "pool"): 4,
    Claim("nic", "dhcp"): 3,
    Claim("nic", "profile"): 2,
    Claim("pair", "mtu"): 2,
    Claim("pair", "bond"): 1.5,
    Claim("child", "pool"): 13,
    Claim("child", "verified"): 3,
    Claim("child", "on-vlan"): 3,
    Claim("child", "bridge"): 3,
    Claim("child", "vlan"): 1.5,
    Claim("child", "fixed"): 2,
    Claim("child", "dhcp"): 2,
    Claim("child", "profile"): 2,
    Claim("gpu"): 1,
    Claim("nic", "unreadable"): 0.3,
    Claim("child", "too-large"): 0.7,
    Claim("child", "node-address"): 0.3,
}
FAULTS = {
    "kill": 30,
    "freeze": 18,
    "terminate": 8,
    "turn-cdi-on": 0.3,
    "lose-messages": 4,
    "delay-messages": 4,
    "repeat-messages": 2,
    "slow-api": 3,
    "lose-api-answers": 2,
    "slow-disk": 3,
    "full-disk": 3,
    "full-run-folder": 1,
    "no-descriptors": 1,
    "delete-journal": 1,
    "attach-fails": 3,
    "restore-fails": 2,
    "silent-dhcp": 1,
    "listing-fails": 0.3,
    "wrong-dhcp": 1,
    "profiles-fail": 1,
    "sandbox-fails": 2,
    "upgrade-runtime": 1,
    "reboot": 3,
    "kill-sandbox": 6,
    "kill-container": 3,
    "force-delete": 5,
    "link-vanishes": 6,
    "slow-link": 3,
    "no-carrier": 2,
    "name-taken": 1,
    "node-uses-link": 2,
    "address-taken": 1,
    "address-taken-by-slow-host": 2,
    "silent-gateway": 1,
    "rename": 3,
    "rename-within-share": 1.5,
    "set-down": 4,
    "set-mtu": 4,
    "remake-bridge": 2,
    "detach-ports": 1,
    "mistype-class": 1.5,
    "delete-mistyped-class": 1,
    "child-down": 2,
}
# Their target is a pod's position.
POD_FAULTS = ("kill-sandbox", "kill-container", "force-delete", "relabel", "flush-rules")
# Whether the start guard policy is installed, and --unlisted-claims.
SET_UPS = {(True, "refuse"): 5, (False, "refuse"): 1.5, (False, "allow"): 3, (True, "allow"): 0.5}
TARGETS = (*PROGRAMS, "bus", "api", *["plugin", "netagent"] * 3)


def pick(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]


def _claims(chance, weights, named, pool):
    claims = {}
    for n in range(chance.choices([0, 1, 2], [1, 12, 3])[0]):
        claim = chance.choice(named) if named and chance.random() < 0.3 else pick(chance, weights)
        claims[claim.name or n] = claim
    # Two pods that each have one address and wait for a second would wait for ever.
    if sum(claim.is_exclusive or (claim.is_pooled and pool < 32) for claim in claims.values()) > 1:
        claims.popitem()
    return tuple(claims.values())


def random_pod(chance, at, claims):
    return Pod(
        at=round(at, 3),
        claims=claims,
        listed=chance.random() < 0.5,
        init_s=chance.choice([0, 0, 0, 0, 0, 1, 6]),
        restart="Never" if (is_never := chance.random() < 0.15) else "Always",
        runs_s=chance.choice([0, 1, 2, 5, 15]),
        end="exit" if is_never else chance.choice(["delete"] * 7 + ["force"]),
        grace_s=chance.choice([0.1] * 7 + [3, 10]),
        patience_s=round(chance.random() ** 2 * 2, 3) if chance.random() < 0.04 else math.inf,
    )


def _targets(kind, nics, pool):
    """What a fault of that kind may strike, unless that is a pod."""
    whole = [f"nic{n}" for n in range(nics)]
    parents = [SHARED, BRIDGE] * nics
    addresses = [*range(min(pool, 4)), "fixed"]
    return {
        "kill": TARGETS,
        "freeze": TARGETS,
        "terminate": ["", "plugin", "netagent"],
        "link-vanishes": whole + [SHARED] * nics,
        "slow-link": whole + [SHARED] * nics,
        "no-carrier": whole + parents,
        "name-taken": whole,
        "node-uses-link": whole,
        "address-taken": addresses,
        "address-taken-by-slow-host": addresses,
        "rename": whole + parents,
        "rename-within-share": parents,
        "set-down": whole + parents,
        "set-mtu": whole + parents,
        "child-down": range(8),
        "delete-lock": range(12),
    }.get(kind, [""])


def random_fault(chance, kinds, pods, nics, pool):
    kind, _, target = pick(chance, kinds).partition(" ")
    position = chance.randrange(len(pods))
    pod = pods[position]
    # Most steps are taken as a pod starts or ends.
    after_s = chance.choice([0, 0, 0.2, pod.init_s + pod.runs_s + 0.4, chance.random() * 20])
    lasts_s = chance.choice([0.1, 0.5, 1, 3, 3, 10, 10, 30, 70])
    if kind in POD_FAULTS:
        target, lasts_s, after_s = position, 0, after_s + chance.random()
    elif not target:
        target = chance.choice(_targets(kind, nics, pool))
    at = round(pod.at + after_s + chance.random() * 0.3, 3)
    return Fault(kind, target, at, lasts_s, steps=int(chance.random() ** 2 * 80))


def scenario(seed, faults_per_pod, kinds=FAULTS, claims=CLAIMS):
    """`kinds` and `claims` have weights. A kind may name its target, as in "kill plugin"."""
    chance = random.Random(seed)
    nics, pool = chance.choice([4, 6, 8]), chance.choice([2, 4, 32, 32, 32])
    valid = {claim: weight for claim, weight in claims.items() if claim.is_valid}
    named = [
        replace(pick(chance, valid), name=f"named{n}", group=chance.random() < 0.15)
        for n in range(chance.choice([0, 1, 3, 5]))
    ]
    pods, at, gap_s = [], 0.0, chance.choice([0.3, 1, 2, 4])
    for _ in range(chance.randint(PODS // 3, PODS * 5 // 3)):
        pods.append(random_pod(chance, at, _claims(chance, claims, named, pool)))
        at += chance.expovariate(1 / gap_s)
    count = int(chance.uniform(0, 2) * faults_per_pod * len(pods) + chance.random())
    faults = [random_fault(chance, kinds, pods, nics, pool) for _ in range(count)]
    # Some strike together, as the worst cases need two.
    for n in range(1, count):
        if chance.random() < 0.4:
            near = faults[n - 1].at + chance.random() * (faults[n - 1].lasts_s + 1)
            faults[n] = replace(faults[n], at=round(near, 3))
    runtime = chance.choice(RUNTIMES)
    start_guard, unlisted = pick(random.Random(f"set-up {seed}"), SET_UPS)
    return Scenario(
        seed=seed,
        runtime=runtime,
        cdi=runtime != "containerd-1.7" or chance.random() < 0.5,
        start_guard=start_guard,
        unlisted=unlisted,
        cni_results=seed % 4 != 3,
        nics=nics,
        pool=pool,
        nicbus_at=2 if chance.random() < 0.1 else -5,
        pods=tuple(pods),
        faults=tuple(sorted(faults, key=lambda fault: fault.at)),
    )
