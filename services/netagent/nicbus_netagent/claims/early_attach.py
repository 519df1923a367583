"""Begins an attach when the plugin sees CNI's result, before the runtime asks for it.

The runtime's own request then joins the attach, or finds it done.
"""

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach, Attachments
from nicbus.bus.client import Bus
from nicbus.bus.messages import Empty
from nicbus_netagent.claims.operations import Joinable


def serve(bus: Bus, attaches: Joinable[Attach, Attachments]) -> None:
    async def begin(request: Attach) -> Empty:
        attaches.join(request)  # Its progress and its failure are kept for the next to join.
        return Empty()

    bus.serve(claim_subjects.BEGIN_ATTACH, begin)
