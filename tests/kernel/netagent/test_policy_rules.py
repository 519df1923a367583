"""A pod's rules in nftables, with real packets. Linux 5.10 runs most of these too."""

import select
import socket
from ipaddress import IPv4Address

import pytest
from msgspec.structs import replace

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach
from nicbus.bus.messages import Code, Refused
from nicbus.bus.policy_messages import Ports, Rule, SetRules
from tests.support import nft, packets, wait_for
from tests.support.firewall import (
    GATEWAY,
    GATEWAY6,
    MAC,
    PEER,
    PEER6,
    POD,
    POD6,
    SHARE,
    STRANGER,
    STRANGER6,
    Pod,
    arp,
    cable,
    config,
    connected,
    give_addresses,
    ipv4,
    ipv6,
    tagged,
    udp,
)
from tests.support.hurt import HURT, ORDERS

CHILD = config({"type": "Macvlan", "hardwareAddr": MAC})
FRIENDS = {"friends": (PEER, PEER6)}
FROM_FRIENDS = {"ingress": (Rule("friends"),), "peer_sets": FRIENDS}
TO_FRIENDS = {"egress": (Rule("friends"),), "peer_sets": FRIENDS}
ANYONE = ("0.0.0.0/0", "::/0")


def only_friends_get_in(pod):
    pod.expect([pod.inbound("UDP", PEER, 80)], [pod.inbound("UDP", STRANGER, 81)])


def test_rules_name_peers_blocks_and_ports_and_replies_pass(host, agent):
    cable(host)
    ingress = (
        Rule("friends", ports=(Ports("TCP", 80, 80), Ports("UDP", 5000, 5010))),
        Rule(
            cidrs=(f"{STRANGER}/32", "198.51.100.0/24", f"{STRANGER6}/128"),
            ports=(Ports("UDP", 53, 53),),
        ),
        Rule("nobody"),
    )
    egress = (Rule(cidrs=ANYONE, ports=(Ports("TCP", 443, 443),)), Rule(cidrs=(f"{GATEWAY}/32",)))
    sets = FRIENDS | {"nobody": ()}
    pod = Pod(agent, host, "data0", ingress=ingress, egress=egress, peer_sets=sets)

    pod.expect(
        allowed=[
            *(pod.inbound("TCP", peer, 80) for peer in (PEER, PEER6)),
            *(pod.inbound("UDP", PEER, port) for port in (5000, 5010)),
            *(pod.inbound("UDP", peer, 53) for peer in (STRANGER, STRANGER6)),
            *(pod.outbound("TCP", peer, 443) for peer in (STRANGER, STRANGER6)),
            pod.outbound("UDP", GATEWAY, 123),
        ],
        blocked=[
            *(pod.inbound("TCP", peer, 81) for peer in (PEER, PEER6)),
            *(pod.inbound("UDP", PEER, port) for port in (80, 4999, 5011)),
            *(pod.inbound("UDP", peer, 5005) for peer in (STRANGER, STRANGER6)),
            pod.inbound("UDP", STRANGER, 443, source_port=443),
            *(pod.outbound("UDP", peer, 443) for peer in (PEER, PEER6)),
            pod.outbound("UDP", PEER, 5001, source_port=5001),
        ],
    )
    dropped = pod.dropped()
    assert (dropped["ingress"] >= 8, dropped["egress"] >= 3) == (True, True)


def test_under_deny_all_verify_and_discovery_work_and_the_pods_own_network_is_left_alone(
    host, agent
):
    cable(host)
    sandbox, cni = agent.sandbox(), host.add_netns("cni")
    sandbox.net.ip("link add eth0 up type veth peer name cni0 netns cni")
    sandbox.net.ip("address add 203.0.113.2/24 dev eth0")
    cni.ip("link set cni0 up", "address add 203.0.113.1/24 dev cni0")
    said = config(verify={"gateway": True, "mtu": True})

    pod = Pod(agent, host, "data0", said=said, sandbox=sandbox, ingress=(), egress=())

    pod.expect(
        [(cni, pod.net, "TCP", "203.0.113.2", 80), (pod.net, cni, "UDP", "203.0.113.1", 53)],
        [pod.inbound("UDP", PEER6, 80), pod.outbound("UDP", GATEWAY, 80)],
    )
    assert not pod.net.can_ping(GATEWAY, timeout_s=1)
    learnt = {row["dst"] for row in host.switch.ip_json("neighbour") if "lladdr" in row}
    assert learnt >= {POD, POD6}


