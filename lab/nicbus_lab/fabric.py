"""A GPU fabric in the lab: leaves that carry each rail apart, and the faults that it can have."""

import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.network import PORT_MTU, Host
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import DRIVER, device_class

LEAVES = ("leaf1", "leaf2")
MTU = 9000


def _lldp_frame(switch: str, port: str) -> bytes:
    """It is valid for 18 hours, so one is enough."""
    values = {1: b"\7" + switch.encode(), 2: b"\5" + port.encode(), 3: b"\xff\xff"}
    values |= {5: switch.encode(), 0: b""}
    fields = ((kind << 9 | len(value)).to_bytes(2) + value for kind, value in values.items())
    return bytes.fromhex("0180c200000e 02005e005301 88cc") + b"".join(fields)


class Fabric:
    """The first half of the hosts is on leaf1. Each has a NIC for each rail, from `fabric0` on.

    A leaf is a bridge for each rail, as a VLAN would be, with a trunk to the other leaf's. Each
    fault is a context manager, and is mended at its end.
    """

    def __init__(self, hosts: Sequence[Host], rails: int) -> None:
        self.hosts, self.switch = list(hosts), hosts[0].switch
        self.rails = [f"fabric{number}" for number in range(rails)]
        commands = []
        for rail in self.rails:
            for leaf in LEAVES:
                self.switch.add_bridge(f"{leaf}-{rail}")
            near, far = (f"{rail}-up{number}" for number in (1, 2))
            commands.append(f"link add {near} mtu {PORT_MTU} type veth peer {far} mtu {PORT_MTU}")
            commands.append(f"link set {near} up master {LEAVES[0]}-{rail}")
            commands.append(f"link set {far} up master {LEAVES[1]}-{rail}")
        for host in hosts:
            host.add_nics(self.rails, bridge=None)
            commands += (self._plug(host, rail, rail) for rail in self.rails)
        self.switch.ip(*commands)

    def leaf(self, host: Host) -> str:
        return LEAVES[2 * self.hosts.index(host) // len(self.hosts)]

    def _plug(self, host: Host, nic: str, rail: str) -> str:
        return f"link set {host.nics[nic].port} master {self.leaf(host)}-{rail}"

    def send_lldp(self) -> None:
        with self.switch.entered(), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
            for host in self.hosts:
                for port in (host.nics[rail].port for rail in self.rails):
                    sender.sendto(_lldp_frame(self.leaf(host), port), (port, 0))

    def wait_published(self, cluster: Cluster) -> None:
        """Until each node's nicbus has published each rail with its switch."""

        sent_at = 0.0

        def heard() -> bool:
            nonlocal sent_at
            if time.monotonic() > sent_at + 0.5:  # netagent ignores a link that floods.
                self.send_lldp()
                sent_at = time.monotonic()
            devices = [d for piece in cluster.slices() for d in piece["spec"]["devices"]]
            with_switch = sum(f"{DRIVER}/switch" in device["attributes"] for device in devices)
            return with_switch == len(self.hosts) * len(self.rails)

        wait_for(heard, "the switches to be published")

    def device_class(self, name: str = "rails", **more: object) -> Object:
        """All rails, each with a subnet of its own in both families."""
        ranges = [
            {"subnet": subnet, "when": f'attributes["{DRIVER}/ifName"].StringValue == "{rail}"'}
            for number, rail in enumerate(self.rails)
            for subnet in (f"10.{100 + number}.0.0/24", f"2001:db8:{number + 1}::/64")
        ]
        config = {"interface": {"name": "rail{index}", "mtu": MTU}, "ipam": {"ranges": ranges}}
        return device_class(name, config | more)

    @contextmanager
    def _changed(self, tool: str, breaking: list[str], mending: list[str]) -> Iterator[None]:
        self.switch.run(tool, "-batch", "-", stdin="\n".join(breaking) + "\n")
        try:
            yield
        finally:
            self.switch.run(tool, "-batch", "-", stdin="\n".join(mending) + "\n")

    def dead_port(self, host: Host, rail: str) -> AbstractContextManager[None]:
        """It keeps its carrier, and forwards nothing."""
        breaking = [f"link set {host.nics[rail].port} nomaster"]
        return self._changed("ip", breaking, [self._plug(host, rail, rail)])

    def narrow_trunk(self, mtu: int) -> AbstractContextManager[None]:
        def sized(size: int) -> list[str]:
            return [f"link set {rail}-up{end} mtu {size}" for rail in self.rails for end in (1, 2)]

        return self._changed("ip", sized(mtu), sized(PORT_MTU))

    def swapped(self, host: Host, rail: str, other: str) -> AbstractContextManager[None]:
        breaking = [self._plug(host, rail, other), self._plug(host, other, rail)]
        return self._changed("ip", breaking, [self._plug(host, r, r) for r in (rail, other)])

    def joined(self, rail: str, other: str) -> AbstractContextManager[None]:
        """A cable between two rails of leaf1."""
        breaking = ["link add joint1 type veth peer joint2"]
        breaking += (f"link set joint{n} up master leaf1-{r}" for n, r in ((1, rail), (2, other)))
        return self._changed("ip", breaking, ["link delete joint1"])

    def lossy(self, host: Host, rail: str, share: float) -> AbstractContextManager[None]:
        """The port drops this share of what the NIC sends."""
        # Classic BPF, as not every kernel has netem: load a random number; if it is at least the
        # bound, pass the packet; else drop it.
        program = f"4,32 0 0 4294963256,53 0 1 {round(share * 2**32)},6 0 0 0,6 0 0 2"
        on_port = f"dev {host.nics[rail].port}"
        breaking = [f"qdisc add {on_port} clsact"]
        breaking.append(f"filter add {on_port} ingress bpf da bytecode '{program}'")
        return self._changed("tc", breaking, [f"qdisc delete {on_port} clsact"])

    def limited(self, host: Host, rail: str, mbps: int) -> AbstractContextManager[None]:
        """The port sends to the NIC at this rate."""
        root = f"dev {host.nics[rail].port} root"
        breaking = [f"qdisc add {root} tbf rate {mbps}mbit burst 128k limit 1m"]
        return self._changed("tc", breaking, [f"qdisc delete {root}"])
