"""Faults that random runs found, each cut down to its cause."""

import pytest

from nicbus.base.reasons import Reason
from tests.sim.scenario import Claim, Fault, Pod, Scenario
from tests.sim.stories import events, first, play, started_at, starts

UNGUARDED = {"start_guard": False, "unlisted": "allow"}
NIC, CHILD = (Claim("nic"),), (Claim("child", "pool"),)


def test_a_pod_starts_again_after_a_reboot_though_cri_o_lists_its_old_sandbox():
    faults = (Fault("reboot", at=2, lasts_s=20),)
    world = play(Scenario(runtime="cri-o", pods=(Pod(0, NIC, runs_s=100),), faults=faults))

    assert 12 < starts(world, 0)[1] < 27


@pytest.mark.parametrize("seed", range(8))
def test_a_device_is_found_though_the_news_of_its_return_was_lost(seed):
    faults = (Fault("link-vanishes", "nic0", 0, 3), Fault("lose-messages", at=2.9, lasts_s=0.2))
    world = play(Scenario(seed, nics=1, pods=(Pod(20, NIC),), faults=faults))

    assert started_at(world, 0) < 22


def test_a_full_pool_leaves_a_pod_that_was_deleted_by_force_its_address():
    pods = (Pod(0, CHILD, runs_s=1, end="force", grace_s=3), Pod(2.5, CHILD))
    world = play(Scenario(pool=1, pods=pods))

    assert 3 < started_at(world, 1) < 7


def test_a_full_pool_leaves_a_link_that_could_not_be_restored_its_address():
    pods = (Pod(0, CHILD, runs_s=1), Pod(5, CHILD))
    world = play(Scenario(pool=1, pods=pods, faults=(Fault("restore-fails", at=1, lasts_s=10),)))

    assert started_at(world, 1) > 11


def test_a_pod_whose_attach_once_failed_is_woken_after_the_kubelet_restarts():
    faults = (Fault("attach-fails", at=-1, lasts_s=3), Fault("kill", "kubelet", 3, 3))
    world = play(Scenario(pods=(Pod(0, NIC),), faults=faults))

    assert started_at(world, 0) < 9


def test_an_address_comes_free_soon_after_a_restore_that_had_failed():
    pods = (Pod(0, CHILD, runs_s=1), Pod(5, CHILD))
    world = play(Scenario(pool=1, pods=pods, faults=(Fault("restore-fails", at=1, lasts_s=2),)))

    assert started_at(world, 1) < 15


@pytest.mark.parametrize("seed", range(6))
def test_a_claim_that_is_allocated_anew_lets_go_of_its_old_nic_for_the_pods_other_claim(seed):
    reused = Claim("nic", name="reused")
    pods = (Pod(0, (reused,), runs_s=100, grace_s=3), Pod(3.1, (reused, Claim("pair"))))
    faults = (Fault("kill", "api", 3.05, 1), Fault("force-delete", 0, 3))
    world = play(Scenario(seed, nics=3, pods=pods, faults=faults))

    assert started_at(world, 1) < 30


def test_an_unprepare_that_waits_for_netagent_gets_an_event():
    world = play(Scenario(pods=(Pod(0, NIC),), faults=(Fault("kill", "netagent", 3, 30),)))

    assert events(world, Reason.CLAIM_UNPREPARE_FAILED) == ["p0-0"]


def test_an_address_is_kept_until_its_release_is_on_disk():
    reused = (Claim("child", "pool", name="reused"),)
    pods = (Pod(0, reused, runs_s=3), Pod(1, reused, listed=False))
    faults = (Fault("full-disk", at=3, lasts_s=6), Fault("kill", "netagent", 8.9, 0.5))
    world = play(Scenario(pods=pods, faults=faults))

    assert started_at(world, 1) > 9


@pytest.mark.parametrize("lasts_s", [6, 8, 10])
def test_an_address_comes_free_as_soon_as_a_failed_restore_ends(lasts_s):
    pods = (Pod(0, CHILD, runs_s=1), Pod(5, CHILD))
    faults = (Fault("restore-fails", at=1, lasts_s=lasts_s),)
    world = play(Scenario(pool=1, pods=pods, faults=faults))

    restored_at, unlocked_at = (first(world, verb) for verb in ("takes", "unlocks"))
    assert 0 < unlocked_at - restored_at < 0.5


