"""Tells netagent which classes select a device that has failed a class's check.

The taint must lift once the class is mended or deleted, and netagent has no API token. Nothing is
read or sent while no device has that taint.
"""

import asyncio
import logging
from typing import NoReturn

from nicbus.base.backoff import Backoff
from nicbus.base.tasks import wait_until_set
from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import ClassReport
from nicbus.bus.client import Bus
from nicbus.bus.messages import UNREACHABLE, Refused
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus_plugin.lifecycle.timing import REQUEST_S
from nicbus_plugin.resolve.classes import Classes
from nicbus_plugin.resolve.inventory import Devices

log = logging.getLogger(__name__)

_PAUSES = Backoff(1.0, 15.0, 1.5)


class ClassReports:
    def __init__(self, api: Api, bus: Bus, node_name: str, devices: Devices) -> None:
        self._api, self._bus, self._node_name, self._devices = api, bus, node_name, devices
        self._tainted: list[str] = []
        self._changed = asyncio.Event()
        devices.on_change.append(self._find_tainted)

    async def run(self) -> NoReturn:
        while True:
            await self._changed.wait()
            self._changed.clear()
            reports = 0
            while self._tainted and not self._changed.is_set():
                await self._report()
                reports += 1
                await wait_until_set(self._changed, _PAUSES.pause_s(reports))

    def _find_tainted(self) -> None:
        tainted = [
            name
            for name, device in (self._devices.by_name or {}).items()
            if device.unhealthy and device.unhealthy.reason == UNREACHABLE
        ]
        if tainted != self._tainted:
            self._tainted = tainted
            self._changed.set()

    async def _report(self) -> None:
        classes = Classes(self._api, self._bus, self._node_name)
        try:
            digests = {name: await classes.digests(name) for name in self._tainted}
            await self._bus.request(claim_subjects.REPORT_CLASSES, ClassReport(digests), REQUEST_S)
        except (ApiError, Refused) as error:
            log.warning("can't tell netagent of the classes, and will try again: %s", error)
