"""Both of nats-server's forms of an acknowledgement's subject, against a real server's rules."""

import pytest

from nicbus.bus import access
from tests.support.bus_peers import Raw, deadline


@pytest.mark.parametrize("prefix", ["$JS.ACK", "$JS.ACK._.szMpdrwD"], ids=["v1", "v2"])
async def test_events_knows_and_may_send_only_its_own_consumers_acks(loopback_bus, prefix):
    async with Raw.open(loopback_bus.dir, "events") as raw:
        for consumer in ("FAILURES.events", "FAILURES.other", "OTHER.events"):
            subject = f"{prefix}.{consumer}.1.7.7.1700000000000000000.0"
            said = await raw.publish(subject, b"", "_INBOX.events.1", deadline())
            is_own = consumer == "FAILURES.events"
            assert ("Permissions Violation" not in said) == is_own
            assert access.is_failure_ack(subject) == is_own