@pytest.mark.parametrize("steps", range(14, 30, 2))
def test_a_pod_is_woken_though_the_kubelet_died_while_its_claim_was_prepared(steps):
    faults = (Fault("freeze", "plugin", -1, 3, steps), Fault("kill", "kubelet", 3.2, 3))
    world = play(Scenario(pods=(Pod(0, CHILD),), faults=faults))

    assert started_at(world, 0) < 15


def test_a_lock_that_is_made_after_its_request_timed_out_is_released():
    pods = (Pod(6.578, (*CHILD, *NIC), runs_s=1), Pod(6.61, CHILD, runs_s=1, grace_s=3))
    faults = (
        Fault("freeze", "bus", 5.496, 3, 1),
        Fault("kill", "netagent", 8.381, 10, 5),
        Fault("slow-api", at=9.739, lasts_s=10, steps=51),
        Fault("freeze", "api", 11.951, 30, 33),
    )
    world = play(
        Scenario(
            20000043, runtime="containerd-1.7", cdi=False, **UNGUARDED, pods=pods, faults=faults
        )
    )

    assert not world.api.locks


@pytest.mark.parametrize("steps", range(0, 80, 4))
def test_a_groups_claim_loses_its_status_though_the_plugin_is_killed_as_its_pod_ends(steps):
    pod = Pod(0, (Claim("child", "pool", name="ours", group=True),), runs_s=2, end="force")
    world = play(Scenario(pods=(pod,), faults=(Fault("kill", "plugin", 2, 10, steps),)))

    assert not any(claim.devices for claim in world.control_plane.pods[0].claims)


@pytest.mark.parametrize("seed", range(12))
def test_a_pod_is_woken_though_the_watch_shows_it_only_after_the_registration(seed):
    faults = (Fault("slow-api", at=0, lasts_s=3), Fault("kill", "kubelet", 0.2, 3))
    pods = tuple(Pod(at, CHILD) for at in (0.5, 1.5, 2.5))
    world = play(Scenario(seed, pods=pods, faults=faults))

    assert max(started_at(world, position) for position in range(3)) < 20


def test_a_prepare_for_one_pod_of_a_claim_leaves_the_others_to_be_woken():
    named = Claim("child", name="named")
    pods = (Pod(0, (named, *CHILD), runs_s=1), Pod(5, (named,), runs_s=1))
    faults = (Fault("freeze", "netagent", -1, 12), Fault("kill", "kubelet", 1, 1))
    world = play(Scenario(pods=pods, faults=faults))

    assert started_at(world, 0) < 30


@pytest.mark.parametrize("seed", range(10))
def test_two_children_that_a_pod_loses_together_do_not_take_each_others_place(seed):
    faults = (Fault("link-vanishes", "shared0", 5, 3),)
    world = play(Scenario(seed, pods=(Pod(0, CHILD * 2, runs_s=60),), faults=faults))

    assert sum(event.reason == Reason.REATTACHED for event in world.events) == 2


@pytest.mark.parametrize("seed", [1, 7, 16])
def test_a_status_write_that_timed_out_and_lands_after_a_newer_one_is_put_right(seed):
    faults = (Fault("kill", "bus", 0, 10), Fault("freeze", "api", 2.5, 70))
    world = play(Scenario(seed, pods=(Pod(0.1, NIC, runs_s=1),), faults=faults))

    assert events(world, Reason.CLAIM_PREPARE_FAILED) == ["p0-0"]


@pytest.mark.parametrize("seed", range(10))
def test_a_node_is_not_offered_on_the_first_word_of_a_plugin_that_was_frozen(seed):
    # It is frozen with a call of the runtime in hand, and reads of the hang-up only after that.
    faults = (Fault("freeze", "netagent", 0.05, 3), Fault("freeze", "plugin", 0.6, 70))
    faults += (Fault("kill", "runtime", 4, 90),)
    world = play(Scenario(seed, pods=(Pod(0, NIC), Pod(50, NIC)), faults=faults))

    assert world.control_plane.pods[1].bound_at - world.when(0) > 94


@pytest.mark.parametrize("at", range(50, 100, 8))
def test_a_pod_that_was_often_woken_in_vain_is_woken_at_once_after_the_kubelets_restart(at):
    claims = (Claim("nic", name="named", group=True),)
    pods = [Pod(0.1 * n, claims, listed=False, runs_s=8) for n in range(12)]
    world = play(
        Scenario(nics=1, **UNGUARDED, pods=tuple(pods), faults=(Fault("kill", "kubelet", at, 10),))
    )

    assert all(starts(world, n) for n in range(12))