def test_an_error_about_the_paths_mtu_comes_from_a_router_that_no_rule_names(host, agent):
    cable(host)
    host.switch.sh("sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1")
    host.switch.ip(
        "link add far0 mtu 1280 up type veth peer name far1",
        "link set far1 up",
        "route add 198.51.100.0/24 dev far0",
        "route add 2001:db8:9::/64 dev far0",
    )
    far = ("198.51.100.7/32", "2001:db8:9::7/128")
    routes = [
        {"destination": far[0], "gateway": GATEWAY},
        {"destination": far[1], "gateway": GATEWAY6},
    ]
    pod = Pod(
        agent, host, "data0", said=config(routes=routes), ingress=(), egress=(Rule(cidrs=far),)
    )

    def has_learnt(address):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with packets.open_socket(pod.path_of(pod.net), family, socket.SOCK_DGRAM) as sock:
            sock.sendto(bytes(1400), (address, 9))
        return "mtu 1280" in pod.net.run("ip", "route", "get", address)

    for cidr in far:
        wait_for(lambda cidr=cidr: has_learnt(cidr.partition("/")[0]), f"the MTU towards {cidr}")


def test_a_packet_socket_does_not_get_round_an_egress_policy(host, agent):
    port = cable(host)
    pod = Pod(agent, host, "data0", said=CHILD, **TO_FRIENDS)
    datagram = ipv4(POD, 17, udp(9, 9))
    dropped = {
        "IPv4": datagram,
        "IPv6": ipv6(POD6, 17, udp(9, 9)),
        "on VLAN 0": tagged(datagram, (0x8100, 0)),
        "as DHCP": ipv4(POD, 17, udp(68, 67, b"\x01" * 8)),
    }
    ways = [{}, {"protocol": 0x0806}]
    if not pod.has_egress_hook:
        agent.wait_failure("NetworkPolicyNotEnforced", "drop NET_RAW")
    else:
        ways += [{"bypass": True}, {"mark": 2**31 - 1}, {"mark": 0x6E696362}]

    for way in ways:
        pod.expect_frames(port, dropped=dropped, passing={"ARP": arp(POD)}, **way)

    pod.expect([pod.outbound("TCP", PEER, 80), pod.outbound("UDP", PEER6, 80)])
    host.switch.ip(f"link set {port} mtu 1500")
    assert pod.net.can_ping(PEER, "-s", 4000), "each fragment is known to be allowed"


def test_a_bridges_port_has_its_policy(host, start_agent):
    host.ip("link add shared0 up type bridge")
    said = config({"type": "Bridge", "hardwareAddr": MAC})
    pod = Pod(start_agent(host, SHARE), host, "shared0", said=said, **FROM_FRIENDS | TO_FRIENDS)
    give_addresses(host, "shared0")

    def flows(peer, address, port):
        return [(host, pod.net, "UDP", address, port, peer), (pod.net, host, "TCP", peer, port)]

    pod.expect(
        flows(PEER, POD, 80) + flows(PEER6, POD6, 80),
        flows(STRANGER, POD, 81) + flows(STRANGER6, POD6, 81),
    )
    dropped = {"IPv4": ipv4(POD, 17, udp(9, 9))}
    pod.expect_frames("shared0", place=host, dropped=dropped, passing={"ARP": arp(POD)})
    assert pod.free_queues() == []


