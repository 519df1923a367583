"""netagent is killed before each of its writes in turn: to the journal, a pin or the kernel."""

import itertools
import sys

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Attach, Detach
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.hurt import HURT, ORDERS
from tests.support.nics import settled_dump

CONFIG = {
    "interface": {"name": "net1", "mtu": 1400, "hardwareAddr": "02:00:00:00:00:42"},
    "routes": [{"destination": "203.0.113.0/24", "gateway": "192.0.2.1"}],
}
KEEP_ONLY_THE_LINK = """
import json, sqlite3
with sqlite3.connect("/var/lib/nicbus/journal.db") as db:
    ((text,),) = db.execute("SELECT record FROM claims")
    record = json.loads(text)
    (device,) = record["devices"]
    device["snapshot"] = {"taken_at": 0, "link": device["snapshot"]["link"]}
    db.execute("UPDATE claims SET record = ?", [json.dumps(record).encode()])
"""


@pytest.fixture
def agent(host, start_agent):
    """With a NIC that has one setting of each kind, since each write costs a restart."""
    host.add_nic("data0", "192.0.2.10/24", "2001:db8:1::10/64", mtu=9000)
    host.write("/proc/sys/net/ipv6/conf/data0/dad_transmits", "0")
    host.ip(
        "route add 198.51.100.0/24 via 192.0.2.1 table 120",
        "rule add from 192.0.2.10 table 120",
        "neighbour add 192.0.2.50 lladdr 02:00:00:00:00:50 dev data0 nud permanent",
    )
    host.run("tc", "qdisc", "add", "dev", "data0", "root", "handle", "1:", "pfifo")
    return start_agent(host, command=HURT)


def dies_at(agent, write, call, message):
    """Whether the work had that many writes. If so, netagent is started again."""
    agent.machine.write(ORDERS, f"die {write}")
    answer = agent.begin(call, message, 30)
    while True:
        wait_for(lambda: answer.done() or not agent.driver.is_running("netagent"), "an end")  # noqa: B023
        if not answer.done() or getattr(answer.exception(), "code", "") != m.Code.PENDING:
            break
        answer = agent.begin(call, message, 30)
    if answer.done() and agent.driver.is_running("netagent"):
        agent.machine.run("rm", ORDERS)
        answer.result()
        return False
    answer.cancel()
    agent.restart()
    return True


def pod_picture(sandbox):
    picture = settled_dump(sandbox.net, "net1")
    assert "192.0.2.10" in str(picture)
    return picture


def test_a_kill_at_any_step_of_attach_leaves_the_nic_as_it_was_and_attach_then_works(host, agent):
    before = settled_dump(host)
    sandbox = agent.sandbox()
    claim = agent.prepare(allocation("data0", CONFIG))
    agent.attach(sandbox, claim)
    whole = pod_picture(sandbox)

    for write in itertools.count(1):
        agent.detach(sandbox)
        if not dies_at(agent, write, claim_subjects.ATTACH, Attach(sandbox.message, (claim,))):
            break
        wait_for(lambda: not agent.claims()[0].sandbox and not agent.pins(), "the rollback")
        assert settled_dump(host) == before, f"killed before write {write}"
        agent.attach(sandbox, claim)
        assert pod_picture(sandbox) == whole, f"killed before write {write}"
    assert write > 12
    assert agent.failures == []


def test_a_kill_at_any_step_of_restore_leaves_the_nic_whole_in_the_pod_or_as_it_was(host, agent):
    before = settled_dump(host)
    sandbox = agent.sandbox()
    claim = agent.prepare(allocation("data0", CONFIG))

    for write in itertools.count(1):
        agent.attach(sandbox, claim)
        whole = pod_picture(sandbox)
        if not dies_at(agent, write, claim_subjects.DETACH, Detach(sandbox.message)):
            break
        if agent.claims()[0].phase == "attached":
            assert pod_picture(sandbox) == whole, f"killed before write {write}"
            agent.detach(sandbox)
        wait_for(lambda: not agent.claims()[0].sandbox and not agent.pins(), "the restore")
        assert settled_dump(host) == before, f"killed before write {write}"
    assert write > 12
    assert agent.failures == []


def test_a_partial_snapshot_that_the_release_stored_costs_the_nic_nothing(host, agent):
    before = settled_dump(host)
    claim, sandbox = agent.prepare(allocation("data0", CONFIG)), agent.sandbox()
    agent.driver.kill("netagent")
    host.run(sys.executable, "-c", KEEP_ONLY_THE_LINK)
    agent.restart()

    agent.attach(sandbox, claim)

    pod_picture(sandbox)
    agent.detach(sandbox)
    assert settled_dump(host) == before


def test_an_attach_that_is_held_up_says_so_long_before_its_deadline(host, agent):
    claim, sandbox = agent.prepare(allocation("data0", CONFIG)), agent.sandbox()
    host.write(ORDERS, "hold")

    with pytest.raises(m.Refused) as refusal:
        agent.ask(claim_subjects.ATTACH, Attach(sandbox.message, (claim,)), timeout_s=3600)

    assert refusal.value.code == m.Code.PENDING
    host.write(ORDERS, "")
    assert agent.attach(sandbox, claim)[0].devices[0].interface_name == "net1"
