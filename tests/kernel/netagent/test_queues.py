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
