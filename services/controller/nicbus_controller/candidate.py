"""A controller with no socket or signal: it waits for the Lease, and works while it has it."""

import asyncio
import logging
from collections.abc import Sequence
from typing import NoReturn

from nicbus.kube.client import Api
from nicbus.settings.model import Settings
from nicbus_controller.duties import DUTIES
from nicbus_controller.lease import Lease
from nicbus_controller.term import Duty, Term

log = logging.getLogger(__name__)


class Candidate:
    def __init__(
        self, api: Api, settings: Settings, identity: str, duties: Sequence[Duty] = DUTIES
    ) -> None:
        self._api, self._settings, self._duties = api, settings, duties
        namespace = settings.lease_namespace or "kube-system"
        self.lease = Lease(api, namespace, identity, settings.lease_duration)
        self.term: Term | None = None

    async def run(self) -> NoReturn:
        while True:
            log.info("waiting for the Lease, as %s", self.lease.identity)
            await self.lease.acquire()
            log.info("took the Lease")
            await self._serve_a_term()
            log.warning("lost the Lease, and stopped all duties")

    async def _serve_a_term(self) -> None:
        lease = self.lease
        self.term = Term(self._api, self._settings, lease.identity, lambda: lease.is_held)
        try:
            async with asyncio.TaskGroup() as group:
                working = group.create_task(self.term.run(self._duties), name="term")
                await lease.keep()
                working.cancel()
        finally:
            self.term.caches.empty()
            self.term = None
