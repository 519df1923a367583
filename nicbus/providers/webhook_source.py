"""Keeps the webhook's answer for each device. One device's failure delays no other."""

import asyncio
import dataclasses
import itertools
from collections.abc import Awaitable, Set
from typing import NoReturn, TypeVar

from nicbus.base.attributes import Attribute
from nicbus.base.tasks import wait_until_set
from nicbus.config.faults import Fault
from nicbus.config.model import Config
from nicbus.providers.answers import BadAnswer, BadStatus, Identity, ProviderError, Unreachable
from nicbus.providers.notifications import Notifier, Retry
from nicbus.providers.source import Source
from nicbus.providers.webhook import Webhook

T = TypeVar("T")

WORKERS = 8
# How long a claim waits for a fresh config when there is an older one to fall back on.
FRESH_CONFIG_S = 1.0
# Servers say with these that they have nothing for a device, and DraNet then offers it bare.
NOTHING_TO_SAY = (204, 400, 404, 405, 501)


@dataclasses.dataclass(slots=True)
class _Entry:
    attributes: dict[str, Attribute] | None = None
    config: Config | None = None
    retry: Retry = dataclasses.field(default_factory=Retry)
    timer: asyncio.TimerHandle | None = None


class WebhookSource(Source):
    name = "webhook"

    def __init__(self, webhook: Webhook, notifier: Notifier, refresh_s: float) -> None:
        self._webhook, self._notifier, self._refresh_s = webhook, notifier, refresh_s
        self._entries: dict[Identity, _Entry] = {}
        # New devices go before those that are asked about again.
        self._due: asyncio.PriorityQueue[tuple[bool, int, Identity, _Entry]]
        self._due = asyncio.PriorityQueue()
        self._turns = itertools.count()
        self._up, self._in_doubt = asyncio.Event(), asyncio.Event()

    @property
    def _declines(self) -> bool:
        return self._webhook.roles is not None and not self._webhook.roles.cloud

    def set_devices(self, devices: Set[Identity]) -> None:
        earlier: dict[object, _Entry] = {}
        for device in self._entries.keys() - devices:
            entry = earlier[device.hardware] = self._entries.pop(device)
            if entry.timer:
                entry.timer.cancel()
            self._notifier.mended(("answer", device))
            self._notifier.mended(("attributes", device))
        for device in devices - self._entries.keys():
            last = earlier.get(device.hardware, _Entry())
            entry = self._entries[device] = _Entry(last.attributes, last.config)
            self._due.put_nowait((False, next(self._turns), device, entry))

    def attributes_for(self, device: Identity) -> dict[str, Attribute] | None:
        if self._declines:
            return {}
        entry = self._entries.get(device)
        return entry.attributes if entry and entry.config is not None else None

    async def config_for(self, device: Identity) -> Config:
        while self._webhook.roles is None:
            await self._notifier.next_change()
        if self._declines:
            return Config()
        entry, retry = self._entries.get(device) or self._add(device), Retry()
        while True:
            try:
                limit_s = None if entry.config is None else FRESH_CONFIG_S
                asked = self._webhook.config(device, limit_s)
                entry.config = await _unless_nothing(asked, entry.config or Config())
                return entry.config
            except ProviderError as error:
                if entry.config is not None:
                    return entry.config
                if retry.failed(error):
                    raise
                await asyncio.sleep(retry.delay_s)

    def _add(self, device: Identity) -> _Entry:
        self.set_devices({known for known in self._entries if known.name != device.name} | {device})
        return self._entries[device]

    async def run(self) -> NoReturn:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(WORKERS):
                    group.create_task(self._work())
                while True:
                    await self._check_health()
                    await wait_until_set(self._in_doubt, self._refresh_s)
        finally:
            self.set_devices(set())

    async def _check_health(self) -> None:
        """While the server is away this is the only call made, however many devices wait."""
        retry, before = Retry(), self._webhook.roles
        while True:
            try:
                roles = await self._webhook.health()
                break
            except ProviderError as error:
                if retry.failed(error):
                    effect = "devices that it has not described are not offered"
                    self._notifier.fault(
                        "webhook", type(error), f"{self._webhook}: {error}; {effect}"
                    )
                await asyncio.sleep(retry.delay_s)
        self._in_doubt.clear()
        self._notifier.mended("webhook")
        if roles.cloud:
            self._up.set()
        else:
            self._up.clear()
        if roles != before:
            self._notifier.changed()

    async def _work(self) -> NoReturn:
        while True:
            _, _, device, entry = await self._due.get()
            await self._up.wait()
            if self._entries.get(device) is entry:
                delay_s = await self._ask(device, entry)
                if self._entries.get(device) is entry:
                    again = (True, next(self._turns), device, entry)
                    loop = asyncio.get_running_loop()
                    entry.timer = loop.call_later(delay_s, self._due.put_nowait, again)

    async def _ask(self, device: Identity, entry: _Entry) -> float:
        """Refresh the entry, and say when to do so again."""
        before = self.attributes_for(device)
        faults: list[Fault] = []
        failure: ProviderError | None = None
        try:
            asked = self._webhook.attributes(device, faults)
            entry.attributes = await _unless_nothing(asked, entry.attributes or {})
            entry.config = await _unless_nothing(
                self._webhook.config(device), entry.config or Config()
            )
        except ProviderError as error:
            failure = error
        if self._entries.get(device) is not entry:
            return 0
        if self.attributes_for(device) != before:
            self._notifier.changed()
        who = f"{self._webhook}, asked about {device.name},"
        if failure:
            return self._failed(device, entry, who, failure)
        entry.retry.failures = 0
        self._notifier.mended(("answer", device))
        self._notifier.left_out(("attributes", device), who, faults)
        return self._refresh_s

    def _failed(self, device: Identity, entry: _Entry, who: str, error: ProviderError) -> float:
        if isinstance(error, Unreachable):
            self._up.clear()
            self._in_doubt.set()
        is_known = self.attributes_for(device) is not None
        if entry.retry.failed(error):
            effect = "its last answer stays in use" if is_known else "the device is not offered"
            text = f"{who} failed: {error}; {effect}"
            self._notifier.fault(("answer", device), type(error), text)
        if is_known and isinstance(error, BadAnswer):
            return self._refresh_s
        return entry.retry.delay_s


async def _unless_nothing(call: Awaitable[T], otherwise: T) -> T:
    try:
        return await call
    except BadStatus as error:
        if error.status not in NOTHING_TO_SAY:
            raise
        return otherwise
