"""Lets attaches go first: the runtime starts no other pod while it waits for one."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from nicbus.base.tasks import PriorityGate

_PATIENCE_S = 0.25
_MOST_READERS = 2


class AttachGate(PriorityGate):
    """An attach keeps the gate `closed`. Work that can wait calls `wait` before it begins."""

    def __init__(self) -> None:
        super().__init__(_PATIENCE_S)
        self._readers = asyncio.Semaphore(_MOST_READERS)

    @property
    def has_queue(self) -> bool:
        """Whether pods come faster than their devices can be read."""
        return self._readers.locked()

    @contextlib.asynccontextmanager
    async def reading(self) -> AsyncIterator[None]:
        """Hold this while reading the kernel for a pod that is yet to come.

        When many pods come at once, an attach would otherwise queue behind all their reads for a
        thread, the GIL and the kernel's lock.
        """
        async with self._readers:
            await self.wait()
            yield
