"""Qdiscs, classes and filters across a move, and a child's egress limit."""

import socket
import time

import msgspec
import pytest

from nicbus_netagent.kernel import links, qdiscs
from tests.support import bpf, tc, wait_for
from tests.support.ports import namespace_of

TREES = {
    "token bucket": "qdisc root tbf rate 50gbit burst 1mb latency 20ms",
    "fifo": "qdisc root handle 7: bfifo limit 90000",
    "classes": """
        qdisc root handle 1: htb default 20 r2q 100
        class parent 1: classid 1:9 htb rate 100mbit
        class parent 1:9 classid 1:1 htb rate 80mbit ceil 90mbit
        class parent 1:1 classid 1:10 htb rate 10mbit ceil 20mbit prio 2 burst 32k
        class parent 1:1 classid 1:20 htb rate 40gbit quantum 9000
        qdisc parent 1:10 handle 10: tbf rate 5mbit burst 16k limit 64k
        qdisc parent 10:1 handle 11: pfifo limit 50
        filter parent 1: prio 5 protocol ip u32 match ip dport 80 0xffff flowid 1:10
        filter parent 1: prio 5 protocol ip u32 match ip dport 443 0xffff flowid 1:20
        filter parent 1: prio 2 protocol ipv6 u32 match ip6 dst 2001:db8::/32 flowid 1:10
        filter parent 1:1 prio 1 protocol ip u32 match ip src 192.0.2.0/24 flowid 1:20
    """,
    "hash tables": """
        qdisc root handle 1: htb
        filter parent 1: prio 5 handle 2: protocol ip u32 divisor 16
        filter parent 1: prio 5 protocol ip u32 ht 2:b: match ip src 192.0.2.11 flowid 1:5
        filter parent 1: prio 5 protocol ip u32 match u8 0 0 hashkey mask 0xf at 12 link 2:
    """,
    "ingress": """
        qdisc ingress
        filter ingress prio 1 u32 match u8 0 0 action mirred egress mirror dev lo
    """,
    "clsact": """
        qdisc clsact
        filter egress prio 3 bpf bytecode "1,6 0 0 0," flowid 1:1
        filter ingress chain 4 prio 1 u32 skip_hw match u8 0 0 action mirred egress mirror dev lo
    """,
}


@pytest.fixture
def route(host):
    host.add_nic("data0")
    with namespace_of(host) as ns:
        yield ns.route


def visit_a_pod(host):
    host.add_netns("pod")
    host.sh("ip link set data0 netns pod; ip -n pod link set data0 netns 1; ip link set data0 up")


@pytest.mark.parametrize("tree", TREES)
def test_what_a_move_destroyed_is_put_back_from_any_half_done_state(host, route, tree):
    tc.configure(host, "data0", TREES[tree])
    before, link = tc.picture(host, "data0"), links.get(route, "data0")
    state = msgspec.json.decode(msgspec.json.encode(qdiscs.read(route, link)), type=qdiscs.State)
    visit_a_pod(host)
    assert tc.picture(host, "data0") != before

    for done in (len(state.items) // 2, None, None):
        assert qdiscs.restore(route, link, qdiscs.State(items=state.items[:done])) == []

    assert tc.picture(host, "data0") == before


def test_a_link_with_the_kernels_defaults_has_nothing_to_keep(host, route):
    host.add_nic("data1", up=False)
    tc.configure(host, "uplink", TREES["classes"])

    for name in ("data0", "data1"):
        assert qdiscs.read(route, links.get(route, name)) == qdiscs.State()


@pytest.mark.parametrize("users", [["data0"], ["data0", "uplink"]], ids=["alone", "with another"])
def test_a_shared_block_has_its_filters_once(host, route, users):
    for name in users:
        tc.configure(host, name, "qdisc ingress_block 9 clsact")
    host.sh("tc filter add block 9 prio 1 u32 match ip dst 192.0.2.9 flowid 1:1")
    before, link = host.sh("tc filter show block 9"), links.get(route, "data0")
    state = qdiscs.read(route, link)
    visit_a_pod(host)

    assert qdiscs.restore(route, link, state) == []

    assert "ingress_block 9" in tc.picture(host, "data0")
    assert host.sh("tc filter show block 9") == before


def test_an_ebpf_filter_comes_back_while_its_program_is_held_and_else_is_named(host, route):
    with host.entered():
        bpf.add_tc_filter("data0", "guard")
    before, link = tc.picture(host, "data0"), links.get(route, "data0")
    state = qdiscs.read(route, link)

    qdiscs.hold_programs("data0", state)
    visit_a_pod(host)
    assert qdiscs.restore(route, link, state) == []
    qdiscs.release_programs("data0")
    assert tc.picture(host, "data0") == before

    def lose_it():
        host.sh("tc qdisc delete dev data0 clsact")
        time.sleep(0.1)  # The kernel frees a program a little after its last filter.
        return qdiscs.restore(route, link, state)

    (note,) = wait_for(lose_it)
    assert "bpf filter guard" in note
    assert "its eBPF program is gone" in note


def test_a_childs_egress_limit_holds_for_real_traffic(host, route):
    host.switch.add_address("192.0.2.1/24")
    pod = host.add_netns("pod")
    host.ip("link add link data0 name net1 netns pod type macvlan mode bridge")
    pod.ip("address add 192.0.2.5/24 dev net1", "link set net1 up")
    bits_per_s, size = 8_000_000, 1_000_000
    with namespace_of(pod) as ns:
        for _ in range(2):
            qdiscs.limit_egress(ns.route, links.get(ns.route, "net1"), bits_per_s)
    with host.switch.entered():
        server = socket.create_server(("192.0.2.1", 5001))

    began = time.monotonic()
    sender = pod.spawn("sh", "-c", f"head -c {size} /dev/zero | busybox nc 192.0.2.1 5001")
    server.settimeout(30)
    with server, server.accept()[0] as connection:
        received = len(connection.makefile("rb").read(size))
    took_s = time.monotonic() - began
    sender.stop()

    assert size * 8 / took_s < bits_per_s  # A busy machine can only lower this.
    (bucket,) = msgspec.json.decode(pod.run("tc", "-json", "-s", "qdisc", "show", "dev", "net1"))
    assert received == size <= bucket["bytes"]
    assert bucket["options"]["rate"] * 8 == bits_per_s
    assert bucket["overlimits"] > 0


@pytest.mark.parametrize("bits_per_s", [8_000, 400 * 10**9])
def test_the_slowest_and_fastest_limits_pass_whole_frames(host, route, bits_per_s):
    host.ip("link set data0 mtu 9000")

    qdiscs.limit_egress(route, links.get(route, "data0"), bits_per_s)

    (bucket,) = msgspec.json.decode(host.run("tc", "-json", "qdisc", "show", "dev", "data0"))
    assert bucket["options"]["rate"] * 8 == bits_per_s
    assert bucket["options"]["burst"] > 9014
