"""Damping, on a clock that the tests turn."""

import asyncio

import pytest

from nicbus.bus.messages import Unhealthy
from nicbus_netagent.discovery.health import Damper

LOST = Unhealthy(reason="NoCarrier", message="no carrier")
PORT = Unhealthy(reason="RDMAPortDown", message="port down")
FAILED = Unhealthy(reason="RestoreFailed", message="refused")


class TurnedLoop(asyncio.SelectorEventLoop):
    now = 0.0

    def time(self):
        return self.now


def shown(reports):
    """Give reports by their time, in seconds. Returns each state that was shown, by its time."""
    loop, told = TurnedLoop(), {}
    damper = Damper(10, lambda name: told.update({loop.now: damper.shown(name)}))

    async def play():
        for tenth in range(600):
            loop.now = tenth / 10
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            if loop.now in reports:
                report = reports[loop.now]
                if isinstance(report, tuple):
                    damper.report("data0", report[0], patience_s=report[1])
                else:
                    damper.report("data0", report)

    loop.run_until_complete(play())
    loop.close()
    return told


CASES = {
    "a blip is not shown": ({1: LOST, 1.2: None}, {}),
    "a loss and its end show quickly": ({1: LOST, 5: None}, {1.5: LOST, 5: None}),
    "repeats change nothing": ({1: LOST, 1.3: LOST, 3: LOST}, {1.5: LOST}),
    "a flapping link must stay up": (
        {1: LOST, 2: None, 3: LOST, 4: None, 9: LOST, 10: None},
        {1.5: LOST, 2: None, 3.5: LOST, 20: None},
    ),
    "many blips are flapping": (
        {1: LOST, 1.1: None, 2: LOST, 2.1: None, 3: LOST, 3.5: None},
        {3: LOST, 13.5: None},
    ),
    "a stable link starts afresh": (
        {1: LOST, 2: None, 30: LOST, 31: None},
        {1.5: LOST, 2: None, 30.5: LOST, 31: None},
    ),
    "a link may negotiate": ({1: (LOST, 10), 4: PORT, 8: None}, {}),
    "but not for ever": ({1: (LOST, 10), 4: PORT}, {11: PORT}),
    "a verdict is not damped": ({1: LOST, 1.1: FAILED, 2: None}, {1.1: FAILED, 2: None}),
}


@pytest.mark.parametrize(("reports", "wanted"), CASES.values(), ids=CASES)
def test_health_is_damped(reports, wanted):
    assert shown(reports) == wanted
