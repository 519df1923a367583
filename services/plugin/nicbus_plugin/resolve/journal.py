"""The plugin's use of netagent's journal. Its methods raise Refused."""

from collections.abc import Sequence
from typing import TypeVar

from nicbus.base import context
from nicbus.bus import claim_subjects, subjects
from nicbus.bus.claim_messages import ClaimState, Hold, Holds, ListClaims
from nicbus.bus.client import Bus
from nicbus.bus.messages import Code, Message, Ref, Refused
from nicbus_plugin.lifecycle.timing import REQUEST_S

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)


class Journal:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def entries(self, uid: str = "") -> Sequence[ClaimState]:
        """Of the claim with this uid, or of all."""
        return (await self._ask(claim_subjects.LIST, ListClaims(uid=uid))).claims

    async def claim_uids(self) -> set[str]:
        return {entry.claim.uid for entry in await self.entries()}

    async def entry(self, claim: Ref) -> ClaimState | None:
        return next(iter(await self.entries(claim.uid)), None)

    async def intend(self, claim: Ref, *holds: Hold) -> None:
        """Record holds before they are taken, so that a crash can't leak them."""
        await self._ask(claim_subjects.INTEND, Holds(claim=claim, holds=holds))

    async def forget(self, claim: Ref, hold: Hold) -> None:
        await self._ask(claim_subjects.FORGET, Holds(claim=claim, holds=(hold,)))

    async def _ask(self, call: subjects.Call[Q, R], message: Q) -> R:
        """Wait for a slow disk or a busy node, within the deadline. A new attempt gains nothing."""
        while True:
            try:
                return await self._bus.request(call, message, REQUEST_S)
            except Refused as refusal:
                if refusal.code != Code.PENDING or context.remaining_s() < REQUEST_S:
                    raise
