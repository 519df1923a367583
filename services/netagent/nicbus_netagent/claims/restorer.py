"""Running the kernel's restore for a claim's devices, so that no failure strands the others."""

import asyncio
import contextvars
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from nicbus.base import context
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.claims.seams import Mover, Outcome
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import ClaimRecord

log = logging.getLogger(__name__)

Results = dict[int, Outcome | StepFailed]  # By the device's position in its claim.


class Restorer:
    def __init__(self, mover: Mover) -> None:
        self._mover = mover
        self.retry_needed = asyncio.Event()

    async def run(self, record: ClaimRecord, positions: Sequence[int]) -> Results:
        """Restore those devices at these positions that may differ from their snapshots."""
        # A restore can wait seconds for carrier, so it has a thread of its own, which then ends.
        thread = ThreadPoolExecutor(1, "restore")
        try:
            return await asyncio.get_running_loop().run_in_executor(
                thread, contextvars.copy_context().run, self._restore_each, record, positions
            )
        finally:
            thread.shutdown(wait=False)

    def _restore_each(self, record: ClaimRecord, positions: Sequence[int]) -> Results:
        results: Results = {}
        pod = netns_of(record) if record.sandbox else None
        for position in positions:
            if (device := record.devices[position]).needs_restore:
                with context.about(device=device.name):
                    try:
                        results[position] = self._mover.restore(pod, device)
                    except StepFailed as failure:
                        results[position] = failure
                    except Exception as error:  # A bug in nicbus.
                        log.exception("restoring %s failed", device.name)
                        results[position] = StepFailed(repr(error))
        return results
