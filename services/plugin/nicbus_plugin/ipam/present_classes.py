"""The DeviceClasses as they are now. They are read only when something depends on them."""

import asyncio
import math
import time
from collections.abc import Iterable, Sequence

from nicbus.bus.messages import Code, Refused
from nicbus.kube.client import Api
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.errors import ApiError
from nicbus.kube.locks import Lock
from nicbus.kube.pages import each
from nicbus.kube.paths import DEVICE_CLASSES
from nicbus.networks.classes import Spaces


class PresentClasses:
    """Callers that wait together share one listing. Its methods raise Refused and ApiError."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._classes: list[DeviceClass] = []
        self._read_at = -math.inf
        self._turn = asyncio.Lock()

    async def listed(self, max_age_s: float = 0) -> Sequence[DeviceClass]:
        since = time.monotonic() - max_age_s
        async with self._turn:
            if self._read_at <= since:
                started_at = time.monotonic()
                self._classes, self._read_at = await self._list(), started_at
        return self._classes

    async def _list(self) -> list[DeviceClass]:
        try:
            return [item async for item in each(self._api, DEVICE_CLASSES, DeviceClass, {})]
        except ApiError as error:
            if error.status != 403:
                raise
            raise Refused(
                Code.UNAVAILABLE,
                "addresses are checked against the DeviceClasses' subnets and networks, and "
                f"nicbus may not read those: let its role list deviceclasses ({error})",
            ) from None

    async def on_network(self, locks: Iterable[Lock], device_class: str, space: str) -> list[Lock]:
        """The locks whose holders may be on one network with a pod of this class in this space."""
        # A Service's address is in the shared space alone.
        ours = [lock for lock in locks if lock.space == space or lock.owner or lock.replica]
        if all(lock.space == space for lock in ours):
            return ours
        spaces = Spaces(await self.listed())
        return [
            lock
            for lock in ours
            if spaces.may_meet(device_class, space, lock.device_class, lock.space)
        ]
