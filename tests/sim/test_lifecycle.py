"""Events that once broke a promise, each as a script. Times are on the virtual clock."""

import pytest

from nicbus.base.reasons import Reason
from tests.sim.scenario import RUNTIMES, Claim, Fault, Pod, Scenario
from tests.sim.stories import events, play, started_at, starts

NIC, CHILD = (Claim("nic", "mtu"),), (Claim("child", "pool"),)
on_each_runtime = pytest.mark.parametrize("runtime", RUNTIMES)


@pytest.mark.parametrize("seed", range(5))
def test_a_pod_that_waits_for_a_new_node_runs_within_seconds_of_it(seed):
    world = play(Scenario(seed, nicbus_at=30, pods=(Pod(0, NIC),)))

    assert started_at(world, 0) < 36
    assert world.control_plane.pods[0].errors == []


def test_a_pod_that_meets_a_restart_of_the_plugin_is_woken():
    world = play(Scenario(pods=(Pod(1, NIC),), faults=(Fault("kill", "plugin", 0, 5),)))

    assert world.control_plane.pods[0].errors == ["prepare: the driver is unavailable"]
    assert started_at(world, 0) < 9


@pytest.mark.parametrize("fault", [("freeze", "netagent"), ("kill", "plugin")], ids=" ".join)
def test_no_pod_is_sent_to_a_node_that_stays_broken(fault):
    world = play(Scenario(pods=(Pod(45, NIC),), faults=(Fault(*fault, 0, 60),)))

    assert 60 < world.control_plane.pods[0].bound_at - world.when(0) < started_at(world, 0) < 66


def test_a_link_that_the_node_has_come_to_use_stays_until_it_is_free():
    faults = (Fault("kill", "kubelet", 0, 3), Fault("node-uses-link", "nic0", 1, 30))
    world = play(Scenario(nics=1, pods=(Pod(0.1, NIC),), faults=faults))

    assert started_at(world, 0) > 31


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize(("claims", "link"), [(NIC, "nic0"), (CHILD, "shared0")])
def test_the_main_container_waits_for_a_device_that_went_during_init(claims, link, listed):
    pod = Pod(0, claims, listed=listed, init_s=6)
    world = play(Scenario(nics=1, pods=(pod,), faults=(Fault("link-vanishes", link, 3, 17),)))

    assert 20 < started_at(world, 0) < 24
    assert events(world, Reason.REATTACHED) == ["p0"]


@on_each_runtime
def test_slow_links_cost_their_own_pods_that_time_and_others_nothing(runtime):
    pods = (*[Pod(0.001 * n, CHILD) for n in range(20)], Pod(0.7))
    faults = (Fault("slow-link", "shared0", -1, 16),)
    world = play(Scenario(runtime=runtime, pods=pods, faults=faults))

    assert started_at(world, 20) < 2.5
    assert all(8 < started_at(world, n) < 12 for n in range(20))


def test_a_refused_claim_leaves_the_pools_one_address_to_the_next():
    world = play(Scenario(pool=1, pods=(Pod(0, (Claim("child", "too-large"),)), Pod(2, CHILD))))

    assert started_at(world, 1) < 3.5
    assert events(world, Reason.CLAIM_PREPARE_FAILED) == ["p0-0"]


def test_a_lease_that_fails_the_attach_is_asked_for_again():
    pod = Pod(0, (Claim("nic", "dhcp"),))
    world = play(Scenario(pods=(pod,), faults=(Fault("wrong-dhcp", "", -1, 6),)))

    assert events(world, Reason.ATTACH_FAILED) == ["p0"]
    assert started_at(world, 0) < 30


def test_a_journal_that_is_deleted_is_written_anew():
    faults = (Fault("delete-journal", "", 2), Fault("kill", "netagent", 6, 1))
    world = play(Scenario(pods=(Pod(0, NIC, runs_s=10),), faults=faults))

    assert events(world, Reason.JOURNAL_REWRITTEN) == [""]
    assert not any(name.startswith("exception") for name in world.counts)


def test_a_nic_whose_name_was_taken_is_offered_under_another():
    pods = (Pod(0, NIC), Pod(20, NIC))
    world = play(Scenario(nics=1, pods=pods, faults=(Fault("name-taken", "nic0", 2),)))

    assert events(world, Reason.DEVICE_RENAMED) == [""]
    assert list(world.node.publisher.offered) == ["bridge0", "nic0-r1", "shared0"]
    assert started_at(world, 1) < 22


def test_a_nic_that_has_gone_by_its_pods_end_is_reported_lost():
    pod = Pod(0, NIC, runs_s=1, grace_s=10)
    world = play(Scenario(nics=1, pods=(pod,), faults=(Fault("link-vanishes", "nic0", 5, 30),)))

    assert events(world, Reason.DEVICE_LOST) == [""]


@on_each_runtime
def test_an_attach_that_is_retried_after_an_unprepare_has_its_lock(runtime):
    shared = (Claim("child", "pool", "shared"),)
    pods = (Pod(0, shared, runs_s=4), Pod(2, shared), Pod(6, CHILD))
    faults = (Fault("attach-fails", "", 3, 20),)
    world = play(Scenario(runtime=runtime, pool=1, pods=pods, faults=faults))

    assert min(started_at(world, 1), started_at(world, 2)) > 23


