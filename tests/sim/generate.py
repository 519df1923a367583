"""Scenarios by chance, and making a failed one smaller."""

import math
import random

from msgspec.structs import replace

from tests.sim.faults import PROGRAMS
from tests.sim.scenario import RUNTIMES, SHARED, Claim, Fault, Pod, Scenario

PODS = 24  # In an episode, on average.
CLAIMS = {
    Claim("nic"): 12,
    Claim("nic", "mtu"): 8,
    Claim("nic", "pool"): 4,
    Claim("nic", "dhcp"): 3,
    Claim("nic", "profile"): 2,
    Claim("pair", "mtu"): 2,
    Claim("pair", "bond"): 1.5,
    Claim("child", "pool"): 16,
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
}
# Whether the start guard policy is installed, and --unlisted-claims.
SET_UPS = {(True, "refuse"): 5, (False, "refuse"): 1.5, (False, "allow"): 3, (True, "allow"): 0.5}
TARGETS = (*PROGRAMS, "bus", "api", *["plugin", "netagent"] * 3)


def _pick(chance, weights):
    return chance.choices(list(weights), list(weights.values()))[0]


def _claims(chance, named, pool):
    claims = {}
    for n in range(chance.choices([0, 1, 2], [1, 12, 3])[0]):
        claim = chance.choice(named) if named and chance.random() < 0.3 else _pick(chance, CLAIMS)
        claims[claim.name or n] = claim
    # Two pods that each have one address and wait for a second would wait for ever.
    if sum(one.is_exclusive or (one.is_pooled and pool < 32) for one in claims.values()) > 1:
        claims.popitem()
    return tuple(claims.values())


def _pod(chance, at, claims):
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


def _fault(chance, kinds, pods, nics, pool):
    kind, _, process = _pick(chance, kinds).partition(" ")
    position = chance.randrange(len(pods))
    pod = pods[position]
    # Most steps are taken as a pod starts or ends.
    after_s = chance.choice([0, 0, 0.2, pod.init_s + pod.runs_s + 0.4, chance.random() * 20])
    target, lasts_s = "", chance.choice([0.1, 0.5, 1, 3, 3, 10, 10, 30, 70])
    if kind in ("kill", "freeze"):
        target = process or chance.choice(TARGETS)
    elif kind == "terminate":
        target = process or chance.choice(["", "plugin", "netagent"])
    elif kind in ("kill-sandbox", "kill-container", "force-delete"):
        target, lasts_s, after_s = position, 0, after_s + chance.random()
    elif kind in ("link-vanishes", "slow-link", "no-carrier"):
        target = chance.choice([SHARED, f"nic{chance.randrange(nics)}"])
    elif kind in ("name-taken", "node-uses-link"):
        target = f"nic{chance.randrange(nics)}"
    elif kind == "address-taken":
        target = chance.randrange(min(pool, 4))
    at = round(pod.at + after_s + chance.random() * 0.3, 3)
    return Fault(kind, target, at, lasts_s, steps=int(chance.random() ** 2 * 80))


def scenario(seed, faults_per_pod, kinds=FAULTS):
    """`kinds` has each fault's weight. A kill or a freeze may name its process: "kill plugin"."""
    chance = random.Random(seed)
    nics, pool = chance.choice([4, 6, 8]), chance.choice([2, 4, 32, 32, 32])
    valid = {claim: weight for claim, weight in CLAIMS.items() if claim.is_valid}
    named = [
        replace(_pick(chance, valid), name=f"named{n}", group=chance.random() < 0.15)
        for n in range(chance.choice([0, 1, 3, 5]))
    ]
    pods, at, gap_s = [], 0.0, chance.choice([0.3, 1, 2, 4])
    for _ in range(chance.randint(PODS // 3, PODS * 5 // 3)):
        pods.append(_pod(chance, at, _claims(chance, named, pool)))
        at += chance.expovariate(1 / gap_s)
    count = int(chance.uniform(0, 2) * faults_per_pod * len(pods) + chance.random())
    faults = [_fault(chance, kinds, pods, nics, pool) for _ in range(count)]
    # Some strike together, as the worst cases need two.
    for n in range(1, count):
        if chance.random() < 0.4:
            near = faults[n - 1].at + chance.random() * (faults[n - 1].lasts_s + 1)
            faults[n] = replace(faults[n], at=round(near, 3))
    runtime = chance.choice(RUNTIMES)
    start_guard, unlisted = _pick(random.Random(f"set-up {seed}"), SET_UPS)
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


def _without_pods(found, start, stop):
    def moved(fault):
        if fault.kind not in ("kill-sandbox", "kill-container", "force-delete"):
            return fault
        if start <= fault.target < stop:
            return None
        return replace(fault, target=fault.target - (stop - start) * (fault.target >= stop))

    faults = tuple(filter(None, map(moved, found.faults)))
    return replace(found, pods=found.pods[:start] + found.pods[stop:], faults=faults)


def _plainer(pod):
    yield from (replace(pod, claims=(claim,)) for claim in pod.claims if len(pod.claims) > 1)
    for name in ("init_s", "end", "grace_s", "patience_s"):
        if getattr(pod, name) != (plain := getattr(Pod(0), name)):
            yield replace(pod, **{name: plain})


def shrink(found, fails):
    """Drop pods, faults and traits for as long as `fails` holds."""

    def keep(smaller):
        nonlocal found
        found = smaller if fails(smaller) else found
        return found is smaller

    before = None
    while found != before:
        before, size = found, len(found.pods)
        while size := size // 2:
            for stop in range(len(found.pods), 0, -size):
                keep(_without_pods(found, max(stop - size, 0), stop))
        for n in reversed(range(len(found.faults))):
            keep(replace(found, faults=found.faults[:n] + found.faults[n + 1 :]))
        if len(found.pods) > 8:  # Each try is slow, and the rest is what it takes.
            return found
    for n in range(len(found.pods)):
        while any(
            keep(replace(found, pods=(*found.pods[:n], other, *found.pods[n + 1 :])))
            for other in _plainer(found.pods[n])
        ):
            pass
    return found
