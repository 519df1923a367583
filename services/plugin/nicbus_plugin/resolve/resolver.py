"""From a claim's allocation to what netagent prepares: configs, profiles and IPAM addresses."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nicbus import DRIVER, dranet
from nicbus.base import context
from nicbus.base.attributes import Attribute
from nicbus.bus import subjects
from nicbus.bus.messages import (
    Allocation,
    ClaimState,
    Code,
    Device,
    Empty,
    Hold,
    Holds,
    ListClaims,
    Ref,
    Refused,
    Sandbox,
)
from nicbus.config import check, multi_device
from nicbus.config.faults import ConfigError
from nicbus.config.merge import merge
from nicbus.config.model import Config
from nicbus.config.sections import bond
from nicbus.config.select import Selected
from nicbus.config.tenants import Limits
from nicbus.kube.claims import Claim, Result
from nicbus.kube.client import Api
from nicbus.kube.locks import Replica
from nicbus.kube.objects import ref_of
from nicbus.kube.quantity import parse_quantity
from nicbus.networks.reserved import Wanted, range_faults
from nicbus.providers.facade import Providers
from nicbus.service.service import Service
from nicbus_plugin.ipam import HOLD_KIND as ADDRESS
from nicbus_plugin.ipam import Allocator
from nicbus_plugin.ipam.local_ranges import LocalRanges
from nicbus_plugin.lifecycle.configs import forbidden, refuse, user_configs
from nicbus_plugin.lifecycle.needs import grants
from nicbus_plugin.lifecycle.timing import REQUEST_S
from nicbus_plugin.resolve import cluster_subnets, rails
from nicbus_plugin.resolve.classes import Classes
from nicbus_plugin.resolve.inventory import Devices


def _bandwidth_bps(result: Result) -> int:
    capacity = result.consumed_capacity
    return parse_quantity(capacity.get("bandwidth", capacity.get(f"{DRIVER}/bandwidth", 0)))


def _asks_others(selected: Selected, config: Config) -> bool:
    """Whether resolving it needs a provider, IPAM, the classes or the cluster's subnets."""
    link = selected.of_claim.interface
    is_checked = link.addresses or link.hardware_addr or cluster_subnets.matters_to(config)
    return bool(is_checked or config.profile or (config.ipam and config.ipam.ranges))


def _prepared(state: ClaimState | None, results: Sequence[Result]) -> tuple[Allocation, ...]:
    """The journal's allocations, if netagent has prepared these very devices."""
    if state and state.phase in ("prepared", "attached"):
        return state.allocations if grants(state.allocations) == grants(results) else ()
    return ()


def _with_profile(answer: Config, config: Config, selected: Selected) -> Config:
    """A profile that the claim chose can't turn off the probe, as the claim itself can't."""
    if selected.of_claim.profile and answer.ipam:
        answer = replace(answer, ipam=replace(answer.ipam, conflict_detection=None))
    return merge(answer, config)


class _Attempt(NamedTuple):
    """What a claim's devices have in common."""

    claim: Ref
    held: tuple[Hold, ...]
    avoid: Collection[str]
    intend: Callable[[Hold], Awaitable[None]]
    is_running: bool  # Its pod was, before nicbus knew the claim.
    classes: Classes


