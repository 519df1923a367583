"""The network beyond the node: a DHCP server, a gateway and other hosts."""

import time

from nicbus_netagent.wire.dhcp_codec import Lease


class Network:
    def __init__(self, world):
        self.chance = world.clock.random("network")
        self.dhcp_silent_until = self.dhcp_wrong_until = 0.0
        self.silent_until = 0.0  # The gateway answers no ping.
        self.other_hosts = {}  # MACs, by address.
        self._leased = {}  # Addresses, by client id.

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
