"""Checking a tainted device again from the host, so that its taint lifts with no pod.

The check has a journal row like a claim's, so that a link which it wakes is restored after a crash.
"""

import asyncio
import logging
from collections import Counter
from typing import NoReturn

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.tasks import wait_until_set
from nicbus.bus.messages import Ref, Refused
from nicbus_netagent.claims import host_probe, release, survey
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.verify.failed_checks import FailedCheck, FailedChecks
from nicbus_netagent.verify.seams import Pinger

log = logging.getLogger(__name__)

_PAUSES = Backoff(2.0, 30.0, 1.5)  # Waking a real port, or changing its MTU, resets it.


async def run(agent: Agent, pinger: Pinger, checks: FailedChecks) -> NoReturn:
    rounds = Counter[str]()
    while True:
        checks.changed.clear()
        rounds = Counter({name: rounds[name] for name in checks.by_device})
        if not rounds:
            await checks.changed.wait()
        elif not await wait_until_set(checks.changed, _PAUSES.pause_s(min(rounds.values()) + 1)):
            free = [name for name in rounds if _is_free(agent, name)]
            rounds.update(free)
            with context.request():
                await asyncio.gather(
                    *(_lift_if_mended(agent, pinger, checks, name) for name in free)
                )


def _is_free(agent: Agent, name: str) -> bool:
    """A pod that has the device whole, or has a child of it with a check, checks it itself."""
    return all(
        kinds.of(device).shares_host_device and not device.allocation.class_checks
        for _, device in agent.store.users_of(name)
    )


async def _lift_if_mended(agent: Agent, pinger: Pinger, checks: FailedChecks, name: str) -> None:
    if (failed := checks.by_device.get(name)) is None:
        return
    # The plugin finds no such claim, and so unprepares what a crash leaves of it.
    claim = Ref("kube-system", "nicbus-network-check", f"check-{name}")
    with context.about(device=name):
        async with agent.claim_locks.hold(claim.uid):
            try:
                is_mended = await _passes(agent, pinger, claim, failed)
            except Refused as refusal:
                log.debug("the device can't be checked now: %s", refusal)
                is_mended = agent.discovery.last_seen(name) is None  # Its taint goes with it.
            finally:
                if agent.store.get(claim.uid):
                    await release.finish_unprepare(agent, claim.uid)
        if is_mended and checks.by_device.get(name) is failed:
            checks.put(name, None)


async def _passes(agent: Agent, pinger: Pinger, claim: Ref, failed: FailedCheck) -> bool:
    store, passed = agent.store, []
    if store.get(claim.uid):
        return False  # The last check's restore is not over.
    async with agent.device_locks.hold(failed.allocation.device):
        record = store.get_or_new(claim)
        (device,) = await survey.survey(agent, record, [failed.allocation], healthy=False)
        await store.transition(replace(record, devices=(device,)), required=True)

    async def check(device: DeviceRecord) -> None:
        leased = replace(device, lease=failed.lease)
        passed.append(await pinger.passes_on_host(leased, failed.check))

    mtu = failed.allocation.config.interface.mtu or 0
    raises_mtu = failed.check == "mtu" and mtu > device.link.mtu
    survey.refuse_with(await host_probe.run(agent, claim.uid, [0], check, changes_link=raises_mtu))
    log.debug("the check %s", "passes again" if all(passed) else "still fails")
    return all(passed)
