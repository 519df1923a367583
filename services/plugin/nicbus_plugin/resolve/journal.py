"""The plugin's use of netagent's journal. Its methods raise Refused."""

from collections.abc import Sequence

from nicbus.base import context
from nicbus.bus import claim_subjects, subjects
from nicbus.bus.claim_messages import ClaimState, Hold, Holds, ListClaims
from nicbus.bus.client import Bus
from nicbus.bus.messages import Code, Empty, Ref, Refused
from nicbus_plugin.lifecycle.timing import REQUEST_S


class Journal:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def entries(self, uid: str = "") -> Sequence[ClaimState]:
        """Of the claim with this uid, or of all."""
        return (await self._bus.request(claim_subjects.LIST, ListClaims(uid=uid), REQUEST_S)).claims

    async def claim_uids(self) -> set[str]:
        return {entry.claim.uid for entry in await self.entries()}

    async def entry(self, claim: Ref) -> ClaimState | None:
        return next(iter(await self.entries(claim.uid)), None)

    async def intend(self, claim: Ref, *holds: Hold) -> None:
        """Record holds before they are taken, so that a crash can't leak them."""
        await self._write(claim_subjects.INTEND, Holds(claim=claim, holds=holds))

    async def forget(self, claim: Ref, hold: Hold) -> None:
        await self._write(claim_subjects.FORGET, Holds(claim=claim, holds=(hold,)))

    async def _write(self, call: subjects.Call[Holds, Empty], holds: Holds) -> None:
        """Wait for a slow disk, within the deadline: a new attempt would only write again."""
        while True:
            try:
                await self._bus.request(call, holds, REQUEST_S)
            except Refused as refusal:
                if refusal.code != Code.PENDING or context.remaining_s() < REQUEST_S:
                    raise
            else:
                return