def test_on_cri_o_a_deleted_pods_nic_returns_once_its_last_container_has_exited():
    faults = (Fault("kill", "kubelet", 4, 100), Fault("force-delete", 0, 5))
    faults += (Fault("kill-container", 0, 25),)
    world = play(Scenario(runtime="cri-o", pods=(Pod(0, NIC, runs_s=300),), faults=faults))

    assert 25 < first(world, "takes") < 60


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("dies_at", [0.02, 0.05, 0.1, 0.2, 0.5, 1])
def test_a_sandbox_that_containerd_left_out_of_synchronize_is_found(listed, dies_at):
    pods, faults = (Pod(0, NIC, listed=listed),), (Fault("kill", "plugin", dies_at, 1),)
    world = play(Scenario(runtime="containerd-1.7", unlisted_s=3, pods=pods, faults=faults))

    assert started_at(world, 0) < 12


@pytest.mark.parametrize("seed", range(30))
def test_a_delete_that_arrives_late_does_not_free_the_address_of_the_claims_next_pod(seed):
    claims = (Claim("child", "pool", "named"),)
    pods = (Pod(0, claims, runs_s=2), Pod(7.2, claims, listed=False, runs_s=20))
    # The lock is read after the freeze, and its delete is then slow enough to time out.
    faults = (Fault("freeze", "api", 2.4, 4.8), Fault("slow-api", at=7.2, lasts_s=0.05))
    world = play(Scenario(seed, **UNGUARDED, pods=pods, faults=faults))

    assert starts(world, 1)


@pytest.mark.parametrize("seed", range(20))
def test_a_status_write_of_an_earlier_plugin_that_lands_late_is_put_right(seed):
    faults = (Fault("kill", "netagent", 0, 3.5), Fault("slow-api", at=2.9, lasts_s=0.5))
    faults += (Fault("kill", "plugin", 3.4, 0.1),)
    world = play(Scenario(seed, pods=(Pod(0.1, NIC, runs_s=1),), faults=faults))

    assert starts(world, 0)


@pytest.mark.parametrize("seed", range(20))
def test_a_groups_pod_is_read_though_the_watch_is_yet_to_come_back(seed):
    pod = Pod(4, (Claim("nic", name="named", group=True),), listed=False)
    faults = (Fault("kill", "api", 0, 1), Fault("lose-api-answers", at=1, lasts_s=2))
    world = play(Scenario(seed, **UNGUARDED, pods=(pod,), faults=faults))

    assert events(world, Reason.ATTACHED_LATE) == []


@pytest.mark.parametrize("seed", range(10))
def test_the_kubelets_unprepare_does_not_cancel_the_clearing_of_a_groups_status(seed):
    pod = Pod(0, (Claim("nic", name="named", group=True),), end="force", grace_s=10)
    world = play(Scenario(seed, pods=(pod,)))

    assert [claim.devices for claim in world.control_plane.pods[0].claims] == [[]]


def test_pods_that_come_after_the_connection_cost_the_runtime_no_listing():
    pods = tuple(Pod(0.05 * n, CHILD) for n in range(30))
    world = play(Scenario(runtime="containerd-1.7", nicbus_at=-4.5, pods=pods))

    assert not [words for _, words in world.notes if words[:2] == ("runtime", "lists")]


@pytest.mark.parametrize("dies_at", [6 + n / 2 for n in range(40)])
def test_a_device_that_is_back_is_announced_only_once_the_journal_says_so(dies_at):
    faults = (Fault("slow-disk", at=2, lasts_s=30), Fault("link-vanishes", "shared0", 3, 1))
    faults += (Fault("kill", "netagent", dies_at, 1),)
    world = play(Scenario(pods=(Pod(0, CHILD, init_s=4, runs_s=30),), faults=faults))

    assert len(starts(world, 0)) == 1


def test_the_kubelet_keeps_a_claim_that_a_pod_joined_while_another_claim_was_unprepared():
    named = Claim("nic", name="named")
    pods = (Pod(0, (*CHILD, named), runs_s=2), Pod(4, (named,), init_s=6, runs_s=5))
    faults = (Fault("lose-api-answers", at=2.4, lasts_s=0.3),)
    worlds = [play(Scenario(seed, pods=pods, faults=faults)) for seed in range(12)]

    assert any(events(world, Reason.RELEASE_FAILED) for world in worlds)
    assert all(started_at(world, 1) < 20 for world in worlds)
