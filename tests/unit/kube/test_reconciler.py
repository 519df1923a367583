"""The reconciler, on the simulator's clock, where each time is exact."""

import asyncio
import logging
import time

import pytest

from nicbus.base import context
from nicbus.kube.errors import ApiError, Backoff
from nicbus.kube.reconciler import Again, Reconciler
from tests.sim.clock import Clock, Process

WRITE_S = 0.01


class Server:
    """Notes when each operation began. `answers` has what the next ones raise or return."""

    def __init__(self, *answers):
        self.answers, self.log, self.times = list(answers), [], []
        self._began_at = time.monotonic()

    def reconciler(self, **options):
        return Reconciler("test", update=self.call, delete=self.call, prune=self.call, **options)

    async def call(self, *arguments):
        self.log.append(arguments)
        self.times.append(round(time.monotonic() - self._began_at, 3))
        await asyncio.sleep(WRITE_S)
        answer = self.answers.pop(0) if self.answers else None
        if isinstance(answer, Exception):
            raise answer
        return answer


def simulated(story):
    def fail(message, error):
        raise error or AssertionError(message)

    def test():
        clock = Clock(0, fail, None)
        with clock.installed():
            task = Process(clock, "test").start(story())
            clock.run()
            assert task.done()

    return test


@simulated
async def test_a_burst_takes_one_write_and_a_wish_during_a_write_takes_another():
    server = Server()
    reconciler = server.reconciler(gather_s=0.02)
    reconciler.update("a", 1)
    await asyncio.sleep(0.015)
    reconciler.update("a", 2)
    await asyncio.sleep(0.01)
    reconciler.update("a", 3)
    assert reconciler.unwritten("a") == 3
    await asyncio.sleep(60)

    assert (server.log, server.times) == ([("a", 2), ("a", 3)], [0.02, 0.03])
    assert reconciler.unwritten("a") is None


@simulated
async def test_a_new_wish_replaces_the_time_of_the_last():
    server = Server()
    reconciler = server.reconciler()
    reconciler.update("later", 1, after_s=3)
    reconciler.update("sooner", 1, after_s=3)
    await asyncio.sleep(1)
    reconciler.update("later", 2, after_s=3)
    reconciler.delete("sooner")
    await asyncio.sleep(60)

    assert (server.log, server.times) == ([("sooner",), ("later", 2)], [1, 4])


@simulated
async def test_a_failing_key_backs_off_and_holds_up_no_other():
    server = Server(ApiError(503, "busy"), None, *[ApiError(503, "busy")] * 3)
    reconciler = server.reconciler(at_once=1)
    reconciler.update("failing", 1)
    reconciler.update("other", 1)
    await asyncio.sleep(0.03)
    reconciler.update("failing", 2)
    await asyncio.sleep(60)

    assert server.log == [("failing", 1), ("other", 1), *[("failing", 2)] * 4]
    first, other, *retries = server.times
    assert other == WRITE_S
    for doublings, (before, after) in enumerate(zip([first, *retries], retries, strict=False)):
        longest_s = Backoff.FIRST_S * 2**doublings
        assert longest_s / 2 - 0.001 <= after - before - WRITE_S <= longest_s + 0.001


@simulated
async def test_with_a_least_pause_a_new_wish_ends_the_pause_after_a_failure():
    server = Server(ApiError(429, "later", retry_after_s=30))
    reconciler = server.reconciler(least_pause_s=0.5)
    reconciler.update("a", 1)
    await asyncio.sleep(0.1)
    reconciler.update("a", 2)
    await asyncio.sleep(60)

    assert (server.log, server.times) == ([("a", 1), ("a", 2)], [0, 0.51])


@simulated
async def test_the_latest_wish_is_taken_after_the_wait_for_a_turn():
    server = Server()
    reconciler = server.reconciler(at_once=1)
    for key in ("ahead", "replaced", "put off"):
        reconciler.update(key, 1)
    await asyncio.sleep(WRITE_S / 2)
    reconciler.update("replaced", 2)
    reconciler.update("put off", 2, after_s=3)
    await asyncio.sleep(60)

    assert server.log == [("ahead", 1), ("replaced", 2), ("put off", 2)]
    assert server.times[:2] == [0, WRITE_S]
    assert server.times[2] >= 3


@simulated
async def test_a_forgotten_key_is_not_retried_and_can_be_wished_for_again():
    server = Server(ApiError(0, "away"))
    reconciler = server.reconciler()
    reconciler.update("a", 1)
    await asyncio.sleep(0.02)
    reconciler.forget("a")
    reconciler.update("a", 2, after_s=5)
    await asyncio.sleep(1)
    reconciler.update("a", 3, after_s=5)
    await asyncio.sleep(60)

    assert server.log == [("a", 1), ("a", 3)]


@simulated
async def test_pruning_is_not_put_off_and_repeats_while_it_asks_to():
    server = Server(Again(10))
    reconciler = server.reconciler()
    reconciler.prune(within_s=10)
    await asyncio.sleep(6)
    reconciler.prune(within_s=10)
    await asyncio.sleep(600)

    assert server.times == [10, 20.01]


@simulated
async def test_an_operation_has_its_wishs_request_id_but_not_its_deadline():
    contexts = []

    async def update(key, value):
        contexts.append(context.current())

    with context.request(0.1, "asked"), context.about(pod="default/web"):
        Reconciler("test", update=update).update("a", 1)
    await asyncio.sleep(1)

    assert contexts == [context.Context("asked")]


@simulated
async def test_a_fault_ends_the_job_and_all_work():
    server = Server(KeyError("a bug"))
    reconciler = server.reconciler()
    reconciler.update("a", 1)
    reconciler.update("b", 1, after_s=5)
    with pytest.raises(KeyError, match="a bug"):
        await reconciler.run()
    reconciler.update("c", 1)
    await asyncio.sleep(60)

    assert server.log == [("a", 1)]


async def test_with_no_job_a_fault_is_logged_and_costs_one_wish(caplog):
    server = Server(KeyError("a bug"))
    reconciler = server.reconciler()
    for value in (1, 2):
        before = asyncio.all_tasks()
        reconciler.update("a", value)
        await asyncio.wait(asyncio.all_tasks() - before)

    assert server.log == [("a", 1), ("a", 2)]
    assert [(record.levelno, record.message) for record in caplog.records] == [
        (logging.ERROR, "test failed")
    ]
