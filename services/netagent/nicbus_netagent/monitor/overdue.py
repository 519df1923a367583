"""`evictAfter`: names the pods whose device has been dead for longer than their class allows.

The publisher then decides whether to evict them, as only it can see the other nodes.
"""

import asyncio
import math
import time
from collections.abc import Callable
from typing import NoReturn

from nicbus.base.tasks import wait_until_set
from nicbus.bus.messages import DEAD, UNREACHABLE, Unhealthy
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.discovery import Discovery
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.monitor.watch import ClaimWatch, Observer

# Of --verify-interval. Other nodes need this long to find that a gateway is dead for them too.
_UNTIL_ALL_HAVE_VERIFIED = 1.5


class Overdue(Observer):
    """`failing_since` says of a claim's uid and a position since when its `verify` has failed."""

    def __init__(
        self, agent: Agent, discovery: Discovery, failing_since: Callable[[str, int], float]
    ) -> None:
        self._agent, self._discovery, self._failing_since = agent, discovery, failing_since
        self._dead: dict[str, tuple[float, str]] = {}  # By device: since when, and why.
        self._attached_at: dict[str, float] = {}  # By claim uid.
        self._changed = asyncio.Event()

    def health_changed(self, name: str, fault: Unhealthy | None) -> None:
        if fault and fault.reason in DEAD:
            self._dead[name] = self._dead.get(name, (time.monotonic(), ""))[0], fault.reason
            self._changed.set()
        elif self._dead.pop(name, None):
            self._discovery.set_overdue(name, ())
            self._changed.set()  # A bond's other ports are no longer overdue either.

    def start(self, watch: ClaimWatch) -> None:
        self._attached_at[watch.uid] = time.monotonic()
        self.look_again()

    def stop(self, uid: str) -> None:
        self._attached_at.pop(uid, None)
        self.look_again()

    def look_again(self) -> None:
        if self._dead:
            self._changed.set()

    async def run(self) -> NoReturn:
        while True:
            self._changed.clear()
            now, next_at = time.monotonic(), math.inf
            for name in list(self._dead):
                everyone = self._agent.store.users_of(name)
                users = [user for user in everyone if user[0].claim.uid in self._attached_at]
                # The taint ends every pod on a shared link, so each must have asked for that.
                due_at = max((self._due_at(*user) for user in users), default=math.inf)
                pods = {record.sandbox.pod: None for record, _ in users if record.sandbox}
                self._discovery.set_overdue(name, tuple(pods) if now >= due_at else ())
                next_at = min(next_at, due_at) if due_at > now else next_at
            if next_at < math.inf:
                await wait_until_set(self._changed, next_at - now)
            else:
                await self._changed.wait()

    def _due_at(self, record: ClaimRecord, device: DeviceRecord) -> float:
        bond, ports = device.allocation.config.interface.bond, [device]
        if bond:  # Its first port has the config, and any one port keeps it alive.
            bonds = ((other, other.allocation.config.interface.bond) for other in record.devices)
            ports = [other for other, its in bonds if its and its.name == bond.name]
        if not (limit_s := float(ports[0].allocation.config.evict_after or 0)):
            return math.inf
        own_since = self._attached_at[record.claim.uid]
        if self._dead[device.name][1] == UNREACHABLE:  # For a bond, that is said of the whole.
            limit_s = max(limit_s, _UNTIL_ALL_HAVE_VERIFIED * self._agent.settings.verify_interval)
            ports = [device]
            # The taint may be for another class's gateway, while this pod's network works.
            own_since = self._failing_since(record.claim.uid, record.devices.index(device))
        since = (self._dead.get(port.name, (math.inf, ""))[0] for port in ports)
        return max(*since, own_since) + limit_s
