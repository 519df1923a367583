"""Completes one device's config: its profile, its checks and its addresses from a pool."""

from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.attributes import Attribute
from nicbus.bus.claim_messages import Allocation, Hold
from nicbus.bus.messages import Code, Device, Ref, Refused
from nicbus.config import check
from nicbus.config.faults import ConfigError
from nicbus.config.merge import merge
from nicbus.config.model import Config
from nicbus.config.select import Selected
from nicbus.config.tenants import Limits
from nicbus.kube.claims import Result
from nicbus.networks.reserved import Wanted, range_faults
from nicbus.providers.facade import Providers
from nicbus_plugin.ipam import Allocator, Ask, sticky
from nicbus_plugin.ipam.holders import Member
from nicbus_plugin.ipam.local_ranges import Local, LocalRanges, narrowed
from nicbus_plugin.ipam.lock_reading import LockReading
from nicbus_plugin.ipam.needs import Held, replica_of_device, slot_of
from nicbus_plugin.resolve import macs
from nicbus_plugin.resolve.classes import Classes
from nicbus_plugin.resolve.journal import Journal


class Attempt(NamedTuple):
    """What all the devices share in one attempt to resolve a claim."""

    claim: Ref
    held: tuple[Hold, ...]  # What earlier attempts took.
    avoid: Collection[str]  # Addresses that were found in use.
    intend: Callable[[Hold], Awaitable[None]]  # Called before a hold is taken.
    is_running: bool  # The pod was running before nicbus knew the claim, so no rule refuses it.
    member: Member | None  # Who keeps the claim's sticky addresses.
    classes: Classes
    locks: LockReading  # Of the fixed addresses.
    # Called with addresses that a device will have, unless they turn out to be locked.
    on_chosen: Callable[[Allocation, Iterable[str]], Awaitable[None]]


class Draft(NamedTuple):
    """One device of a claim, before anything has been taken for it."""

    result: Result
    device_class: str
    device: Device
    attributes: dict[str, Attribute]  # The device's own, and the providers'.
    position: int  # Among the devices of its request.
    selected: Selected  # What the class and the claim say for that request.
    config: Config  # The same, merged over the providers' config for the device.

    def allocation(self, config: Config) -> Allocation:
        """With only its device, its class and this config."""
        result = self.result
        return Allocation(
            request=result.request,
            pool=result.pool,
            device=result.device,
            share_id=result.share_id,
            config=config,
            device_class=self.device_class,
        )


