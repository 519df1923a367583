import asyncio

from nicbus.tasks import RightOfWay


async def test_waiters_go_in_order_and_a_new_taker_stops_the_rest():
    way, passed = RightOfWay(3600), []

    async def wait(number):
        await way.give()
        passed.append(number)

    async def turns(count):
        for _ in range(count):
            await asyncio.sleep(0)

    with way.taken():
        waiters = [asyncio.create_task(wait(number)) for number in range(50)]
        await turns(200)
        assert passed == []
    await turns(6)
    with way.taken():
        await turns(200)
        assert 0 < len(passed) < 6
    await asyncio.gather(*waiters)
    assert passed == list(range(50))
    assert not way.is_contested


async def test_nobody_gives_way_for_ever():
    way = RightOfWay(3600)
    with way.taken():
        await asyncio.gather(way.give(0.01), way.give(0.01))
        assert way.is_contested
    assert not way.is_contested
