"""The priority gate: an attach that the runtime waits for goes ahead of work that can wait.

Every pod on the node waits for each RunPodSandbox, and a late answer counts as consent.
"""

import asyncio

from nicbus.base.tasks import PriorityGate
from nicbus_plugin.effects.driver import Post, RunRequest
from nicbus_plugin.lifecycle import effects, inputs

_MOST_BACKGROUND_READS = 4


class Priority:
    def __init__(self) -> None:
        self._gate = PriorityGate(patience_s=3.0)
        self._background_reads = asyncio.Semaphore(_MOST_BACKGROUND_READS)

    async def wait_turn(self) -> None:
        """For other work that can wait, such as a status write."""
        await self._gate.wait()

    def around(self, run: RunRequest) -> RunRequest:
        """Wrap the function that carries out the lifecycle's requests."""

        async def run_in_turn(request: effects.Request, post: Post) -> inputs.Input:
            match request:
                case effects.Attach(runtime_waits=True):
                    with self._gate.closed():
                        return await run(request, post)
                case effects.ReadPodClaims(is_final=False):
                    async with self._background_reads:
                        await self._gate.wait()
                        return await run(request, post)
                case effects.Resolve():
                    await self._gate.wait()
            return await run(request, post)

        return run_in_turn
