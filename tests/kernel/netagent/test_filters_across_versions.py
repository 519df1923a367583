"""A running pod's filters through an upgrade from the last release, and a rollback to it."""

from nicbus.bus.policy_messages import Rule
from tests.support import release
from tests.support.firewall import GATEWAY, PEER, POD, STRANGER, Pod, arp, cable
from tests.support.nics import settled_dump


def test_an_older_pod_gets_a_policy_but_no_guard_and_a_rollback_keeps_the_policy(host, start_agent):
    port = cable(host)
    before = settled_dump(host)
    old = release.NICBUS, {"PYTHONPATH": release.python_path(release.unpack(host.folder / "old"))}
    agent = start_agent(host)
    new = agent.driver.command, agent.driver.env

    def change_to(version):
        agent.driver.command, agent.driver.env = version
        agent.restart()

    change_to(old)
    pod = Pod(agent, host, "data0")
    flows = [pod.inbound("UDP", PEER, 80)], [pod.inbound("UDP", STRANGER, 81)]

    change_to(new)
    pod.set_rules(ingress=(Rule("friends"),), peer_sets={"friends": (PEER,)})
    pod.expect(*flows)
    # It may be the network's router, and its class had no way to say so.
    pod.expect_frames(port, dropped={}, passing={"gateway": arp(GATEWAY), "own": arp(POD)})

    change_to(old)
    pod.expect(*flows)
    agent.detach(pod.sandbox)
    assert (settled_dump(host), agent.failures) == (before, [])
