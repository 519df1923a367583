"""A late answer from a service that answers others is no sign that it has gone."""

import asyncio
import contextlib

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import AskNetwork, Claims, ListClaims, Sync
from nicbus.bus.client import Bus
from nicbus.bus.messages import Code, Refused

WAIT_S = 2.0


@pytest.fixture
async def plugin(loopback_bus):
    """Its netagent answers a listing, and nothing else."""

    async def answer(_request):
        return Claims(())

    async def hang(_request):
        await asyncio.Event().wait()

    plugin, netagent = (Bus(loopback_bus.dir, user) for user in ("plugin", "netagent"))
    netagent.serve(claim_subjects.LIST, answer)
    netagent.serve(claim_subjects.SYNC, hang)
    netagent.serve(claim_subjects.GET_NETWORK, hang)
    tasks = [asyncio.create_task(bus.run()) for bus in (plugin, netagent)]
    for bus in (plugin, netagent):
        await bus.connected.wait()
    yield plugin
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


@contextlib.contextmanager
def other_requests(bus):
    async def keep_asking():
        while True:
            await bus.request(claim_subjects.LIST, ListClaims(), 60)

    task = asyncio.create_task(keep_asking())
    yield
    task.cancel()


async def code_of(bus, call, message):
    with pytest.raises(Refused) as refusal:
        await bus.request(call, message, WAIT_S)
    return refusal.value.code


async def test_a_timeout_is_pending_only_while_other_answers_come(plugin):
    with other_requests(plugin):
        codes = await asyncio.gather(
            code_of(plugin, claim_subjects.SYNC, Sync(())),
            code_of(plugin, claim_subjects.GET_NETWORK, AskNetwork("data0")),
        )
    assert codes == [Code.PENDING, Code.UNREACHABLE]  # Nobody repeats the second.

    assert await code_of(plugin, claim_subjects.SYNC, Sync(())) == Code.UNREACHABLE
