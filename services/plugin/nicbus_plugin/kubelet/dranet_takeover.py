"""Keeps the plugin from serving while DraNet runs on the node.

Two drivers would take each other's socket, and both would move each pod's devices.
"""

import asyncio
from pathlib import Path
from typing import NoReturn

from nicbus import DRIVER, dranet
from nicbus.base.errors import Fatal
from nicbus.base.tasks import until_next_s
from nicbus.service.service import Job, Service
from nicbus_plugin.kubelet import path_watch
from nicbus_plugin.kubelet.sockets import is_served

_WAITING_LOOK_S, _SERVING_LOOK_S = 0.25, 2.5


class DranetTakeover:
    def __init__(self, service: Service, endpoint: Path) -> None:
        self._service, self._settings, self._endpoint = service, service.settings, endpoint
        self._alone = asyncio.Event()

    def once_alone(self, job: Job) -> Job:
        async def run() -> None:
            await self._alone.wait()
            await job()

        return run

    async def run(self) -> NoReturn:
        while sign := self._sign_of_dranet():
            self._service.check("dranet", False, f"{sign}: nicbus takes over once it has stopped")
            await asyncio.sleep(_WAITING_LOOK_S)
        self._service.check("dranet", True)
        self._alone.set()
        state_file = Path(self._settings.db_path)
        await path_watch.wait_until(state_file.exists, [state_file], _SERVING_LOOK_S)
        while True:  # No event tells of a lock.
            if dranet.is_live(self._settings):  # As when a node that has both is rebooted.
                raise Fatal("DraNet has started on this node: the plugin restarts, to wait for it")
            await asyncio.sleep(until_next_s(_SERVING_LOOK_S))

    def _sign_of_dranet(self) -> str:
        if dranet.is_live(self._settings):
            return f"DraNet is running on this node (it holds {self._settings.db_path})"
        if is_served(self._endpoint):
            return f"another {DRIVER} driver, such as DraNet, is serving {self._endpoint}"
        return ""
