"""Outline snapshots, which let prepare answer without reading all of a link's settings.

An outline is enough to check most configs against, but not to restore from. The whole snapshot is
taken while the runtime makes the sandbox, or else by the attach.
"""

from collections.abc import Sequence

from nicbus.bus.claim_messages import Allocation
from nicbus_netagent.claims import probes, survey
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import settings
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord


async def survey_briefly(
    agent: Agent, record: ClaimRecord, allocations: Sequence[Allocation]
) -> tuple[DeviceRecord, ...]:
    """Survey the devices for prepare, with outlines if those will do. Raises Refused."""
    if not any(_needs_whole_snapshot(agent, allocation) for allocation in allocations):
        devices = await survey.survey(agent, record, allocations, healthy=True, outline=True)
        # Only now is it known whether a pod would inherit an address that must be probed.
        if not any(map(probes.are_needed, devices)):
            return devices
    return await survey.survey(agent, record, allocations, healthy=True)


async def completed(agent: Agent, record: ClaimRecord) -> ClaimRecord:
    """The record with whole snapshots. Raises Refused."""
    has_outline = any(not device.snapshot.taken_at for device in record.devices)
    return await survey.again(agent, record) if has_outline else record


def _needs_whole_snapshot(agent: Agent, allocation: Allocation) -> bool:
    """To check the config against, or to restore a link that was woken for a probe."""
    interface = allocation.config.interface
    is_probed = interface.dhcp or interface.addresses or interface.hardware_addr
    is_checked = any(setting.needs_whole_snapshot for setting in settings.used_by(allocation))
    return bool(is_probed or is_checked or agent.monitor.has_checks(allocation))
