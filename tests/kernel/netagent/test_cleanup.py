"""`nicbus cleanup` with running pods, and with leftovers."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Hold, Holds
from tests.support import wait_for
from tests.support.nics import settled_dump

NET1 = {"interface": {"name": "net1"}}


@pytest.fixture(autouse=True)
def before(host):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1")
    return settled_dump(host)


def test_it_changes_nothing_while_a_pod_runs_unless_it_is_forced(host, agent, before):
    running = agent.start_pod("data0", NET1)
    agent.start_pod("data1").net.delete()
    agent.driver.kill()

    refused = agent.driver.cli("cleanup")
    assert refused.returncode == 1
    assert f"pod {running.pod} has data0 (claim {running.claim})" in refused.stderr
    assert "--force" in refused.stderr
    assert "data1" not in refused.stderr
    assert "net1" in running.net.links()
    assert len(agent.pins()) == 2

    forced = agent.driver.cli("cleanup", "--force", "--v=0")
    assert forced.returncode == 0
    assert f"data0: restored from running pod {running.pod}" in forced.stdout
    assert settled_dump(host) == before
    assert "data1" in host.links()
    assert agent.pins() == []


def test_a_lost_device_fails_every_run_and_the_others_come_home(host, agent, before):
    pods = agent.start_pod("data0", NET1), agent.start_pod("data1")
    agent.driver.kill()
    pods[1].net.ip("link delete data1")
    for pod in pods:
        pod.net.delete()

    for _ in range(2):
        result = agent.driver.cli("cleanup")
        assert (result.returncode, "device data1 is lost" in result.stderr) == (1, True)
        assert "every device is home" not in result.stdout
    assert settled_dump(host) == before
    assert agent.pins() == []

    agent.driver.start("nats", "netagent")
    agent.wait_ready()
    wait_for(lambda: not agent.claims(), "a netagent to forget the lost device")


def test_a_device_that_its_pod_had_lost_already_is_a_leftover(host, agent):
    pod = agent.start_pod("data0", NET1)
    host.remove_nic("data0")
    assert agent.sync(pod)[0].devices[0].missing
    agent.driver.stop()
    pod.net.delete()

    result = agent.driver.cli("cleanup")
    assert (result.returncode, "device data0 is lost" in result.stderr) == (1, True)


def test_an_address_that_is_still_locked_is_a_leftover(agent):
    hold = Hold("address", "nic#0", {"address": "192.0.2.7"})
    agent.call(claim_subjects.INTEND, Holds(agent.new_claim(), (hold,)))
    agent.driver.stop()

    result = agent.driver.cli("cleanup")
    assert (result.returncode, "still holds address 192.0.2.7" in result.stderr) == (1, True)


def test_pins_that_have_lost_their_journal_are_removed_and_reported(host, agent):
    agent.start_pod("data0", NET1).net.delete()
    agent.driver.kill()
    host.run("rm", "-r", "/var/lib/nicbus")

    result = agent.driver.cli("cleanup")
    assert (result.returncode, "1 pinned namespace" in result.stderr) == (1, True)
    assert agent.pins() == []
