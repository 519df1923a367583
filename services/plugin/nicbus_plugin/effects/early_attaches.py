"""Keeps netagent's answer to an early attach, for the runtime's call that follows it.

Every pod on the node waits during that call, so it should not have to ask netagent again. An
answer is dropped as soon as anything else is said about its claims.
"""

import asyncio
import contextlib
from dataclasses import dataclass

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach, Attachments
from nicbus.bus.client import Bus
from nicbus.bus.messages import Ref, Refused
from nicbus_plugin.lifecycle.timing import REQUEST_S

LIFE_S = 2.0  # From the request. It bounds the harm of a notice that the bus has lost.


@dataclass(eq=False)
class _Begun:
    request: Attach
    answer: Attachments | None = None


class EarlyAttaches:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._begun: dict[str, _Begun] = {}  # By sandbox id.

    async def begin(self, request: Attach) -> None:
        begun = self._begun[request.sandbox.id] = _Begun(request)
        asyncio.get_running_loop().call_later(LIFE_S, self._begun.pop, request.sandbox.id, None)
        with contextlib.suppress(Refused):  # The attach that follows will hear of it.
            answer = await self._bus.request(claim_subjects.BEGIN_ATTACH, request, REQUEST_S)
            begun.answer = answer if answer.attachments else None

    def take(self, request: Attach) -> Attachments | None:
        """The answer to this very request, with the same claims and rules. It is given once."""
        begun = self._begun.pop(request.sandbox.id, None)
        return begun.answer if begun and begun.request == request else None

    def forget(self, claim: Ref) -> None:
        for sandbox_id, begun in list(self._begun.items()):
            if any(other.uid == claim.uid for other in begun.request.claims):
                del self._begun[sandbox_id]

    def forget_all(self) -> None:
        self._begun.clear()