def test_a_connection_that_a_pod_makes_up_on_loopback_earns_no_replies(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", egress=())
    raw = socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW
    with packets.open_socket(pod.path_of(pod.net), *raw) as sock:
        sock.sendto(ipv4(STRANGER, 17, udp(53, 4000), to=POD)[8:], (POD, 0))
    assert f"src={STRANGER}" in pod.net.read("/proc/net/nf_conntrack")

    pod.expect([pod.inbound("UDP", PEER, 80)], [pod.outbound("UDP", STRANGER, 53, 4000)])


def test_a_peer_that_is_removed_loses_its_connections_at_once(host, agent):
    cable(host)
    many = tuple(str(IPv4Address("198.18.0.0") + number) for number in range(10_000))
    rules = {"ingress": (Rule("friends"),), "egress": (Rule("friends"),)}
    pod = Pod(agent, host, "data0", peer_sets={"friends": (*many, PEER)}, **rules)
    flows = [pod.inbound("UDP", PEER, 80, 4000), pod.outbound("UDP", PEER, 81, 4001)]
    replies = [pod.outbound("UDP", PEER, 4000, 80), pod.inbound("UDP", PEER, 4001, 81)]
    pod.expect(flows)

    pod.change_peers(peer_set="friends", added=(STRANGER, STRANGER6), removed=(PEER,))

    newcomers = [pod.inbound("UDP", STRANGER, 90), pod.inbound("UDP", STRANGER6, 90)]
    pod.expect(newcomers, flows)
    pod.expect(newcomers, replies)


def test_the_next_owner_of_an_address_cannot_answer_what_was_sent_to_the_last(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", ingress=())
    peers = PEER, PEER6, STRANGER
    pod.expect([pod.outbound("UDP", peer, 81, 4000 + n) for n, peer in enumerate(peers)])

    pod.change_peers(released=(PEER, PEER6))

    replies = [pod.inbound("UDP", peer, 4000 + n, 81) for n, peer in enumerate(peers)]
    pod.expect(replies[2:], replies[:2])


def test_a_first_ingress_policy_knows_who_opened_a_connection(host, agent):
    """The server sends first, which conntrack alone would take for a new connection."""
    cable(host)
    pod = Pod(agent, host, "data0")
    with (
        connected(pod, pod.net, host.switch, PEER6) as (own_client, far_server),
        connected(pod, host.switch, pod.net, POD) as (far_client, own_server),
    ):
        pod.set_rules(ingress=())
        own_server.send(b"news")
        far_server.send(b"news")

        assert own_client.recv(4) == b"news"
        wait_for(lambda: pod.dropped()["ingress"], "the drop")
        assert select.select([far_client], [], [], 0)[0] == []


def test_a_first_egress_policy_lets_a_server_go_on_answering(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0")
    with connected(pod, host.switch, pod.net, POD) as (client, server):
        pod.set_rules(egress=())
        server.send(b"news")
        assert client.recv(4) == b"news"


def test_no_packet_is_misjudged_while_the_rules_change(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", **FROM_FRIENDS)
    only_friends_get_in(pod)
    kind = socket.AF_INET, socket.SOCK_DGRAM
    with (
        packets.open_socket(pod.path_of(pod.net), *kind) as server,
        packets.open_socket(pod.path_of(host.switch), *kind) as friend,
        packets.open_socket(pod.path_of(host.switch), *kind) as stranger,
    ):
        for sock, address in ((server, POD), (friend, PEER), (stranger, STRANGER)):
            sock.bind((address, 80))
        server.settimeout(30)
        for number in range(30):
            rules = pod.rules(ingress=(Rule(f"set{number}"),), peer_sets={f"set{number}": (PEER,)})
            change = agent.begin(claim_subjects.SET_RULES, SetRules(pod.sandbox.message, rules), 60)
            while not change.done():
                stranger.sendto(b"stranger", (POD, 80))
                friend.sendto(b"friend", (POD, 80))
                assert server.recv(16) == b"friend"
            change.result()


def test_what_a_pod_forwards_is_judged_like_its_own(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", **FROM_FRIENDS | TO_FRIENDS)
    inner = host.add_netns("inner")
    pod.net.sh("sysctl -qw net.ipv4.ip_forward=1")
    pod.net.ip("link add tap0 up type veth peer name eth0 netns inner")
    pod.net.ip("address add 203.0.113.1/24 dev tap0")
    inner.ip("link set eth0 up", "address add 203.0.113.2/24 dev eth0")
    inner.ip("route add default via 203.0.113.1")
    host.switch.ip(f"route add 203.0.113.0/24 via {POD}")

    def flows(peer, port):
        inward = host.switch, inner, "UDP", "203.0.113.2", port, peer
        return [inward, (inner, host.switch, "UDP", peer, port)]

    pod.expect(flows(PEER, 80), flows(STRANGER, 81))


def test_rules_are_replaced_and_removed_and_older_ones_are_ignored(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", said=CHILD, egress=())
    stale = Attach(pod.sandbox.message, (pod.claim,), pod.rules(ingress=()))

    pod.attach(**FROM_FRIENDS)
    agent.call(claim_subjects.ATTACH, stale)
    agent.call(claim_subjects.ATTACH, replace(stale, rules=None))
    only_friends_get_in(pod)

    pod.set_rules()
    pod.expect([pod.inbound("UDP", STRANGER, 81), pod.outbound("UDP", STRANGER, 81)])
    assert "inet/nicbus" not in nft.run(pod.net, "tables")


def test_the_rules_are_put_back_with_their_peers_and_the_workloads_tables_stay(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", ingress=(Rule("friends"),), peer_sets={"friends": (STRANGER,)})
    pod.change_peers(peer_set="friends", added=(PEER,), removed=(STRANGER,))

    nft.run(pod.net, "flush")

    agent.wait_failure("NetworkDeviceRepaired", "put them back")
    only_friends_get_in(pod)
    nft.run(pod.net, "add")
    agent.detach(pod.sandbox)
    assert nft.run(pod.net, "tables") == ["inet/own"]
    assert [failure.reason for failure in agent.failures] == ["NetworkDeviceRepaired"]


def test_the_rules_outlive_netagent_and_are_repaired_without_the_plugin(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", said=CHILD, **FROM_FRIENDS)

    agent.driver["netagent"].kill()
    only_friends_get_in(pod)
    agent.restart()
    only_friends_get_in(pod)
    nft.run(pod.net, "flush")

    agent.wait_failure("NetworkDeviceRepaired", "put them back")
    only_friends_get_in(pod)
    with pytest.raises(Refused) as refusal:
        pod.change_peers(peer_set="friends", added=(STRANGER,))
    assert refusal.value.code == Code.NOT_PREPARED


def test_a_link_that_is_made_anew_has_the_rules(host, agent):
    port = cable(host)
    pod = Pod(agent, host, "data0", said=CHILD, **FROM_FRIENDS | TO_FRIENDS)

    pod.net.ip("link delete net1")

    agent.wait_failure("NetworkDeviceReattached")
    only_friends_get_in(pod)
    pod.expect_frames(port, dropped={"IPv4": ipv4(POD, 17, udp(9, 9))}, passing={"ARP": arp(POD)})


def test_a_second_claim_has_rules_of_its_own(host, agent):
    cable(host)
    other = host.add_nic("data1", bridge=None).port
    host.switch.ip(f"address add 198.51.100.1/24 dev {other}")
    first = Pod(agent, host, "data0", **FROM_FRIENDS)
    said = {"interface": {"name": "net2", "addresses": ["198.51.100.2/24"]}}
    second = Pod(agent, host, "data1", said=said, sandbox=first.sandbox, attach=False)
    both = first.rules(**FROM_FRIENDS)
    both = replace(both, interfaces=(*both.interfaces, *second.rules(egress=()).interfaces))

    agent.call(
        claim_subjects.ATTACH, Attach(first.sandbox.message, (first.claim, second.claim), both)
    )

    only_friends_get_in(first)
    inward = host.switch, first.net, "UDP", "198.51.100.2", 80
    first.expect([inward], [first.outbound("UDP", "198.51.100.1", 80)])
    agent.unprepare(second.claim)
    only_friends_get_in(first)


def test_no_link_is_up_before_its_rules_wherever_netagent_dies(host, start_agent):
    cable(host)
    agent = start_agent(host, command=HURT)
    pod = Pod(agent, host, "data0", attach=False)
    request = Attach(pod.sandbox.message, (pod.claim,), pod.rules(ingress=()))
    host.write(ORDERS, "die 4")  # The journal, the pin and the move come first; then it is set up.

    agent.begin(claim_subjects.ATTACH, request)

    wait_for(lambda: not agent.driver.is_running("netagent"), "netagent to die")
    assert "UP" not in pod.net.links()["net1"]["flags"]
    assert "inet/nicbus" in nft.run(pod.net, "tables")
    agent.restart()
    wait_for(lambda: not nft.run(pod.net, "tables"), "the rollback")


def test_rules_that_the_kernel_refuses_fail_the_attach_or_leave_the_earlier_ones(host, agent):
    cable(host)
    unfit = {"ingress": (Rule("x" * 300),)}
    pod = Pod(agent, host, "data0", attach=False)

    with pytest.raises(Refused, match="can't apply its network policy") as refusal:
        pod.attach(**unfit)
    assert (refusal.value.reason, "data0" in host.links()) == ("NetworkPolicyFailed", True)

    pod.attach(**FROM_FRIENDS)
    with pytest.raises(Refused, match="can't apply its network policy"):
        pod.set_rules(**unfit)
    only_friends_get_in(pod)
    assert nft.run(pod.net, "tables") == ["inet/nicbus", "netdev/nicbus"]
