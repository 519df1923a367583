import asyncio

from nicbus.base.tasks import PriorityGate


async def test_waiters_go_in_order_and_closing_it_again_stops_the_rest():
    gate, passed = PriorityGate(3600), []

    async def wait(number):
        await gate.wait()
        passed.append(number)

    async def turns(count):
        for _ in range(count):
            await asyncio.sleep(0)

    with gate.closed():
        waiters = [asyncio.create_task(wait(number)) for number in range(50)]
        await turns(200)
        assert passed == []
    await turns(6)
    with gate.closed():
        await turns(200)
        assert 0 < len(passed) < 6
    await asyncio.gather(*waiters)
    assert passed == list(range(50))
    assert not gate.is_busy


async def test_nobody_waits_for_ever():
    gate = PriorityGate(3600)
    with gate.closed():
        await asyncio.gather(gate.wait(0.01), gate.wait(0.01))
        assert gate.is_busy
    assert not gate.is_busy
