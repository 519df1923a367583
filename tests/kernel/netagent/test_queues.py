"""tc filters with eBPF programs, through netagent's bus."""

from tests.support import bpf, tc, wait_for


def test_a_tc_filter_comes_back_with_its_program_unless_netagent_restarted(host, agent):
    host.add_nic("data0")
    with host.entered():
        bpf.add_tc_filter("data0", "guard")
    before = tc.picture(host, "data0")
    config = {"interface": {"disableEbpfPrograms": True}}

    agent.end_pod(agent.start_pod("data0", config))

    assert "guard" in before
    assert tc.picture(host, "data0") == before

    pod = agent.start_pod("data0", config)
    agent.restart()
    agent.end_pod(pod)

    wait_for(lambda: "bpf filter guard" in agent.driver["netagent"].output())
    assert "qdisc clsact" in tc.picture(host, "data0")


def test_both_kinds_of_program_are_gone_in_a_pod_that_asks_for_that(host, agent):
    host.switch.add_address("192.0.2.1/24")
    for link in ("data0", "data1"):
        host.add_nic(link)
        with host.entered():
            bpf.add_tc_filter(link, "drop")
            bpf.attach_tcx(link, "drop")

    def start_pod(link, address, disable):
        interface = {"addresses": [address], "disableEbpfPrograms": disable}
        return agent.start_pod(link, {"interface": interface})

    assert start_pod("data0", "192.0.2.2/24", True).net.can_ping("192.0.2.1")
    assert not start_pod("data1", "192.0.2.3/24", False).net.can_ping("192.0.2.1", timeout_s=1)
