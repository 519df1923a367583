"""Keeps DHCP from giving a pod an address that one of nicbus's pools has given out.

No probe finds such an address while it is kept for a replica that is not running. Only the plugin
can read the locks, so netagent asks it.
"""

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import AskHolder
from nicbus.bus.messages import Ref
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.wire.dhcp_codec import Lease

ASK_S = 5.0


async def why_declined(agent: Agent, claim: Ref, device: DeviceRecord, lease: Lease) -> str:
    """Empty if the lease may be used. Raises Refused if the plugin can't tell."""
    allocation = device.allocation
    # A claim that release 0.1 prepared names no class, so its network is not known.
    if allocation.allows_duplicates or not allocation.device_class:
        return ""
    space = allocation.config.network or ""
    question = AskHolder(claim, lease.address, allocation.device_class, space)
    if not (holder := (await agent.bus.request(claim_subjects.GET_HOLDER, question, ASK_S)).holder):
        return ""
    return (
        f"DHCP server {lease.server} gave {lease.ip}, which IPAM has given to {holder}, so nicbus "
        "declined it: keep the server's range and the pool apart, or give each class a `network`"
    )
