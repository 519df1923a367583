"""As test_guards.py, for the checks on pools and on network policy."""

import contextlib

import pytest

from nicbus.base.reasons import Reason
from nicbus.kube.lock_store import LockStore
from nicbus_controller.pools import rules
from nicbus_netagent.claims.firewalls import Firewalls
from nicbus_plugin.ipam import sticky, taking
from nicbus_plugin.ipam.comparison import Comparison
from nicbus_plugin.ipam.holders import Holders
from nicbus_plugin.ipam.node_index import ThisNode
from nicbus_plugin.lifecycle import network_policy
from nicbus_plugin.policy.delivery import Delivery
from nicbus_plugin.policy.enforcer import Enforcer
from nicbus_plugin.policy.gate import PolicyGate
from tests.sim.generate import policies, pools
from tests.sim.kernel.calls import Calls
from tests.sim.sabotage import answering, require_found, returning, without_events, wrapped
from tests.sim.scenario import Claim, Fault, Pod, Policy, Scenario


def of_pools(pool, *faults):
    rate = 0.3 * bool(faults)
    return lambda seed: pools.scenario(seed, rate, dict.fromkeys(faults, 1), {pool: 1})


def of_policies(*faults):
    return lambda seed: policies.scenario(seed, 0.3 * bool(faults), dict.fromkeys(faults, 1))


def with_a_flush(seed):
    """A script, as in a random episode some other change soon has the rules written again."""
    pods, faults = (Pod(0, (Claim("nic"),)),), (Fault("flush-rules", 0, 3),)
    return Scenario(seed, policies=(Policy(8000),), pods=pods, faults=faults)


async def spare_kept_locks(remove, store, lock):
    return bool(lock.replica and not lock.owner) or await remove(store, lock)


def filter_after_the_links_are_up(attach, calls, pod, devices, plans, before_up):
    interfaces = attach(calls, pod, devices, plans, lambda: None)
    before_up()
    return interfaces


def lose_the_rules_again(attach, calls, pod, *args):
    interfaces = attach(calls, pod, *args)
    calls.require_netns(pod).rules.clear()
    return interfaces


async def begin_with_no_rules(_resume, firewalls, pod):
    firewalls._filters.apply_filters(pod, (), {}, {})


def only_if(*, is_added):
    wanted = is_added
    return lambda change, *args, is_added: is_added == wanted and change(*args, is_added=is_added)


# How the guard is taken out, the episodes to search, and the start of the check that must fail.
GUARDS = {
    "a network that was given a name minds its earlier locks": (
        answering(LockStore, "in_other_spaces", []),
        of_pools("plain", "name-network"),
        "two pods have one address",
    ),
    "an address is locked before it is used": (
        answering(taking.Taker, "try_free", True),
        of_pools("plain"),
        "an address was used without its lock",
    ),
    "a node that is ready keeps the lock of a claim that has gone": (
        answering(Holders, "_is_ready", False),
        of_pools("sticky"),
        "an address in use lost its lock",
    ),
    "a deleted lock is made again": (
        answering(Comparison, "_restore", True),
        of_pools("plain", "delete-lock"),
        "a deleted lock was not made again",
    ),
    "two pods that have one address are told": (
        without_events(Reason.DUPLICATE_ADDRESS),
        of_pools("plain", "delete-lock", "freeze plugin"),
        "3. two pods had one address",
    ),
    "a replica gets its address again": (
        answering(sticky.Sticky, "locks_of", []),
        of_pools("sticky"),
        "a replica lost its sticky address",
    ),
    "a replica gets its MAC again": (
        returning(sticky, "new_mac", ""),
        of_pools("sticky"),
        "a replica lost its sticky MAC",
    ),
    "a renumbered replica's old address is freed": (
        wrapped(LockStore, "remove", spare_kept_locks),
        of_pools("sticky", "renumber-class"),
        "a replica kept an address",
    ),
    "each node has an index of its own": (
        answering(ThisNode, "index", 0),
        of_pools("blocks"),
        "two nodes have one block",
    ),
    "a namespace has a limit": (
        returning(taking, "_limit", None),
        of_pools("limited"),
        "5. a namespace took more",
    ),
    "the controller frees a retired node's locks": (
        returning(rules, "of_held", None),
        of_pools("blocks", "retire-node"),
        "locks were left",
    ),
    "the controller frees a departed replica's address": (
        returning(rules, "of_kept", None),
        of_pools("sticky", "retire-node"),
        "locks were left",
    ),
    "the controller leaves a living node its locks": (
        returning(rules, "of_held", rules.Cause.NODE_OUT_OF_SERVICE),
        of_pools("plain"),
        "an address in use lost its lock",
    ),
    # Network policy.
    "no device is attached until its pod's policy is known": (
        returning(network_policy, "obstacle", None),
        of_policies("slow-api"),
        "1. a pod was open when",
    ),
    "the rules are written before a link is up": (
        wrapped(Calls, "attach", filter_after_the_links_are_up),
        of_policies(),
        "1. a pod was open when its link came up",
    ),
    "the rules are still there for the first container": (
        wrapped(Calls, "attach", lose_the_rules_again),
        of_policies(),
        "1. a pod was open when a container started",
    ),
    "the rules outlive netagent": (
        wrapped(Firewalls, "resume", begin_with_no_rules),
        of_policies("kill netagent"),
        "1. a pod was open while it ran",
    ),
    "a running pod gets a policy that is newer than it": (
        returning(PolicyGate, "_adjust_watches", None),
        of_policies(),
        "1. a pod was open while it ran",
    ),
    "the rules follow a pod's labels": (
        returning(Enforcer, "_on_own_pod", None),
        of_policies(),
        "a pod kept the rules",
    ),
    "a new peer is let in": (
        wrapped(Delivery, "change_peer", only_if(is_added=False)),
        of_policies(),
        "a peer was kept out",
    ),
    "an address leaves the rules with its pod": (
        wrapped(Delivery, "change_peer", only_if(is_added=True)),
        of_policies(),
        "a stranger was let in",
    ),
    "netagent hears of a workload that removes its rules": (
        returning(Calls, "follow_filters", contextlib.nullcontext()),
        with_a_flush,
        "rules that a workload removed",
    ),
}


@pytest.mark.parametrize("name", GUARDS)
def test_the_simulator_finds_the_loss_of_this_guard(monkeypatch, name):
    require_found(monkeypatch, *GUARDS[name])
