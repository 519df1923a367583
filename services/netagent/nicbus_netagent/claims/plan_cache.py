"""Plans that were made ahead of their attach."""

import asyncio

from nicbus_netagent.claims.seams import Mover
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord


class PlanCache:
    """Plans are made off the event loop, as a link may have any number of routes."""

    def __init__(self, mover: Mover) -> None:
        self._mover = mover
        # By claim uid: the devices that the plans were made from, and the plans.
        self._kept: dict[str, tuple[tuple[DeviceRecord, ...], list[Plan | None]]] = {}

    async def make_ahead(self, record: ClaimRecord) -> None:
        plans = await asyncio.to_thread(self._mover.plan, record.devices)
        self._kept[record.claim.uid] = record.devices, plans

    async def take(self, record: ClaimRecord) -> list[Plan | None]:
        """The plans that were made ahead, or new ones if the devices have changed since."""
        made_from, plans = self._kept.pop(record.claim.uid, (None, []))
        if made_from is record.devices:
            return plans
        return await asyncio.to_thread(self._mover.plan, record.devices)

    def drop(self, uid: str) -> None:
        self._kept.pop(uid, None)
