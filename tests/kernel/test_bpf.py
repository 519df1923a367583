"""Taking BPF programs off a link. Each of them drops every packet."""

import pytest

from nicbus_netagent.kernel import bpf as programs
from nicbus_netagent.kernel.netns import Namespace
from tests.support import bpf

WAYS = {
    "tc ingress": lambda _: bpf.add_tc_filter("data0", "drop"),
    "tc egress": lambda _: bpf.add_tc_filter("data0", "drop", bpf.TC_EGRESS),
    "tcx": lambda _: bpf.attach_tcx("data0", "drop", bpf.TCX_EGRESS),
    "pinned tcx": lambda pin: bpf.pin_link("data0", "drop", bpf.TCX_INGRESS, pin),
    "generic xdp": lambda _: bpf.attach_xdp("data0", generic=True),
    "driver xdp": lambda _: bpf.attach_xdp("data0", generic=False),
    "pinned xdp": lambda pin: bpf.pin_link("data0", "drop", bpf.XDP_HOOK, pin),
}


@pytest.fixture
def pod(host):
    host.add_nic("data0")
    host.switch.ip(f"link set {host.nics['data0'].port} mtu 1500")  # Or veth refuses XDP.
    host.switch.add_address("192.0.2.1/24")
    host.sh("mkdir /run/bpf && mount -t bpf bpf /run/bpf")
    return host.add_netns("pod")


def test_every_kind_of_program_is_detached_inside_the_pod(host, pod):
    host.ip("link set data0 netns pod")
    pod.ip("link set data0 up", "address add 192.0.2.10/24 dev data0")
    index = pod.links()["data0"]["ifindex"]
    with Namespace(host.path(pod.path)) as ns:
        for way, attach in WAYS.items():
            assert pod.can_ping("192.0.2.1"), f"before {way}"
            with pod.entered():
                attach(host.path(f"/run/bpf/{way}"))
            assert not pod.can_ping("192.0.2.1", "-w1", timeout_s=1), way
            programs.detach_all(ns, index)
        assert pod.can_ping("192.0.2.1")
        with pytest.raises(OSError, match="no link with index 9999"):
            programs.detach_all(ns, 9999)


def test_programs_that_came_along_go_and_the_hosts_own_stay(host, pod):
    with host.entered():
        for link in ("data0", "uplink"):
            bpf.attach_tcx(link, "plain")
            bpf.pin_link(link, "pinned", bpf.TCX_EGRESS, host.path(f"/run/bpf/{link}"))
    host.ip("link set data0 netns pod")
    index = pod.links()["data0"]["ifindex"]
    with Namespace(host.path(pod.path)) as ns:
        assert programs.tcx_program_names(ns, index) == ["pinned", "plain"]
        programs.detach_all(ns, index)
        assert programs.tcx_program_names(ns, index) == []
    with host.entered(), Namespace() as ns:
        uplink = host.links()["uplink"]["ifindex"]
        assert programs.tcx_program_names(ns, uplink) == ["pinned", "plain"]
