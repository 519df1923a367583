"""Pods with rules on a cable to the switch, and the frames that they may try to send."""

import contextlib
import itertools
import json
import socket
import struct
import sys
from ipaddress import ip_address

from nicbus.bus import claim_subjects, subjects
from nicbus.bus.claim_messages import Allocation, Attach
from nicbus.bus.messages import Empty
from nicbus.bus.policy_messages import (
    ChangePeers,
    InterfaceRules,
    PeerChange,
    PodRules,
    SetRules,
    Version,
)
from nicbus.config.sections.bond import assign_ports
from nicbus_lab.shell import Netns
from tests.support import packets
from tests.support.agent import allocation

CLASS, MAC = "tenants", "02:00:00:00:00:42"
POD, GATEWAY, PEER, STRANGER, FLOATING = (f"192.0.2.{last}" for last in (15, 1, 16, 17, 200))
POD6, GATEWAY6, PEER6, STRANGER6, FLOATING6 = (f"2001:db8::{end}" for end in (15, 1, 16, 17, 200))
RANGES = [
    {
        "subnet": "192.0.2.0/24",
        "gateway": GATEWAY,
        "rangeStart": "192.0.2.10",
        "rangeEnd": "192.0.2.99",
    },
    {
        "subnet": "2001:db8::/64",
        "gateway": GATEWAY6,
        "rangeStart": "2001:db8::10",
        "rangeEnd": "2001:db8::99",
    },
]

SHARE = '--share=attributes["dra.net/ifName"].StringValue.startsWith("shared")'

_serials = itertools.count(1)


def config(interface=(), **fields):
    """A pod's config, once its pools have given it its addresses."""
    link = {"name": "net1", "addresses": [f"{POD}/24", f"{POD6}/64"], **dict(interface)}
    return {"interface": link, "ipam": {"ranges": RANGES, "conflictDetection": False}, **fields}


def cable(host, name="data0", **options):
    """A NIC whose switch port has the gateways' and the other pods' addresses."""
    port = host.add_nic(name, bridge=None, **options).port
    give_addresses(host.switch, port)
    return port


def give_addresses(place, link):
    place.ip(
        *(f"address add {ip}/24 dev {link}" for ip in (GATEWAY, PEER, STRANGER)),
        *(f"address add {ip}/64 dev {link} nodad" for ip in (GATEWAY6, PEER6, STRANGER6)),
    )


