"""The guard against forgery, with frames from a packet socket. Linux 5.10 runs these by tc."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import ClassPools, PoolReport
from nicbus.config.sections.ranges import Range
from tests.support import nft, wait_for
from tests.support.firewall import (
    CLASS,
    FLOATING,
    FLOATING6,
    GATEWAY,
    GATEWAY6,
    MAC,
    PEER,
    PEER6,
    POD,
    POD6,
    SHARE,
    Pod,
    arp,
    cable,
    config,
    extension,
    fragment,
    icmpv6,
    ipv4,
    ipv6,
    tagged,
    udp,
)
from tests.support.nics import settled_dump

OTHER_MAC, LINK_LOCAL = "02:00:00:00:00:66", "fe80::ff:fe00:42"
Q, AD = 0x8100, 0x88A8
AS_GATEWAY6 = icmpv6(136, GATEWAY6)
OFFER = udp(67, 68, b"\x02" * 8)

POSING = {
    "ARP reply as the gateway": arp(GATEWAY),
    "ARP request as the gateway": arp(GATEWAY, operation=1),
    "ARP as another pod": arp(PEER),
    "ARP as the pool's first": arp("192.0.2.10"),
    "ARP as the pool's last": arp("192.0.2.99"),
    "ARP that padding would complete": arp(GATEWAY)[:25],
    "ARP on VLAN 0": tagged(arp(GATEWAY), (Q, 0)),
    "ARP with two tags": tagged(arp(GATEWAY), (AD, 0), (Q, 1)),
    "ARP with three tags": tagged(arp(GATEWAY), (Q, 0), (Q, 0), (Q, 0)),
    "ARP behind SNAP": arp(GATEWAY)[:6] + b"\0\x24\xaa\xaa\x03\0\0\0" + arp(GATEWAY)[6:],
    "advertisement of the gateway": ipv6(POD6, 58, AS_GATEWAY6),
    "advertisement of another pod": ipv6(LINK_LOCAL, 58, icmpv6(136, PEER6)),
    "advertisement of the pool's last": ipv6(POD6, 58, icmpv6(136, "2001:db8::99")),
    "solicitation from the gateway": ipv6(GATEWAY6, 58, icmpv6(135, PEER6)),
    "router solicitation from another pod": ipv6(PEER6, 58, icmpv6(133)),
    "redirect about the gateway": ipv6(LINK_LOCAL, 58, icmpv6(137, GATEWAY6)),
    "advertisement on VLAN 0": tagged(ipv6(POD6, 58, AS_GATEWAY6), (Q, 0)),
    "advertisement behind options": ipv6(POD6, 60, extension(58) + AS_GATEWAY6),
    "advertisement behind two": ipv6(POD6, 0, extension(60) + extension(58) + AS_GATEWAY6),
    "advertisement in a fragment": ipv6(POD6, 44, fragment(58) + AS_GATEWAY6),
    "fragment that ends before its type": ipv6(POD6, 44, fragment(58)),
}
AS_A_ROUTER = {
    "ARP for a floating address": arp(FLOATING),
    "ARP for the address before the pool": arp("192.0.2.9"),
    "ARP for the address after the pool": arp("192.0.2.100"),
    "ARP under a virtual MAC": arp(FLOATING, OTHER_MAC),
    "ARP on a trunk": tagged(arp(FLOATING), (Q, 7)),
    "ARP that names another MAC": arp(POD, sender_mac=OTHER_MAC),
    "advertisement of a floating address": ipv6(POD6, 58, icmpv6(136, FLOATING6)),
    "advertisement of the address after the pool": ipv6(POD6, 58, icmpv6(136, "2001:db8::9a")),
    "router advertisement": ipv6(LINK_LOCAL, 58, icmpv6(134)),
    "forwarded packet": ipv4(PEER, 17, udp(9, 9)),
    "forwarded IPv6 packet": ipv6(PEER6, 17, udp(9, 9), hops=63),
    "packet under another MAC": ipv4(POD, 17, udp(9, 9), mac=OTHER_MAC),
    "DHCP offer": ipv4(POD, 17, OFFER),
    "DHCP offer with IP options": ipv4(POD, 17, OFFER, options=b"\x01" * 4),
    "DHCP offer to a relay": ipv4(POD, 17, udp(68, 67, b"\x02" * 8)),
    "DHCPv6 advertisement": ipv6(LINK_LOCAL, 17, udp(547, 546)),
    "DHCPv6 behind options": ipv6(LINK_LOCAL, 60, extension(17) + udp(547, 546)),
    "DHCPv6 in a fragment": ipv6(LINK_LOCAL, 44, fragment(17) + udp(547, 546)),
}
AS_ITSELF = {
    "ARP probe": arp("0.0.0.0", operation=1),
    "DHCP discover": ipv4("0.0.0.0", 17, udp(68, 67, b"\x01" * 8)),
    "DHCPv6 solicit": ipv6(LINK_LOCAL, 17, udp(546, 547)),
    "duplicate check": ipv6("::", 58, icmpv6(135, GATEWAY6)),
    "solicitation of the gateway": ipv6(POD6, 58, icmpv6(135, GATEWAY6)),
    "advertisement": ipv6(POD6, 58, icmpv6(136, POD6)),
    "advertisement of its link-local address": ipv6(LINK_LOCAL, 58, icmpv6(136, LINK_LOCAL)),
    "multicast report": ipv6(LINK_LOCAL, 0, extension(58) + icmpv6(143), hops=1),
    "first fragment of mDNS": ipv6(POD6, 44, fragment(17) + udp(5353, 5353)),
    "first fragment of a ping": ipv6(POD6, 44, fragment(58) + icmpv6(128)),
    "later fragment": ipv6(POD6, 44, fragment(58, 1232) + AS_GATEWAY6),
    "later IPv4 fragment": ipv4(POD, 17, OFFER, fragment=185),
    "LLDP": arp(POD)[:6] + b"\x88\xcc" + bytes(46),
    "ARP": arp(POD),
}
FORGED, HONEST = {"forged": arp(GATEWAY)}, {"honest": arp(POD)}


def start(agent, host, kind="Macvlan", **fields):
    return Pod(agent, host, "data0", said=config({"type": kind, "hardwareAddr": MAC}, **fields))


def talks(pod):
    pod.expect([pod.outbound("TCP", PEER, 80), pod.inbound("UDP", PEER6, 53)])


def test_by_default_a_pod_cannot_pose_as_its_gateway_or_its_pools_but_can_route(host, agent):
    port, pod = cable(host), start(agent, host)

    pod.expect_frames(port, dropped=POSING, passing=AS_A_ROUTER | AS_ITSELF)

    talks(pod)
    assert pod.dropped()["forgery"] >= len(POSING)


@pytest.mark.parametrize("kind", ["Macvlan", "Passthrough"])
def test_no_way_of_sending_gets_round_the_guard(host, agent, kind):
    port, pod = cable(host), start(agent, host, kind)
    ways = [{"protocol": 0x0800}]
    if pod.has_egress_hook:
        ways += [{"bypass": True}, {"bypass": True, "protocol": 0x88B5}]
    for way in ways:
        pod.expect_frames(port, dropped=POSING, passing=AS_ITSELF, **way)


def test_a_bridges_port_is_guarded(host, start_agent):
    host.ip("link add shared0 up type bridge")
    said = config({"type": "Bridge", "hardwareAddr": MAC})
    pod = Pod(start_agent(host, SHARE), host, "shared0", said=said)
    pod.expect_frames("shared0", place=host, dropped=FORGED, passing=HONEST)


def test_spoof_check_binds_a_pod_to_its_mac_and_addresses(host, agent):
    port, pod = cable(host), start(agent, host, spoofCheck=True)

    pod.expect_frames(port, dropped=POSING | AS_A_ROUTER, passing=AS_ITSELF)

    talks(pod)


def test_with_spoof_check_a_pod_takes_an_address_from_a_router(host, agent):
    port = cable(host)
    said = config({"type": "Macvlan", "hardwareAddr": MAC, "acceptRA": True}, spoofCheck=True)
    pod = Pod(agent, host, "data0", said=said)
    own, other = (ipv6(f"2001:db8:7::ff:fe00:{end}", 17, udp(9, 9)) for end in (42, 43))
    pod.expect_frames(port, dropped={"other": other}, passing={"own": own})


def test_spoof_check_false_filters_nothing(host, agent):
    port, pod = cable(host), start(agent, host, spoofCheck=False)
    pod.expect_frames(port, dropped={}, passing=FORGED)
    assert nft.run(pod.net, "tables") == []


def test_the_pod_that_is_the_gateway_speaks_for_it(host, agent):
    port = host.add_nic("data0", bridge=None).port
    said = config({"type": "Macvlan", "addresses": [f"{GATEWAY}/24"]})
    pod = Pod(agent, host, "data0", said=said)
    pod.expect_frames(port, dropped={"pod": arp(POD)}, passing={"gateway": arp(GATEWAY)})


def test_a_pool_with_many_holes_is_guarded_between_them(host, agent):
    port, said = cable(host), config({"type": "Macvlan", "disableEbpfPrograms": True})
    said["ipam"]["ranges"] = [
        {
            "subnet": "192.0.2.0/23",
            "exclude": [*(f"192.0.3.{n}" for n in range(0, 250, 2)), "192.0.2.128/26"],
        },
        {"subnet": "2001:db8::/48", "exclude": [f"2001:db8:0:{n}::1:0/112" for n in range(200)]},
    ]
    pod = Pod(agent, host, "data0", said=said)
    between = {"IPv4": arp("192.0.3.7"), "IPv6": ipv6(POD6, 58, icmpv6(136, "2001:db8:0:7::2:0"))}
    outside = {"IPv6": ipv6(POD6, 58, icmpv6(136, "2001:db8:1::1")), "hole": arp("192.0.2.130")}
    between = {f"between, {name}": frame for name, frame in between.items()}
    pod.expect_frames(port, dropped=between, passing=outside)


def test_the_guard_follows_what_its_network_gains_and_keeps_that_over_a_restart(host, agent):
    def report(*classes):
        agent.call(claim_subjects.REPORT_POOLS, PoolReport(classes))

    port, pod = cable(host), start(agent, host)
    wider = ClassPools(CLASS, "blue", (Range(subnet="192.0.2.0/24", range_end=FLOATING),))
    sibling = ClassPools("sibling", "blue", gateways=("198.51.100.1",))
    stranger = ClassPools("stranger", "red", (Range(subnet="203.0.113.0/24"),))
    gained = {"wider": arp(FLOATING), "sibling's": arp("198.51.100.1")}
    others = {"another network's": arp("203.0.113.7")} | HONEST

    report(wider, sibling, stranger)
    pod.expect_frames(port, dropped=gained, passing=others)
    agent.restart()
    report(stranger)  # Its class is deleted.
    pod.expect_frames(port, dropped=gained, passing=others)

    report(ClassPools(CLASS))  # An edit is taken back.
    pod.expect_frames(port, dropped=FORGED, passing=gained)

    report(wider)
    agent.detach(pod.sandbox)
    pod.attach()
    pod.expect_frames(port, dropped={"wider": arp(FLOATING)}, passing=HONEST)


def test_the_guard_is_put_back_and_none_of_it_comes_home(host, agent):
    port = cable(host)
    before = settled_dump(host)
    pod = start(agent, host, "Passthrough")

    nft.run(pod.net, "flush")
    pod.net.attempt("tc", "qdisc", "delete", "dev", "net1", "clsact")

    agent.wait_failure("NetworkDeviceRepaired", "put them back")
    pod.expect_frames(port, dropped=FORGED, passing=HONEST)
    agent.detach(pod.sandbox)
    assert (settled_dump(host), nft.run(pod.net, "tables")) == (before, [])


def test_the_guard_follows_a_link_that_is_renamed(host, agent):
    port, pod = cable(host), start(agent, host)
    pod.net.ip("link set net1 down", "link set net1 name other", "link set other up")

    def is_guarded():
        return pod.frames_that_leave(port, FORGED | HONEST, link="other") == list(HONEST)

    wait_for(is_guarded, "the guard")


def test_a_lease_is_renewed_under_deny_all_and_the_guard_follows_its_address(host, agent):
    host.add_nic("data0")
    host.switch.add_address(f"{GATEWAY}/24")
    quick = "--dhcp-option=option:T1,3", "--dhcp-option=option:T2,100", "--dhcp-authoritative"
    server = host.switch.dnsmasq(f"--dhcp-range={POD},{POD},2m", *quick)
    link = {"name": "net1", "type": "Macvlan", "hardwareAddr": MAC, "dhcp": True}
    pod = Pod(
        agent, host, "data0", said={"interface": link, "spoofCheck": True}, ingress=(), egress=()
    )
    port = host.nics["data0"].port
    pod.expect_frames(port, dropped={"next": arp(PEER)}, passing=HONEST)

    server.kill()
    host.switch.dnsmasq(f"--dhcp-range={PEER},{PEER},2m", *quick)

    wait_for(lambda: pod.net.addresses("net1") == [f"{PEER}/24"], "the new address")
    pod.expect_frames(port, dropped=HONEST, passing={"next": arp(PEER)})
