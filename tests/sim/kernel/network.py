"""The network beyond the nodes: a DHCP server, a gateway and other hosts."""

import time

from nicbus_netagent.wire.dhcp_codec import Lease
from tests.sim.scenario import SEPARATE_VLAN


def wire_of(device):
    """Every link leads to one network, but for those on a VLAN that is kept apart."""
    return SEPARATE_VLAN * (device.allocation.config.interface.vlan_id == SEPARATE_VLAN)


class Network:
    def __init__(self, world):
        self._world, self.chance = world, world.clock.random("network")
        self.dhcp_silent_until = self.dhcp_wrong_until = 0.0
        self.silent_until = 0.0  # The gateway answers no ping.
        self.other_hosts = {}  # MACs, by address.
        self.slow_hosts = {}  # The same, of hosts that miss a probe's first frame.
        self._leased = {}  # Addresses, by client id.

    def pod_links(self):
        return [link for node in self._world.nodes for link in node.kernel.pod_links()]

    def heard_by(self, prober, wire):
        """The links in pods that answer a probe from a link on a node."""
        now = self._world.clock.now

        def is_heard(link):
            if link.netns.sandbox.pod.node.kernel.host is prober.netns:
                return link.nic is not prober.nic and link.is_up
            return link.passes_traffic(now) and prober.has_carrier(now)

        return [link for link in self.pod_links() if link.wire == wire and is_heard(link)]

    def lease(self, client_id, *, is_wrong=False):
        """A wrong one has a route that the kernel refuses."""
        leased, now = self._leased, time.time()
        return Lease(
            address=leased.setdefault(client_id, f"203.0.113.{len(leased) % 250 + 2}/24"),
            server="203.0.113.1",
            server_mac="02:00:00:00:01:01",
            routes=(("10.9.0.0/16", "10.8.0.1"),) * is_wrong,
            acquired_at=now,
            renew_at=now + 20_000,
            rebind_at=now + 35_000,
            expires_at=now + 43_200,
            client_id=client_id,
        )
