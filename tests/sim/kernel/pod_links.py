"""netagent's calls that look after the links in a pod."""

import asyncio
import contextlib
import errno
import time

from msgspec.structs import replace

from nicbus_netagent.device.kinds.protocol import MISSING, SET_DOWN
from tests.sim.kernel.access import Access, find_in_pod, planned_addresses
from tests.sim.kernel.links import NO_CARRIER


class PodLinks(Access):
    def faults(self, pod, devices):
        self.step(0.0005)
        if (netns := self.open_netns(pod)) is None:
            return []
        return [self._fault(find_in_pod(netns, device)) for device in devices]

    def _fault(self, link):
        if link is None:
            return MISSING
        if not link.is_up:
            return SET_DOWN
        return None if link.is_child or link.has_carrier(self.clock.now) else NO_CARRIER

    def not_ready(self, pod, devices):
        self.step(0.0005)
        netns, now = self.require_netns(pod), self.clock.now
        return {
            device.name: f"{link.name} has no carrier"
            for device in devices
            if (link := find_in_pod(netns, device)) and link.is_up and not link.has_carrier(now)
        }

    def addresses_in_pod(self, pod, devices):
        links = [find_in_pod(self.open_netns(pod), device) for device in devices]
        if not all(links):
            raise OSError(errno.ENODEV, "No such device")
        return [dict.fromkeys(link.addresses, False) for link in links]

    async def find_duplicates(self, pod, device, cidrs):
        return {}  # Every fixed address is on the shared link, where netagent knows its users.

    @contextlib.contextmanager
    def follow_links(self, pod, on_change):
        if self.clock.now < self.kernel.lacking_files_until:
            raise OSError(errno.EMFILE, "Too many open files")
        if (netns := self.open_netns(pod)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        follower = (self.process, lambda went: follower in netns.followers and on_change(went))
        netns.followers.append(follower)
        try:
            yield
        finally:
            netns.followers.remove(follower)

    async def hear_switches(self, pod, devices):
        pass

    def announce(self, pod, devices):
        pass

    async def keep_lease(self, pod, device, on_lease, on_lost, on_unusable):
        while True:
            await asyncio.sleep(max(device.lease.renew_at - time.time(), 0))
            device = replace(device, lease=self.network.lease(device.lease.client_id))
            await on_lease(device.lease)

    def change_lease(self, pod, before, after):
        self.step(0.001)
        if link := find_in_pod(self.open_netns(pod), after):
            link.addresses = planned_addresses(after)
