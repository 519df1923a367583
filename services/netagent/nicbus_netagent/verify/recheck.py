"""Checking tainted devices again from the host, so that a taint lifts with no pod."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import NoReturn

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.tasks import wait_until_set
from nicbus.bus.messages import Code, Refused
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.verify import host_check
from nicbus_netagent.verify.failed_checks import FailedChecks
from nicbus_netagent.verify.seams import Pinger

_PAUSES = Backoff(2.0, 30.0, 1.5)  # Waking a real port, or changing its MTU, resets it.


async def run(
    agent: Agent, pinger: Pinger, checks: FailedChecks, is_left_to_pod: Callable[[str], bool]
) -> NoReturn:
    """`is_left_to_pod` says, by a device's name, whether a pod's own check decides for now."""
    rounds = Counter[str]()
    while True:
        checks.changed.clear()
        rounds = Counter({name: rounds[name] for name in checks.by_device})
        if not rounds:
            await checks.changed.wait()
        elif not await wait_until_set(checks.changed, _PAUSES.pause_s(min(rounds.values()) + 1)):
            due = [name for name in rounds if not is_left_to_pod(name)]
            # A device that is never due must not keep the others' pause short.
            rounds.update(list(rounds) if due else ())
            with context.request():
                await asyncio.gather(
                    *(_lift_if_mended(agent, pinger, checks, name) for name in due)
                )


async def _lift_if_mended(agent: Agent, pinger: Pinger, checks: FailedChecks, name: str) -> None:
    if (failed := checks.by_device.get(name)) is None:
        return
    result = await host_check.passes(agent, pinger, failed)
    if isinstance(result, Refused):
        # The taint goes with its device, and once the config that failed can't be used on it.
        result = agent.discovery.last_seen(name) is None or result.code == Code.INVALID
    if result and checks.by_device.get(name) is failed:
        checks.put(name, None)
