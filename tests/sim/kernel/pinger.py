"""netagent's calls that run a config's `verify`, in a pod and from the host."""

import asyncio

from nicbus_netagent.verify.checks import Finding
from tests.sim.kernel.access import Access, find_in_pod
from tests.sim.scenario import GATEWAY

ANSWER_S, GIVE_UP_S = 0.001, 1.2


class Pinger(Access):
    async def verify(self, pod, devices, beside):
        if (netns := self.open_netns(pod)) is None:
            raise FileNotFoundError("the pod's network namespace has gone")
        links = [find_in_pod(netns, device) for device in devices]
        return await asyncio.gather(*map(self._check, links, devices))

    async def _check(self, link, device):
        if link is None:
            return None  # The health watch reports it.
        if not link.has_carrier(self.clock.now):
            return Finding("gateway", "it has no carrier")
        if self._gateway_of(device) != GATEWAY:
            link.nic.harmed_at = self.clock.now
        if await self._ping(link, device):
            return None
        return Finding("gateway", "its gateway does not answer", self._gateway_of(device))

    async def passes_on_host(self, device, check):
        return await self._ping(self.require_on_host(device), device)

    @staticmethod
    def _gateway_of(device):
        return device.allocation.config.ipam.ranges[0].gateway

    async def _ping(self, link, device):
        now = self.clock.now
        is_answering = self._gateway_of(device) == GATEWAY and now >= self.network.silent_until
        is_answered = is_answering and link.passes_traffic(now)
        await asyncio.sleep(ANSWER_S if is_answered else GIVE_UP_S)
        return is_answered
