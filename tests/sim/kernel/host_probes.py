"""netagent's calls that ask a device's network from the host."""

import asyncio

from nicbus.bus.messages import Code, Refused
from nicbus_netagent.wire.probe import FIRST_ANSWERS_S, PROBE_S
from tests.sim.kernel.access import Access
from tests.sim.kernel.network import wire_of

CARRIER_WAIT_S, DHCP_WAIT_S = 10, 20


class HostProbes(Access):
    async def wake(self, device):
        link = self.require_on_host(device)
        if device.mode == "child":
            self.kernel.made[device.mark] = link.nic
            self.step()
            return
        link.lacks_ipv6 = True
        self.step()
        self.kernel.set_up(link)
        await asyncio.sleep(min(link.carrier_at - self.clock.now, CARRIER_WAIT_S))

    async def acquire_lease(self, device, client_id):
        network, now = self.network, self.clock.now
        link = self.require_on_host(device)
        answer_at = max(network.dhcp_silent_until, link.carrier_at, link.nic.unplugged_until, now)
        wait_s = answer_at - now
        await asyncio.sleep(min(wait_s + 0.01 + network.chance.random() ** 6 * 3, DHCP_WAIT_S))
        self.require_on_host(device)
        if wait_s > DHCP_WAIT_S:
            raise Refused(Code.UNAVAILABLE, "no DHCP lease within 20 s: no server answered")
        return network.lease(client_id, is_wrong=self.clock.now < network.dhcp_wrong_until)

    async def release_lease(self, device):
        self.require_on_host(device)
        await asyncio.sleep(0.002)

    async def decline_lease(self, device, lease):
        await self.release_lease(device)

    def begin_early(self, claim_uid, allocation, device, addresses):
        """An early probe only makes `find_owners` quicker."""

    async def find_owners(self, device, addresses, own_macs, on_silence):
        link = self.require_on_host(device)
        self.world.addresses.probe_began(device, addresses)
        await asyncio.sleep(FIRST_ANSWERS_S)
        if not (owners := self._owners(link, device, addresses, self.network.other_hosts)):
            on_silence()
        await asyncio.sleep(PROBE_S - FIRST_ANSWERS_S)
        hosts = self.network.other_hosts | self.network.slow_hosts
        if owners := owners | self._owners(link, device, addresses, hosts):
            await asyncio.sleep(PROBE_S)  # Is it a proxy?
        else:
            self.world.addresses.probe_passed(device, addresses)
        return owners

    def _owners(self, link, device, addresses, hosts):
        owners = dict(hosts)
        for other in self.network.heard_by(link, wire_of(device)):
            owners |= {cidr.partition("/")[0]: other.nic.mac for cidr in other.addresses}
        return {ip: owners[ip] for ip in addresses if ip in owners}

    async def find_mac_owner(self, device):
        link = self.require_on_host(device)
        await asyncio.sleep(PROBE_S)
        heard = self.network.heard_by(link, wire_of(device))
        cidrs = (cidr for other in heard if other.mac == device.mac for cidr in other.addresses)
        return next(cidrs, "").partition("/")[0]