class Pod:
    """A sandbox with one claim. Its first device gets the `ingress` and `egress` that are given."""

    def __init__(self, agent, host, *devices, said=None, sandbox=None, attach=True, **rules):
        self.agent, self.host = agent, host
        first = allocation("", config() if said is None else said).config
        ports = assign_ports([first] * len(devices))
        self.allocations = [
            Allocation(
                "nic", "node1", device, config=own, is_further_port=is_further, device_class=CLASS
            )
            for device, (own, is_further) in zip(devices, ports, strict=True)
        ]
        self.claim = agent.prepare(*self.allocations)
        self.sandbox = sandbox or agent.sandbox()
        self.net = self.sandbox.net
        if attach:
            self.attach(**rules)

    def rules(self, peer_sets=(), **directions):
        self.version = Version("test", next(_serials))
        key = self.claim.uid, "nic", "node1", self.allocations[0].device
        interfaces = (InterfaceRules(*key, **directions),) if directions else ()
        return PodRules(self.version, interfaces, dict(peer_sets))

    def attach(self, **rules):
        request = Attach(
            self.sandbox.message, (self.claim,), self.rules(**rules) if rules else None
        )
        self.agent.call(claim_subjects.ATTACH, request)

    def set_rules(self, **rules):
        request = SetRules(self.sandbox.message, self.rules(**rules))
        self.agent.call(claim_subjects.SET_RULES, request)

    def change_peers(self, *, released=(), **change):
        base, version = self.version, Version("test", next(_serials))
        changes = (PeerChange(**change),) if change else ()
        request = ChangePeers(self.sandbox.message, base, version, changes, released)
        self.agent.call(claim_subjects.CHANGE_PEERS, request)
        self.version = version

    def inbound(self, protocol, source, port, source_port=0):
        address = POD6 if ":" in source else POD
        return self.host.switch, self.net, protocol, address, port, source, source_port

    def outbound(self, protocol, address, port, source_port=0):
        return self.net, self.host.switch, protocol, address, port, "", source_port

    def expect(self, allowed=(), blocked=(), vrf=None):
        """Each flow is a client, a server, a protocol, an address and a port; then its source."""
        flows = {
            f"{flow[2:]} from {getattr(flow[0], 'name', 'switch')}": flow
            for flow in (*allowed, *blocked)
        }
        expected = dict(
            zip(flows, ["answered"] * len(allowed) + ["blocked"] * len(blocked), strict=True)
        )
        by_paths = {
            name: (self.path_of(client), self.path_of(server), *rest)
            for name, (client, server, *rest) in flows.items()
        }
        results = self.call(
            packets.try_flows, by_paths, list(flows)[: len(allowed)], {self.path_of(self.net): vrf}
        )
        assert results == expected, results.items() - expected.items()

    def frames_that_leave(self, port, frames, *, link="net1", place=None, **options):
        in_hex = {name: frame.hex() for name, frame in frames.items()}
        ends = self.path_of(self.net), link, self.path_of(place or self.host.switch), port
        return self.call(packets.frames_that_leave, *ends, in_hex, **options)

    def free_queues(self, link="net1"):
        return self.call(packets.free_queues, self.path_of(self.net), link)

    def leaves_by_xdp(self, port, frame, link="net1", **options):
        ends = self.path_of(self.net), link, self.path_of(self.host.switch), port
        return self.call(packets.leaves_by_xdp, *ends, frame.hex(), **options)

    def expect_frames(self, port, *, passing, dropped, **options):
        left = self.frames_that_leave(port, dropped | passing, **options)
        assert left == list(passing), (
            f"{set(left) ^ set(passing)} went the wrong way, with {options}"
        )

    @property
    def is_in_guest(self):
        return hasattr(self.agent.machine, "copy_out")

    @property
    def has_egress_hook(self):
        return not self.host.run("uname", "-r").startswith("5.10.")

    def path_of(self, place):
        if self.is_in_guest:
            return place.path if isinstance(place, Netns) else "/run/netns/switch"
        if isinstance(place, Netns):
            return str(self.host.path(place.path))
        return f"/proc/{place.pid}/ns/net"

    def call(self, function, *arguments, **options):
        if not self.is_in_guest:
            return function(*arguments, **options)
        call = json.dumps([function.__name__, arguments, options])
        return json.loads(self.host.run(sys.executable, "-SP", packets.__file__, stdin=call))

    def dropped(self):
        """The metric's counts, by cause."""
        text = self.agent.ask_as_tap(subjects.metrics("netagent"), Empty()).text
        start = f'nicbus_firewall_dropped_packets_total{{namespace="default",pod="{self.net.name}",'
        rows = (line.split('"') for line in text.splitlines() if line.startswith(start))
        return {row[-2]: int(row[-1].split()[-1]) for row in rows}


@contextlib.contextmanager
def connected(pod, client_place, server_place, address):
    """The two ends of a TCP connection. Not for the guest."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with (
        packets.open_socket(pod.path_of(server_place), family) as listener,
        packets.open_socket(pod.path_of(client_place), family) as client,
    ):
        for sock in (listener, client):
            sock.settimeout(30)
        listener.bind((address, 0))
        listener.listen()
        client.connect(listener.getsockname())
        with listener.accept()[0] as server:
            yield client, server


# Frames, from their source MAC on.


def _mac(mac):
    return bytes.fromhex(mac.replace(":", ""))


def _ip(address):
    return ip_address(address).packed


def arp(sender, mac=MAC, *, sender_mac=None, operation=2):
    body = struct.pack("!HHHBBH", 0x0806, 1, 0x0800, 6, 4, operation) + _mac(sender_mac or mac)
    return _mac(mac) + body + _ip(sender) + bytes(6) + _ip(STRANGER)


def tagged(frame, *tags):
    return frame[:6] + b"".join(struct.pack("!HH", *tag) for tag in tags) + frame[6:]


def ipv4(source, protocol, body, *, mac=MAC, to=STRANGER, options=b"", fragment=0):
    size = 20 + len(options)
    header = struct.pack("!BxHxxHBBxx", 0x40 | size // 4, size + len(body), fragment, 64, protocol)
    return _mac(mac) + b"\x08\x00" + header + _ip(source) + _ip(to) + options + body


def ipv6(source, protocol, body, *, mac=MAC, hops=255):
    header = struct.pack("!HIHBB", 0x86DD, 6 << 28, len(body), protocol, hops)
    return _mac(mac) + header + _ip(source) + _ip("ff02::1") + body


def udp(source_port, port, payload=b"\0" * 8):
    return struct.pack("!HHHxx", source_port, port, 8 + len(payload)) + payload


def icmpv6(kind, target="::"):
    return bytes([kind]) + bytes(7) + _ip(target)


def extension(next_header):
    return bytes([next_header, 0, 1, 4]) + bytes(4)


def fragment(next_header, offset=0):
    return struct.pack("!BxHI", next_header, offset | 1, 7)
