"""Begins an attach when the plugin sees CNI's result, before the runtime asks for it.

The answer is empty unless the attach has succeeded. The runtime's own request then joins it.
"""

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach, Attachments
from nicbus.bus.client import Bus
from nicbus_netagent.claims.operations import Joinable


def serve(bus: Bus, attaches: Joinable[Attach, Attachments]) -> None:
    async def begin(request: Attach) -> Attachments:
        return await attaches.result_if_soon(request) or Attachments(())

    bus.serve(claim_subjects.BEGIN_ATTACH, begin)