class Resolver:
    """Calls for one claim must not overlap. Its methods raise Refused and ApiError."""

    def __init__(
        self,
        service: Service,
        devices: Devices,
        providers: Providers,
        ipam: Allocator,
        ranges: LocalRanges,
        api: Api,
    ) -> None:
        self._api = api
        self._bus, self._settings = service.bus, service.settings
        self._devices, self._providers, self._ipam = devices, providers, ipam
        self._ranges = ranges
        self._cluster_subnets = cluster_subnets.ClusterSubnets(api, self._settings)
        self._limits = Limits.of(self._settings.claim_fields, self._settings.reserved_subnets)

    async def allocations(
        self,
        claim: Claim,
        avoid: Collection[str],
        running_in: Sandbox | None,
        on_hold: Callable[[], object] = tuple,
    ) -> tuple[Allocation, ...]:
        """`avoid` has addresses found in use. DraNet may have left devices in `running_in`.

        `on_hold` is called before an address or a profile is taken.
        """

        async def intend(*holds: Hold) -> None:
            on_hold()
            await self._journal(subjects.INTEND, Holds(claim=ref, holds=holds))

        ref, results, configs = ref_of(claim), claim.to_attach(), user_configs(claim, self._limits)
        is_running = running_in is not None
        found = [(result, await self._device(result.device, running_in)) for result in results]
        shared = {result.request for result, device in found if device.use == "share"}
        if not is_running and (errors := forbidden(configs, shared)):
            if prepared := _prepared(await self._journalled(ref), results):
                return prepared
            refuse(errors)
        found.sort(
            key=lambda pair: (rails.order(pair[1].name, pair[1].attributes), pair[0].share_id)
        )
        # Of two interfaces on one subnet, the kernel sends by the one that was attached first.
        found.sort(key=lambda pair: list(configs).index(pair[0].request))
        layers, indexes, seen = [], [], Counter[str]()
        for result, device in found:
            indexes.append(seen[result.request])
            seen[result.request] += 1
            own = multi_device.named(configs[result.request].config, result.request, indexes[-1])
            layers.append(merge(await self._providers.config_for(device), own))
        selections = [configs[result.request] for result, _ in found]
        asks_others = any(map(_asks_others, selections, layers))
        state = await self._journalled(ref) if asks_others else None
        if not avoid and (prepared := _prepared(state, results)):
            return prepared  # A repeat asks no provider again, and meets no newer class or rule.
        if state and state.phase == "released":
            # A request to free an address may still arrive, so that lock must not be used again.
            for hold in (one for one in state.holds if one.kind == ADDRESS):
                await self._ipam.unlock(ref, hold, may_stick=True)
        is_sticky = any(config.ipam and config.ipam.sticky for config in layers)
        replica = await self._ipam.holders.replica_of(claim) if is_sticky else None
        classes = Classes(self._api, self._bus, self._settings.node_name)
        attempt = _Attempt(ref, state.holds if state else (), avoid, intend, is_running, classes)
        allocations = []
        for (result, device), index, (config, is_further_port) in zip(
            found, indexes, bond.assign_ports(layers), strict=True
        ):
            selected = configs[result.request]
            if is_further_port:
                selected = replace(selected, requested=(), class_checks=())
            names_mac = selected.of_claim.interface.hardware_addr and not is_running
            sticks_to = replica and replica.part(f"{result.request} {index}")
            allocations.append(
                Allocation(
                    request=result.request,
                    pool=result.pool,
                    device=result.device,
                    share_id=result.share_id,
                    config=await self._finish(attempt, result, device, config, selected, sticks_to),
                    bandwidth_bps=_bandwidth_bps(result),
                    class_checks=selected.class_checks,
                    attributes=self._attributes(device),
                    pod_claim_name=claim.metadata.annotations.pod_claim_name,
                    allows_duplicates=selected.allows_duplicates,
                    is_further_port=is_further_port,
                    class_gateways=await classes.gateways(device.name) if names_mac else (),
                )
            )
        add_subnets = self._cluster_subnets.added_to
        return tuple([await add_subnets(each, is_running=is_running) for each in allocations])

    async def _require_unlocked(self, claim: Ref, device: Device, cidrs: Collection[str]) -> None:
        """A fixed address may not be one that a pool has given out."""
        if lock := await self._ipam.holder_of(claim, cidrs):
            state = await self._journalled(claim)
            if not (state and state.phase == "attached"):  # Else the pod had it first.
                raise Refused(
                    Code.UNAVAILABLE,
                    f"device {device.name}: interface.addresses has {lock.address}, which IPAM has "
                    f"given to {lock.holder}: use another, or wait until it is free. If their "
                    "networks are separate, set ipam.conflictDetection: false in the DeviceClass",
                )

    def _attributes(self, device: Device) -> dict[str, Attribute]:
        return device.attributes | (self._providers.attributes_for(device) or {})

    async def _journalled(self, claim: Ref) -> ClaimState | None:
        found = await self._bus.request(subjects.LIST, ListClaims(uid=claim.uid), REQUEST_S)
        return next(iter(found.claims), None)

    async def release(self, claim: Ref, hold: Hold) -> None:
        if hold.kind == ADDRESS:
            await self._ipam.release(claim, hold)
        else:
            await self._providers.release_profile(claim, hold)
        await self._journal(subjects.FORGET, Holds(claim=claim, holds=(hold,)))

    async def _journal(self, call: subjects.Call[Holds, Empty], holds: Holds) -> None:
        """Wait for a slow disk, within the deadline: a new attempt would only write again."""
        while True:
            try:
                await self._bus.request(call, holds, REQUEST_S)
            except Refused as refusal:
                if refusal.code != Code.PENDING or context.remaining_s() < REQUEST_S:
                    raise
            else:
                return

    async def _device(self, name: str, running_in: Sandbox | None) -> Device:
        device = await self._devices.get(name)
        if running_in:
            device = device or Device(name=name)
            return dranet.as_recorded(device, self._settings.db_path, running_in.pod.uid)
        if device:
            return device
        raise Refused(
            Code.UNAVAILABLE,
            f"device {name} is missing from the node. The pod starts once it is back; "
            "to be given another, delete the pod and its claim",
        )

    async def _finish(
        self,
        attempt: _Attempt,
        result: Result,
        device: Device,
        config: Config,
        selected: Selected,
        replica: Replica | None,
    ) -> Config:
        claim, held, avoid, intend, is_running, classes = attempt

        async def require_unreserved(wanted: Wanted) -> None:
            if any(wanted) and not is_running:
                await classes.require_unreserved(device.name, wanted, selected.of_class)

        own = selected.of_claim
        with context.about(device=device.name):
            fixed = [cidr for cidr in own.interface.addresses if cidr in config.interface.addresses]
            await require_unreserved(Wanted(fixed, profile=own.profile))
            has_own_ranges = selected.has_own_ranges
            if config.profile:
                answer = await self._providers.allocate_profile(claim, device, config, intend)
                config = _with_profile(answer, config, selected)
                if own.profile and own.profile != selected.of_class.profile:
                    await require_unreserved(Wanted(answer.interface.addresses))
                    has_own_ranges |= bool(answer.ipam and answer.ipam.ranges)
            if config.interface.vrf:
                # The user's own clash is refused earlier. One with a provider they can't mend.
                config = replace(config, rules=())
            try:
                config = await self._ranges.for_device(config, device, self._attributes(device))
                config = check.finish(config)
                ranges = config.ipam.ranges if config.ipam and has_own_ranges else ()
                if not is_running and (faults := list(range_faults(ranges, self._limits))):
                    raise ConfigError(faults)
            except ConfigError as error:
                message = f"the config for device {device.name} is invalid: {error}"
                raise Refused(Code.INVALID, message) from None
            await require_unreserved(Wanted(ranges=ranges))
            if config.interface.addresses and not (selected.allows_duplicates or is_running):
                await self._require_unlocked(claim, device, config.interface.addresses)
            if config.ipam and config.ipam.ranges:
                slot = "/".join(filter(None, [result.request, result.device, result.share_id]))
                taken = await self._ipam.allocate(
                    claim,
                    slot,
                    config.ipam,
                    held,
                    intend,
                    avoid=avoid,
                    requested=selected.requested,
                    replica=replica if config.ipam.sticky else None,
                )
                link = replace(config.interface, addresses=(*config.interface.addresses, *taken))
                config = replace(config, interface=link)
        return config
