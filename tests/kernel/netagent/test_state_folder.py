"""A state folder that is deleted, overwritten or slow under a running netagent."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach, Prepare
from nicbus.bus.messages import Code, Refused
from tests.support import Driver, wait_for
from tests.support.agent import allocation
from tests.support.hurt import HURT, ORDERS
from tests.support.nics import settled_dump

FOLDER = "/var/lib/nicbus"
JUMBO = {"interface": {"name": "net1", "mtu": 9000}}


@pytest.fixture(autouse=True)
def before(host):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", "198.51.100.10/24")
    return settled_dump(host), settled_dump(host, "data1")


@pytest.mark.parametrize(
    "harm",
    [
        f"rm -r {FOLDER}",
        f"rm {FOLDER}/journal.db",
        f"rm {FOLDER}/journal.db-wal",
        f"echo overwritten > {FOLDER}/journal.db",
        f"mv {FOLDER} {FOLDER}.old && cp -r {FOLDER}.old {FOLDER}",
    ],
)
def test_the_journal_is_written_anew_and_locked_again(host, agent, before, harm):
    earlier = agent.start_pod("data0", JUMBO)
    host.sh(harm)
    later = agent.start_pod("data1", JUMBO)

    assert agent.wait_failure("JournalRewritten", FOLDER).kind == "Node"
    assert "a running netagent holds" in Driver(host).cli("netagent").stderr
    agent.driver.kill("netagent")
    agent.restart()
    for pod in (earlier, later):
        agent.end_pod(pod)
    assert (settled_dump(host), settled_dump(host, "data1")) == before
    assert len(agent.failures) == 1


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_it_is_written_anew_though_no_claim_changes(host, agent, before, end):
    pod = agent.start_pod("data0", JUMBO)
    host.run("rm", "-r", FOLDER)
    if end == "kill":
        agent.wait_failure("JournalRewritten")
    getattr(agent.driver, end)("netagent")
    agent.restart()
    agent.end_pod(pod)
    assert settled_dump(host) == before[0]


def test_it_outlives_the_deletion_of_the_folder_that_is_mounted(host, start_agent, before):
    mount = f"mkdir -p {FOLDER} /var/lib/volume && mount --bind /var/lib/volume {FOLDER}"
    host.sh(mount)
    agent = start_agent(host)
    pod = agent.start_pod("data0", JUMBO)

    host.run("rm", "-r", "/var/lib/volume")

    agent.wait_failure("JournalRewritten")
    wait_for(lambda: not agent.driver.is_running("netagent"), "netagent to ask for a new mount")
    host.sh(f"umount {FOLDER} && {mount}")
    agent.restart()
    agent.end_pod(pod)
    assert settled_dump(host) == before[0]


def test_a_slow_disk_keeps_only_writers_waiting_and_refuses_nobody(host, start_agent):
    agent = start_agent(host, command=HURT)
    running, sandbox = agent.start_pod("data0"), agent.sandbox()
    claim = agent.prepare(allocation("data1"))
    host.add_nic("data2")
    shares = [
        Prepare(agent.new_claim(), (allocation("data2", share_id=str(n)),)) for n in range(20)
    ]
    host.write(ORDERS, "disk")

    waiting = [agent.begin(claim_subjects.PREPARE, share, 2) for share in shares]
    waiting.append(agent.begin(claim_subjects.ATTACH, Attach(sandbox.message, (claim,))))

    for answer in waiting:
        with pytest.raises(Refused) as refusal:
            answer.result()
        assert refusal.value.code == Code.PENDING
    assert "data1" in host.links()
    assert agent.attach(running, running.claim)[0].devices[0] == running.status
    assert [one.claim for one in agent.sync(running)] == [running.claim]
    assert "data2" in agent.devices()

    host.write(ORDERS, "")
    for share in shares:
        agent.call(claim_subjects.PREPARE, share)
    assert agent.attach(sandbox, claim)[0].devices[0].interface_name == "data1"
    assert agent.failures == []
