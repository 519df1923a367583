"""Two nodes and the controller against one pool, as its operator changes it."""

import pytest
from msgspec.structs import replace

from tests.sim.scenario import Claim, Fault, Pod, PoolClass, Scenario, StatefulSet
from tests.sim.stories import addresses_given, first, play, started_at

A, B = (Claim("child", of_class="a"),), (Claim("child", of_class="b"),)
# With no probe for another owner, the locks alone must be right.
ONE = PoolClass("a", size=1, probes=False)
STICKY = PoolClass("a", size=8, sticky=True, probes=False)
WEB = StatefulSet("web", Pod(0, A, runs_s=5), ((2, 60),))
HOLDER, WAITER = Pod(0, A, runs_s=200, node=0), Pod(5, A, node=1)


def on_two_nodes(*classes, **parts):
    return play(Scenario(nodes=2, nics=1, classes=classes, **parts))


def test_an_address_passes_to_the_other_node_at_once_though_the_controller_is_stopped():
    world = on_two_nodes(ONE, pods=(replace(HOLDER, runs_s=20), WAITER), controller_at=100)

    assert 20 < started_at(world, 1) < 25


def test_two_named_networks_each_give_out_the_same_subnet():
    near, far = (
        replace(ONE, network="near"),
        replace(ONE, name="b", network="far", is_separate=True),
    )
    world = on_two_nodes(near, far, pods=(HOLDER, Pod(5, B, node=0)))

    assert started_at(world, 1) < 7
    assert addresses_given(world, "p0") == addresses_given(world, "p1") == ["10.1.0.1"]


def test_a_pool_of_two_subnets_gives_from_the_second_once_the_first_is_full():
    world = on_two_nodes(replace(ONE, subnets=2), pods=(HOLDER, WAITER))

    assert (addresses_given(world, "p0"), addresses_given(world, "p1")) == (
        ["10.1.0.1"],
        ["10.1.1.1"],
    )


def test_widening_a_full_pool_starts_the_pod_that_waits():
    world = on_two_nodes(ONE, pods=(HOLDER, WAITER), faults=(Fault("widen-class", "a", 20),))

    assert 20 < started_at(world, 1) < 30


def test_naming_a_network_gives_no_running_pods_address_to_another():
    world = on_two_nodes(ONE, pods=(HOLDER, WAITER), faults=(Fault("name-network", "a", 3),))

    assert started_at(world, 1) > 200


def test_a_namespace_at_its_limit_waits_while_another_goes_on():
    pods = (replace(HOLDER, runs_s=30), WAITER, replace(WAITER, at=10, namespace="other"))
    world = on_two_nodes(replace(ONE, size=8, per_namespace=1), pods=pods)

    assert started_at(world, 2) < 12 < 30 < started_at(world, 1) < 40


@pytest.mark.parametrize("seed", range(3))
def test_of_two_nodes_that_race_for_a_namespaces_last_address_one_wins_at_once(seed):
    pods = (Pod(0, A, node=0), Pod(0, A, node=1))
    world = on_two_nodes(replace(ONE, size=8, per_namespace=1), pods=pods, seed=seed)

    sooner, later = sorted([started_at(world, 0), started_at(world, 1)])
    assert sooner < 2 < 5 < later


def test_a_deleted_lock_is_made_again_before_the_next_pod_asks():
    faults = (Fault("delete-lock", 0, 3),)
    world = on_two_nodes(ONE, pods=(HOLDER, WAITER), faults=faults)

    assert started_at(world, 1) > 200


def test_a_pod_that_waits_does_not_take_an_address_whose_lock_is_deleted():
    faults = (Fault("no-carrier", "shared0", 19, 5), Fault("delete-lock", 0, 20))
    world = on_two_nodes(replace(ONE, probes=True), pods=(HOLDER, WAITER), faults=faults)

    assert started_at(world, 1) > 200


def test_a_pod_that_is_deleted_by_force_keeps_its_address_while_its_node_is_ready():
    faults = (Fault("kill", "plugin", 9, 30), Fault("force-delete", 0, 10))
    world = on_two_nodes(ONE, pods=(HOLDER, WAITER), faults=faults)

    assert started_at(world, 1) > 39


def test_on_a_cut_off_node_the_probe_keeps_such_a_pod_its_address():
    faults = (Fault("cut-off", at=2, lasts_s=200), Fault("force-delete", 0, 100))
    world = on_two_nodes(replace(ONE, probes=True), pods=(HOLDER, WAITER), faults=faults)

    assert started_at(world, 1) > 202


def test_a_retired_nodes_locks_are_freed_by_a_controller_that_was_killed_meanwhile():
    faults = (Fault("retire-node", at=5, lasts_s=10), Fault("kill-controller", at=100, lasts_s=30))
    world = on_two_nodes(replace(ONE, blocks=2), pods=(HOLDER,), faults=faults)

    assert [words[0] for _, words in world.notes if "unlocks" in words] == ["controller"] * 2
    assert first(world, "unlocks") > 15 + world.controller.settings.retired_node_grace


def test_each_node_gives_from_a_block_of_its_own():
    world = on_two_nodes(replace(ONE, blocks=2), pods=(HOLDER, replace(WAITER, at=0)))

    last_bytes = [int(addresses_given(world, pod)[0].split(".")[3]) for pod in ("p0", "p1")]
    assert sorted(byte // 8 for byte in last_bytes) == [0, 1]


@pytest.mark.parametrize("edit", ["widen-class", "name-network"])
def test_a_replica_keeps_its_address_on_both_nodes_though_its_class_is_edited(edit):
    world = on_two_nodes(STICKY, stateful_sets=(WEB,), faults=(Fault(edit, "a", 25),))

    pods = [pod for pod in world.control_plane.by_uid.values() if pod.name == "web-0"]
    assert {pod.node for pod in pods if pod.started_at} == set(world.nodes)
    assert len(set(addresses_given(world, "web-0"))) == 1


def test_a_renumbered_replica_moves_once():
    world = on_two_nodes(STICKY, stateful_sets=(WEB,), faults=(Fault("renumber-class", "a", 25),))

    old, new = dict.fromkeys(addresses_given(world, "web-0"))
    assert old.startswith("10.1.0.")
    assert new.startswith("10.1.10.")


def test_a_replica_that_was_scaled_away_leaves_its_address_to_the_pod_that_waits():
    web = replace(WEB, sizes=((2, 20), (1, 60)))
    world = on_two_nodes(replace(STICKY, size=2), stateful_sets=(web,), pods=(WAITER,))

    assert 20 < started_at(world, 0) < 30
