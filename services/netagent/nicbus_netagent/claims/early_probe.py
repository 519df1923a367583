"""Begins to probe a claim's addresses while the plugin still locks and checks them.

The probe is the longest step of a prepare. The early one changes nothing and decides nothing:
prepare makes all of its checks, and is only spared asking again after a silence.
"""

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import ProbeEarly
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import kinds


def serve(agent: Agent) -> None:
    def begin(hint: ProbeEarly) -> None:
        device = agent.discovery.last_seen(hint.device.device)
        if not device or not device.if_index or device.use == "none" or device.unhealthy:
            return
        # An earlier claim that still has the device whole may have put it on another VLAN.
        if all(kinds.of(used).shares_host_device for _, used in agent.store.users_of(device.name)):
            agent.probes.begin_early(hint.claim.uid, hint.device, device, hint.ips)

    agent.bus.follow(claim_subjects.PROBE_EARLY, begin)
