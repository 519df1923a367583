"""AF_XDP sockets, whose frames no filter sees, are kept off the links that have filters."""

import pytest

from tests.support import packets, wait_for
from tests.support.firewall import GATEWAY, Pod, arp, cable, config
from tests.support.nics import settled_dump

CHILD = {"type": "Macvlan"}
FORGED = arp(GATEWAY)


def wait_until_held(pod):
    """Without a try at binding, which would take the queue itself.

    netagent closes a socket at once if it can't bind it, so one that lasts is bound.
    """

    def has_a_socket():
        rows = (line.split() for line in pod.net.read("/proc/net/protocols").splitlines())
        return next(int(row[2]) for row in rows if row[0] == "XDP") > 0

    wait_for(lambda: has_a_socket() and has_a_socket(), "netagent's socket")


def test_a_child_that_is_filtered_has_no_queue_for_a_socket(host, agent):
    cable(host)
    host.ip("link set data0 mtu 9000")
    limited = config(CHILD | {"egressRate": 10**6}, spoofCheck=False)
    cases = [(config(CHILD), {}), (config(CHILD, spoofCheck=False), {"egress": ()})]
    for said, rules in [*cases, (limited, {})]:
        pod = Pod(agent, host, "data0", said=said, **rules)
        if said is not limited or pod.has_egress_hook:
            assert pod.free_queues() == [], said
        agent.unprepare(pod.claim)


def test_a_child_with_no_filter_on_what_it_sends_keeps_af_xdp(host, agent):
    port = cable(host)
    pod = Pod(agent, host, "data0", said=config(CHILD, spoofCheck=False), ingress=())
    assert pod.leaves_by_xdp(port, FORGED)


def test_a_whole_nic_keeps_af_xdp_although_that_passes_by_the_default_guard(host, agent):
    port, pod = cable(host), Pod(agent, host, "data0")
    assert pod.frames_that_leave(port, {"forged": FORGED, "own": arp("0.0.0.0")}) == ["own"]
    assert pod.leaves_by_xdp(port, FORGED)


@pytest.mark.parametrize(
    ("said", "rules"),
    [
        (config(), {"egress": ()}),
        (config(spoofCheck=True), {}),
        (config({"egressRate": 10**6}), {}),
    ],
    ids=["policy", "spoofCheck", "rate"],
)
def test_a_nics_queues_are_held_where_asked_and_come_home_free(host, agent, said, rules):
    queues = "numtxqueues 4 numrxqueues 4"
    far = host.add_netns("far")
    host.ip(f"link add data0 up {queues} type veth peer name far0 {queues} netns far")
    far.ip("link set far0 up")
    before = settled_dump(host)
    pod = Pod(agent, host, "data0", said=said, **rules)
    assert pod.free_queues() == []

    agent.detach(pod.sandbox)

    assert packets.free_queues(pod.path_of(host), "data0") == [0, 1, 2, 3]
    assert (settled_dump(host), agent.failures) == (before, [])


def test_a_nic_has_af_xdp_again_when_its_egress_policy_ends(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0")
    pod.set_rules(egress=())
    assert pod.free_queues() == []

    pod.set_rules(ingress=())

    wait_for(pod.free_queues, "the queue")


def test_the_queue_is_held_again_after_a_restart_and_on_a_link_that_is_made_anew(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", said=config(CHILD))

    agent.restart()
    wait_until_held(pod)
    assert pod.free_queues() == []

    pod.net.ip("link delete net1")
    agent.wait_failure("NetworkDeviceReattached")
    assert pod.free_queues() == []
    assert "NetworkPolicyNotEnforced" not in [failure.reason for failure in agent.failures]


def test_a_socket_that_was_opened_while_netagent_was_down_is_reported(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", said=config(CHILD))
    agent.driver["netagent"].kill()

    def opened():
        try:
            return packets.XdpSocket(pod.path_of(pod.net), "net1")
        except OSError:
            return None

    with wait_for(opened, "the kernel to free the queue"):
        agent.restart()
        agent.wait_failure("NetworkPolicyNotEnforced", "AF_XDP socket on net1")

    wait_until_held(pod)
    assert pod.free_queues() == []