@pytest.mark.parametrize("seed", range(4))
def test_a_claim_that_is_allocated_anew_leaves_the_live_sandbox_its_nic(seed):
    reused = (Claim("nic", "mtu", "reused"),)
    pods = (Pod(0, reused, runs_s=100), Pod(8, reused))
    faults = (
        Fault("kill", "kubelet", 3, 10),
        Fault("force-delete", 0, 4),
        Fault("kill", "plugin", 5, 1),
    )
    world = play(Scenario(seed, nics=8, pods=pods, faults=faults))

    assert started_at(world, 1) > 13


def test_a_slow_disk_delays_pods_and_refuses_none():
    pods = tuple(Pod(n, NIC) for n in range(4))
    world = play(Scenario(pods=pods, faults=(Fault("slow-disk", "", -1, 60),)))

    assert [call for call in world.calls if call.method == "RunPodSandbox"] == [
        call for call in world.calls if (call.method, call.answer) == ("RunPodSandbox", "ok")
    ]
    assert max(started_at(world, n) for n in range(4)) < 30


def test_a_pod_gets_an_address_from_a_pool_while_the_disk_is_slow():
    world = play(Scenario(pods=(Pod(0, CHILD),), faults=(Fault("slow-disk", "", -1, 100),)))

    assert started_at(world, 0) < 30


@pytest.mark.parametrize("gap_s", [0.75, 0.8, 0.9])
def test_a_netagent_that_is_short_of_cpu_is_not_taken_for_a_frozen_one(gap_s):
    pods = (Pod(0, (Claim("nic", "dhcp"),)), *(Pod(n, NIC) for n in range(2, 20, 3)))
    faults = tuple(Fault("freeze", "netagent", n * gap_s, 0.7) for n in range(30))
    world = play(Scenario(nics=8, pods=pods, faults=(Fault("silent-dhcp", "", -1, 25), *faults)))

    assert [event.message for event in world.events if "not answering" in event.message] == []
    assert [pod.errors for pod in world.control_plane.pods[1:]] == [[]] * 6


def test_a_health_watch_that_could_not_start_sees_a_later_loss():
    faults = (Fault("no-descriptors", "", -1, 4), Fault("link-vanishes", "nic0", 12, 5))
    world = play(Scenario(nics=1, pods=(Pod(0, NIC, runs_s=30),), faults=faults))

    assert events(world, Reason.REATTACHED) == ["p0"]


@on_each_runtime
def test_a_container_restarts_at_once_in_a_second_sandbox_after_nri_reconnects(runtime):
    faults = (
        Fault("kill-sandbox", 0, 2),
        Fault("kill", "plugin", 8, 1),
        Fault("kill-container", 0, 12),
    )
    world = play(Scenario(runtime=runtime, pods=(Pod(0, NIC, runs_s=30),), faults=faults))

    assert [int(at) // 2 for at in starts(world, 0)] == [0, 1, 6]
    assert world.control_plane.pods[0].errors == []


def test_a_container_restarts_at_once_in_a_sandbox_of_an_older_containerd():
    faults = (Fault("upgrade-runtime", "", 2, 1), Fault("kill-container", 0, 8))
    world = play(Scenario(0, "containerd-1.7", pods=(Pod(0, NIC, runs_s=30),), faults=faults))

    assert [int(at) // 2 for at in starts(world, 0)] == [0, 4]
    assert world.control_plane.pods[0].errors == []


def test_a_pod_groups_claim_serves_one_pod_after_another():
    claims = (Claim("nic", "pool", "group", group=True),)
    world = play(Scenario(pods=(Pod(0, claims), Pod(20, claims))))

    assert started_at(world, 0) < 2
    assert started_at(world, 1) < 22


@on_each_runtime
def test_a_nic_that_moved_into_a_sandbox_that_never_started_serves_the_next_one(runtime):
    faults = (Fault("sandbox-fails", "", -1, 3),)
    world = play(Scenario(runtime=runtime, cni_results=True, pods=(Pod(0, NIC),), faults=faults))

    assert world.control_plane.pods[0].errors == ["the sandbox's pause container did not start"]
    assert started_at(world, 0) < 17


@on_each_runtime
@pytest.mark.parametrize("name", ["", "shared"])
@pytest.mark.parametrize("restarts", [(), ("plugin",), ("runtime",), ("netagent",)], ids=str)
def test_a_sandbox_that_was_left_half_stopped_gives_its_nic_to_the_next_pod(
    runtime, name, restarts
):
    claims = (Claim("nic", "mtu", name),)
    pods = (Pod(0, claims, runs_s=100, grace_s=2), Pod(8, claims))
    faults = (Fault("force-delete", 0, 5), Fault("kill", "kubelet", 6, 1))
    faults += tuple(Fault("kill", program, 12, 1) for program in restarts)
    world = play(Scenario(runtime=runtime, nics=1, collected_s=200, pods=pods, faults=faults))

    assert 20 < started_at(world, 1) < 36


@on_each_runtime
@pytest.mark.parametrize(("fails_s", "listings"), [(0, (3, 4)), (300, (2,))])
def test_a_deleted_pod_that_still_runs_keeps_its_nic_and_the_runtime_is_seldom_asked(
    runtime, fails_s, listings
):
    pods = (Pod(0, NIC, runs_s=300), Pod(8, NIC))
    faults = (Fault("kill", "kubelet", 4, 2), Fault("force-delete", 0, 5))
    faults += (Fault("listing-fails", at=1, lasts_s=fails_s),)
    world = play(Scenario(runtime=runtime, nics=1, collected_s=200, pods=pods, faults=faults))

    assert sum(words[:2] == ("runtime", "lists") for _, words in world.notes) in listings
    assert started_at(world, 1) > 206
