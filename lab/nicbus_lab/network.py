"""The switch, and the hosts that are plugged into it. The network has no way out."""

import itertools
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nicbus_lab.errors import LabError
from nicbus_lab.machine import Machine
from nicbus_lab.process import Child
from nicbus_lab.shell import Arg

# The lab's own addresses are from the benchmarking range, which leaves all three
# documentation ranges to its users.
UPLINK_NETWORK = "198.18.1"
GATEWAY = f"{UPLINK_NETWORK}.1"
UPLINK = "uplink"
UPLINK_BRIDGE = "uplinks"
DATA_BRIDGE = "br0"
PORT_MTU = 9216


class Switch(Machine):
    """NICs meet on the bridge br0, and uplinks on another."""

    def __init__(self, lab_folder: Path) -> None:
        super().__init__(lab_folder, "switch")
        self.port_numbers = itertools.count(1)
        self._bridge_numbers = itertools.count(1)

    def power_on(self) -> None:
        super().power_on()
        self.ip("link set lo up", *self._bridge(UPLINK_BRIDGE), *self._bridge(DATA_BRIDGE))

    def _bridge(self, name: str) -> list[str]:
        # With no address of its own a bridge takes a port's, and changes it as ports come and go.
        mac = f"02:00:00:ff:00:{next(self._bridge_numbers) % 256:02x}"
        return [f"link add {name} address {mac} up type bridge mcast_snooping 0"]

    def add_bridge(self, name: str) -> None:
        """Another segment, for `add_nic(bridge=name)`."""
        self.ip(*self._bridge(name))

    def add_address(self, address: str, bridge: str = DATA_BRIDGE) -> None:
        self.ip(f"address replace {address} dev {bridge}{' nodad' if ':' in address else ''}")

    def dnsmasq(self, *options: Arg, bridge: str = DATA_BRIDGE) -> Child:
        """Serve DHCP on a bridge that has an address. Leases go to /run/<bridge>.leases."""
        server = self.spawn(
            "dnsmasq",
            "--no-daemon",
            "--conf-file=/dev/null",
            "--port=0",
            "--no-ping",
            "--log-dhcp",
            "--bind-interfaces",
            f"--interface={bridge}",
            f"--dhcp-leasefile=/run/{bridge}.leases",
            *options,
        )
        server.wait_output("sockets bound")
        return server

    def leases(self, bridge: str = DATA_BRIDGE) -> dict[str, str]:
        """dnsmasq's leases: the holder's MAC by address."""
        rows = map(str.split, self.path(f"/run/{bridge}.leases").read_text().splitlines())
        return {row[2]: row[1] for row in rows if len(row) > 3}


@dataclass(frozen=True)
class Nic:
    """One end of a veth pair. The other end, `port`, is on the switch."""

    switch: Switch
    name: str
    port: str
    mac: str
    mtu: int
    addresses: Sequence[str]
    up: bool
    bridge: str | None

    def set_carrier(self, on: bool) -> None:
        """Plug or pull the cable, wherever the NIC is."""
        self.switch.ip(f"link set {self.port} {'up' if on else 'down'}")


class Host(Machine):
    """A node with no Kubernetes: an uplink with the default route, and the NICs that you add."""

    def __init__(
        self, switch: Switch, name: str, number: int, *, own_cgroups: bool = False
    ) -> None:
        super().__init__(switch.folder.parent, name, own_cgroups=own_cgroups)
        self.switch = switch
        self.address = f"{UPLINK_NETWORK}.{number}"
        self.nics: dict[str, Nic] = {}
        self._uplink = self._nic(UPLINK, "", 1500, [f"{self.address}/24"], True, UPLINK_BRIDGE)
        self._boots = 0

    def _nic(
        self, name: str, mac: str, mtu: int, addresses: Sequence[str], up: bool, bridge: str | None
    ) -> Nic:
        number = next(self.switch.port_numbers)
        mac = mac or f"02:00:00:01:{number >> 8:02x}:{number & 255:02x}"
        return Nic(self.switch, name, f"swp{number}", mac, mtu, addresses, up, bridge)

    def power_on(self) -> None:
        super().power_on()
        self._plug([self._uplink, *self.nics.values()], first_index=self._boots * 10_000)
        self._boots += 1
        route = [] if self.address == GATEWAY else [f"route add default via {GATEWAY}"]
        self.ip("link set lo up", *route)

    def reboot(self) -> None:
        """Processes and /run are lost. NICs come back as first added, under other indexes."""
        self.power_off()
        self.power_on()

    def _plug(self, nics: Sequence[Nic], first_index: int = 0) -> None:
        here, there = [], []
        for offset, nic in enumerate(nics):
            index = f"index {first_index + offset}" if first_index else ""
            there.append(f"link set {nic.port} addrgenmode none")
            there.append(f"link set {nic.port} up {f'master {nic.bridge}' if nic.bridge else ''}")
            here.append(
                f"link add name {nic.name} {index} address {nic.mac} mtu {nic.mtu} type veth"
                f" peer name {nic.port} mtu {max(PORT_MTU, nic.mtu)} netns {self.switch.pid}"
            )
            here += [f"link set dev {nic.name} up"] if nic.up else []
            here += [
                f"address add {address} dev {nic.name}{' nodad' if ':' in address else ''}"
                for address in nic.addresses
            ]
        if first_index:
            self._unplug(nics)  # the kernel takes its time over the last boot's links
        self._ip_from_outside(here)
        self.switch.ip(*there)

    def _ip_from_outside(self, commands: list[str]) -> None:
        """Run `ip` in the host's network but among our processes, where it can name the switch."""
        with self.entered():
            done = subprocess.run(
                ["ip", "-batch", "-"],
                input="".join(f"{command}\n" for command in commands),
                env=self.env,
                capture_output=True,
                text=True,
            )
        if done.returncode:
            raise LabError(f"{self.name} can't have that NIC: {' '.join(done.stderr.split())}")

    def _unplug(self, nics: Sequence[Nic]) -> None:
        # A port is already gone if its NIC was deleted, or destroyed with a namespace.
        commands = "".join(f"link delete {nic.port}\n" for nic in nics)
        self.switch.attempt("ip", "-force", "-batch", "-", stdin=commands)

    def add_nic(
        self,
        name: str,
        *addresses: str,
        mtu: int = 1500,
        mac: str = "",
        up: bool = True,
        bridge: str | None = DATA_BRIDGE,
    ) -> Nic:
        nic = self._nic(name, mac, mtu, addresses, up, bridge)
        self._plug([nic])
        self.nics[name] = nic
        return nic

    def add_nics(self, names: Sequence[str], bridge: str | None = DATA_BRIDGE) -> list[Nic]:
        """Many plain NICs at once."""
        nics = [self._nic(name, "", 1500, (), True, bridge) for name in names]
        self._plug(nics)
        self.nics |= {nic.name: nic for nic in nics}
        return nics

    def remove_nic(self, *names: str) -> None:
        """Pull NICs out, wherever they are and whatever they are called there."""
        self._unplug([self.nics.pop(name) for name in names])
