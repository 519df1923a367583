"""The interfaces of a pod, with all that their filters depend on."""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from nicbus.bus.claim_messages import ClassPools
from nicbus.bus.policy_messages import InterfaceRules
from nicbus.config.model import Config
from nicbus_netagent.device import kinds, plan, planner, settings
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace


class Port(NamedTuple):
    """A device whose link the pod has."""

    device: DeviceRecord
    link: Link


@dataclasses.dataclass
class Interface:
    """One link, or a bond with its ports."""

    bond_name: str
    known_plans: Mapping[str, Plan]  # By a link's name in the pod. Others are made again.
    devices: list[DeviceRecord] = dataclasses.field(default_factory=list)
    ports: list[Port] = dataclasses.field(default_factory=list)
    rules: InterfaceRules | None = None
    is_guarded: bool = False
    newer_pools: list[ClassPools] = dataclasses.field(default_factory=list)

    @property
    def key(self) -> tuple[str, str]:
        """Tells it from the pod's others."""
        return self.devices[0].name, self.devices[0].mark

    @property
    def has_egress_policy(self) -> bool:
        return self.rules is not None and self.rules.egress is not None

    @cached_property
    def owners(self) -> list[DeviceRecord]:
        """The devices that bring its addresses, without any lease that they have lost."""
        owners = (device for device in self.devices if not device.allocation.is_further_port)
        return [replace(owner, lease=None) if owner.lease_lost else owner for owner in owners]

    @property
    def configs(self) -> list[Config]:
        return [owner.allocation.config for owner in self.owners]

    def plan_of(self, device: DeviceRecord) -> Plan:
        name = device.interface.name if device.interface else ""
        return self.known_plans.get(name) or planner.make(device)

    @cached_property
    def _plans(self) -> list[tuple[DeviceRecord, Plan]]:
        return [(owner, self.plan_of(owner)) for owner in self.owners if owner.snapshot.link]

    @property
    def addresses(self) -> list[str]:
        return [str(address.ip) for _, planned in self._plans for address in planned.addresses]

    @cached_property
    def gateways(self) -> list[str]:
        return [ip for owner, planned in self._plans for ip in plan.gateways(owner, planned)]

    @property
    def macs(self) -> list[str]:
        """A bond sends under any port's. An ipvlan or a VLAN has whichever its parent gives it."""
        given = (device.mac for device in self.devices)
        inherited = (link.mac for _, link in self.ports if link.kind in ("ipvlan", "vlan"))
        return sorted({*given, *inherited} - {""})


def read(
    pod: Namespace, claims: Sequence[ClaimRecord], plans: Mapping[str, Plan]
) -> list[Interface]:
    """Raises OSError."""
    interfaces: list[Interface] = []
    for claim in claims:
        for device in claim.devices:
            if not (kind := kinds.of(device)).has_link:
                continue
            bond_name = settings.failover_group(device.allocation)
            joined = (other for other in interfaces if bond_name and other.bond_name == bond_name)
            if (interface := next(joined, None)) is None:
                interfaces.append(interface := Interface(bond_name, plans))
            interface.devices.append(device)
            interface.is_guarded |= claim.guarded
            own_class = device.allocation.device_class
            interface.newer_pools += (
                pools for pools in claim.newer_pools if pools.device_class == own_class
            )
            if not device.allocation.is_further_port:
                interface.rules = interface.rules or _rules_for(claim, device)
            if device.snapshot.link and (link := kind.find_in_pod(pod, device)):
                interface.ports.append(Port(device, link))
    return interfaces


def _rules_for(claim: ClaimRecord, device: DeviceRecord) -> InterfaceRules | None:
    given = device.allocation
    key = given.request, given.pool, given.device, given.share_id
    for rules in claim.rules:
        is_open = rules.ingress is None and rules.egress is None
        if (rules.request, rules.pool, rules.device, rules.share_id) == key and not is_open:
            return rules
    return None