class Completion:
    def __init__(
        self,
        providers: Providers,
        ipam: Allocator,
        ranges: LocalRanges,
        journal: Journal,
        limits: Limits,
    ) -> None:
        self._providers, self._ipam, self._ranges = providers, ipam, ranges
        self._journal, self._limits = journal, limits

    async def complete(self, attempt: Attempt, draft: Draft) -> Config:
        """Raises Refused and ApiError."""
        config, of_claim = draft.config, draft.selected.of_claim
        with context.about(device=draft.device.name):
            asked = of_claim.interface.addresses
            fixed = [cidr for cidr in asked if cidr in config.interface.addresses]
            await _require_unreserved(attempt, draft, Wanted(fixed, profile=of_claim.profile))
            config, has_profile_ranges = await self._with_profile(attempt, draft)
            has_own_ranges = draft.selected.has_own_ranges or has_profile_ranges
            local = await self._checked(attempt, draft, config, has_own_ranges=has_own_ranges)
            await attempt.on_chosen(
                draft.allocation(local.config), local.config.interface.addresses
            )
            await self._require_unlocked(attempt, draft, local.config)
            return await self._with_pool_addresses(attempt, draft, local)

    async def _with_profile(self, attempt: Attempt, draft: Draft) -> tuple[Config, bool]:
        """Also returns whether a profile of the claim's own choice has brought ranges."""
        config, chosen = draft.config, draft.selected.of_claim.profile
        if not config.profile:
            return config, False
        profile = await self._providers.allocate_profile(
            attempt.claim, draft.device, config, attempt.intend
        )
        if chosen and profile.ipam:  # A claim can't turn off the probe, even through a profile.
            profile = replace(profile, ipam=replace(profile.ipam, conflict_detection=None))
        config = merge(profile, config)
        if not chosen or chosen == draft.selected.of_class.profile:
            return config, False
        await _require_unreserved(attempt, draft, Wanted(profile.interface.addresses))
        return config, bool(profile.ipam and profile.ipam.ranges)

    async def _checked(
        self, attempt: Attempt, draft: Draft, config: Config, *, has_own_ranges: bool
    ) -> Local:
        """Fit the config's ranges to the device, and check the whole."""
        if config.interface.vrf:
            # A user's own rules beside a VRF are refused earlier. They can't mend a provider's.
            config = replace(config, rules=())
        try:
            config, node_index = await self._ranges.for_device(
                config, draft.device, draft.attributes, draft.device_class
            )
            config = check.finish(config)
            own_ranges = config.ipam.ranges if config.ipam and has_own_ranges else ()
            if not attempt.is_running and (faults := list(range_faults(own_ranges, self._limits))):
                raise ConfigError(faults)
        except ConfigError as error:
            message = f"the config for device {draft.device.name} is invalid: {error}"
            raise Refused(Code.INVALID, message) from None
        await _require_unreserved(attempt, draft, Wanted(ranges=own_ranges))
        return Local(config, node_index)

    async def _require_unlocked(self, attempt: Attempt, draft: Draft, config: Config) -> None:
        """A fixed address may not be one that a pool of its network has given out."""
        cidrs, space = config.interface.addresses, config.network or ""
        if not cidrs or draft.selected.allows_duplicates or attempt.is_running:
            return
        where = draft.device_class, space
        if lock := await self._ipam.holder_of(attempt.claim, cidrs, *where, attempt.locks):
            entry = await self._journal.entry(attempt.claim)
            if not (entry and entry.phase == "attached"):  # Else the pod had the address first.
                raise Refused(
                    Code.UNAVAILABLE,
                    f"device {draft.device.name}: interface.addresses has {lock.address}, which "
                    f"IPAM has given to {lock.holder}: use another, or wait until it is free. If "
                    "their networks are separate, give each DeviceClass a `network`, or set "
                    "ipam.conflictDetection: false in this one",
                )

    async def _with_pool_addresses(self, attempt: Attempt, draft: Draft, local: Local) -> Config:
        config, result = local.config, draft.result
        if not (config.ipam and config.ipam.ranges):
            return config
        replica, mac = None, ""
        is_a_providers = bool(self._providers.attributes_for(draft.device))
        keeps_mac = macs.can_keep_one(config, draft.device, is_a_providers=is_a_providers)
        if config.ipam.sticky and attempt.member:
            replica = replica_of_device(attempt.member.replica, result.request, draft.position)
            if keeps_mac and not attempt.is_running:  # A pod that runs has its MAC already.
                mac = sticky.new_mac(attempt.member.set_uid, replica)

        async def intend(hold: Hold) -> None:
            address = Held.of(attempt.claim, hold).address
            await attempt.on_chosen(draft.allocation(config), [str(address)])
            await attempt.intend(hold)

        ask = Ask(
            attempt.claim,
            slot_of(result.request, result.device, result.share_id),
            config.ipam,
            attempt.held,
            intend,
            space=config.network or "",
            device_class=draft.device_class,
            avoid=attempt.avoid,
            requested=draft.selected.requested,
            replica=replica,
            mac=mac,
            node_index=local.node_index,
            is_running=attempt.is_running,
        )
        given = await self._ipam.allocate(ask)
        link = replace(config.interface, addresses=(*config.interface.addresses, *given.addresses))
        if keeps_mac and given.mac:
            link = replace(link, hardware_addr=given.mac)
        return narrowed(replace(config, interface=link), given.addresses.values())


async def _require_unreserved(attempt: Attempt, draft: Draft, wanted: Wanted) -> None:
    if any(wanted) and not attempt.is_running:
        await attempt.classes.require_unreserved(draft.device.name, wanted, draft.selected.of_class)
