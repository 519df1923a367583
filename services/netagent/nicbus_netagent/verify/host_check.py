"""Making a device's check from the host, with no pod.

The check has a journal row like a claim's, so that a link which it wakes is restored after a crash.
"""

# The host has no address on the link, so it sends the gateway an ARP or neighbour probe, padded to
# the full MTU. That tests only the way there: the next pod's check tests the way back. On IPoIB
# only carrier and speed are checked.

import logging

from msgspec.structs import replace

from nicbus.base import context
from nicbus.bus.messages import Code, Ref, Refused
from nicbus_netagent.claims import host_probe, release, survey
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.verify.failed_checks import FailedCheck
from nicbus_netagent.verify.seams import Pinger

log = logging.getLogger(__name__)


async def passes(agent: Agent, pinger: Pinger, failed: FailedCheck) -> bool | Refused:
    """Whether the check passes now, or why it can't be made."""
    name = failed.allocation.device
    # The plugin finds no such claim, and so unprepares what a crash leaves of it.
    claim = Ref("kube-system", "nicbus-network-check", f"check-{name}")
    with context.about(device=name):
        async with agent.claim_locks.hold(claim.uid):
            try:
                return await _check(agent, pinger, claim, failed)
            except Refused as refusal:
                log.debug("the device can't be checked now: %s", refusal)
                return refusal
            finally:
                if agent.store.get(claim.uid):
                    await release.finish_unprepare(agent, claim.uid)


async def _check(agent: Agent, pinger: Pinger, claim: Ref, failed: FailedCheck) -> bool:
    store, results = agent.store, []
    if store.get(claim.uid):
        raise Refused(Code.UNAVAILABLE, "the last check's restore is not over")
    async with agent.device_locks.hold(failed.allocation.device):
        record = store.get_or_new(claim)
        (device,) = await survey.survey(agent, record, [failed.allocation], healthy=False)
        await store.transition(replace(record, devices=(device,)), required=True)

    async def check(device: DeviceRecord) -> None:
        leased = replace(device, lease=failed.lease)
        results.append(await pinger.passes_on_host(leased, failed.check))

    mtu = failed.allocation.config.interface.mtu or 0
    raises_mtu = failed.check == "mtu" and mtu > device.link.mtu
    survey.refuse_with(await host_probe.run(agent, claim.uid, [0], check, changes_link=raises_mtu))
    log.debug("the check %s", "passes from the host" if all(results) else "still fails")
    return all(results)
