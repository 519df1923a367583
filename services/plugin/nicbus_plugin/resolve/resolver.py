"""From a claim's allocation to what netagent prepares: one Allocation for each device."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from msgspec.structs import replace

from nicbus import DRIVER
from nicbus.base.tasks import do_nothing
from nicbus.bus.claim_messages import Allocation, ClaimState, Hold
from nicbus.bus.messages import Code, Device, Ref, Refused, Sandbox
from nicbus.config import multi_device
from nicbus.config.merge import merge
from nicbus.config.sections import bond, dhcp_hostname
from nicbus.config.sections.class_options import namespace_faults
from nicbus.config.select import Selected
from nicbus.config.tenants import Limits
from nicbus.kube.claims import Claim, Result
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import ref_of
from nicbus.kube.quantity import parse_quantity
from nicbus.networks.classes import allocated_entries, digest_of
from nicbus.providers.facade import Providers
from nicbus.service.service import Service
from nicbus_plugin.ipam import HOLD_KIND as ADDRESS
from nicbus_plugin.ipam import Allocator
from nicbus_plugin.ipam.local_ranges import LocalRanges
from nicbus_plugin.ipam.lock_reading import LockReading
from nicbus_plugin.ipam.repairs import holds_of
from nicbus_plugin.lifecycle.configs import forbidden, refuse, user_configs
from nicbus_plugin.lifecycle.needs import grants
from nicbus_plugin.resolve import cluster_subnets, macs, network_addresses, rails
from nicbus_plugin.resolve.classes import Classes
from nicbus_plugin.resolve.completion import Attempt, Completion, Draft
from nicbus_plugin.resolve.early_steps import EarlySteps
from nicbus_plugin.resolve.inventory import Devices
from nicbus_plugin.resolve.journal import Journal
from nicbus_plugin.resolve.newer_classes import with_present_classes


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
        has_its_locks: Callable[[ClaimState], Awaitable[bool]],
    ) -> None:
        self._api, self._bus, self._settings = api, service.bus, service.settings
        self._devices, self._providers, self._ipam = devices, providers, ipam
        self._journal, self._has_its_locks = Journal(service.bus), has_its_locks
        self._limits = Limits.of(self._settings.claim_fields, self._settings.reserved_subnets)
        self._completion = Completion(providers, ipam, ranges, self._journal, self._limits)
        self._cluster_subnets = cluster_subnets.ClusterSubnets(api, self._settings)

    async def allocations(
        self,
        claim: Claim,
        avoid: Collection[str],
        running_in: Sandbox | None,
        on_hold: Callable[[], object] = do_nothing,
        *,
        has_failed: bool = False,
        was_prepared: bool = False,
    ) -> tuple[Allocation, ...]:
        """`avoid` has addresses found in use. DraNet may have left devices in `running_in`.

        `on_hold` is called before an address or a profile is taken.
        """
        is_newer = False
        if was_prepared and (entry := await self._journal.entry(ref_of(claim))):
            # The allocation's own config must not take the place of the newer one.
            is_newer = any(allocation.newer_class_digest for allocation in entry.allocations)
            if is_newer and not avoid and (prepared := await self._still_good(entry, claim)):
                return prepared
        if running_in:  # A pod that runs keeps the config that it started with.
            has_failed = any(
                entry.data and entry.data.class_digest for entry in claim.status.devices
            )
        elif not was_prepared:  # The plugin may have restarted since it refused the claim.
            has_failed |= any(claim.status_of(result).refusal for result in claim.to_attach())
        classes = Classes(self._api, self._bus, self._settings.node_name, self._ipam.classes)
        present = claim
        if has_failed or is_newer:
            with contextlib.suppress(ApiError, Refused):  # The allocation's config may do.
                present = await with_present_classes(claim, classes)
        is_first = not (has_failed or was_prepared or running_in)
        early = EarlySteps(self._bus, ref_of(claim), is_first_attempt=is_first)
        return await self._resolve(claim, present, avoid, running_in, on_hold, classes, early)

    async def _resolve(
        self,
        allocated: Claim,
        claim: Claim,
        avoid: Collection[str],
        running_in: Sandbox | None,
        on_hold: Callable[[], object],
        classes: Classes,
        early: EarlySteps,
    ) -> tuple[Allocation, ...]:
        """`claim` is `allocated`, or the same with its classes' present configs."""
        ref, results, configs = ref_of(claim), claim.to_attach(), user_configs(claim, self._limits)
        is_running = running_in is not None
        closed, errors = _closed_classes(claim, configs), forbidden(configs)
        if not is_running and (closed or errors):
            if prepared := _already_prepared(await self._journal.entry(ref), results):
                return prepared
            if closed:
                raise Refused(Code.INVALID, ". Also, ".join(closed))
            refuse(errors)

        devices = [(result, await self._device(result.device, running_in)) for result in results]
        drafts = await self._drafts(claim, devices, configs)
        if running_in:
            from nicbus_plugin.resolve.dranet_pods import with_its_link

            drafts = [with_its_link(draft, self._settings.db_path, running_in) for draft in drafts]
        by_cloud = [self._has_cloud_profile(draft, running_in) for draft in drafts]
        asks_others = any(by_cloud) or any(map(_asks_others, drafts))
        locks = LockReading(cidr for draft in drafts for cidr in draft.config.interface.addresses)
        early.read(drafts, classes, locks, self._ipam.locks)
        entry = await self._journal.entry(ref) if asks_others else None
        if entry and not avoid and (prepared := await self._still_good(entry, claim)):
            return prepared  # A repeat asks no provider again, and meets no newer class or rule.
        drafts = [
            await self._with_cloud_profile(draft, running_in) if has_profile else draft
            for draft, has_profile in zip(drafts, by_cloud, strict=True)
        ]
        if entry and entry.phase == "released":
            # A request to free an address may still arrive, so that lock must not be used again.
            for held in holds_of(entry):
                await self._ipam.unlock(held, may_stick=True)

        async def intend(*holds: Hold) -> None:
            on_hold()
            await self._journal.intend(ref, *holds)

        is_sticky = any(draft.config.ipam and draft.config.ipam.sticky for draft in drafts)
        member = await self._ipam.holders.member_of(claim) if is_sticky else None
        holds = entry.holds if entry else ()
        attempt = Attempt(
            ref, holds, avoid, intend, is_running, member, classes, locks, early.probe
        )
        allocations = await self._complete_all(attempt, claim, drafts)
        if claim is allocated:
            return allocations
        return tuple(_marked_if_newer(allocation, allocated, claim) for allocation in allocations)

    async def _still_good(self, entry: ClaimState, claim: Claim) -> tuple[Allocation, ...]:
        """What netagent has prepared, unless another has taken an address that no pod has yet."""
        prepared = _already_prepared(entry, claim.to_attach())
        is_idle = prepared and entry.phase == "prepared" and entry.holds
        return () if is_idle and not await self._has_its_locks(entry) else prepared

    async def release(self, claim: Ref, hold: Hold) -> None:
        if hold.kind == ADDRESS:
            await self._ipam.release(claim, hold)
        else:
            await self._providers.release_profile(claim, hold)
        await self._journal.forget(claim, hold)

    async def _device(self, name: str, running_in: Sandbox | None) -> Device:
        device = await self._devices.get(name)
        if running_in:
            from nicbus.dranet.records import as_recorded  # Few nodes ever adopt a device.

            device = device or Device(name=name)
            return as_recorded(device, self._settings.db_path, running_in.pod.uid)
        if device:
            return device
        raise Refused(
            Code.UNAVAILABLE,
            f"device {name} is missing from the node. The pod starts once it is back; "
            "to be given another, delete the pod and its claim",
        )

    async def _drafts(
        self,
        claim: Claim,
        devices: Sequence[tuple[Result, Device]],
        configs: Mapping[str, Selected],
    ) -> list[Draft]:
        """In the order of attaching: by request, and then by rail."""
        requests = list(configs)

        def attach_order(pair: tuple[Result, Device]) -> tuple[int, rails.Order, str]:
            # Of two interfaces on one subnet, the kernel sends by the one that was attached first.
            result, device = pair
            rail = rails.order(device.name, device.attributes)
            return requests.index(result.request), rail, result.share_id

        drafts, counts = [], Counter[str]()
        for result, device in sorted(devices, key=attach_order):
            selected, position = configs[result.request], counts[result.request]
            counts[result.request] += 1
            named = multi_device.named(selected.config, result.request, position)
            config = merge(await self._providers.config_for(device), named)
            attributes = device.attributes | (self._providers.attributes_for(device) or {})
            device_class = claim.class_of(result.request)
            drafts.append(
                Draft(result, device_class, device, attributes, position, selected, config)
            )
        return drafts

    def _has_cloud_profile(self, draft: Draft, running_in: Sandbox | None) -> bool:
        """A device that a running pod has taken whole stays there, whatever its cloud says."""
        may_be_child = draft.device.if_index or draft.config.interface.type == "IPVLAN"
        if running_in and not may_be_child:
            return False
        return self._providers.has_cloud_profile(draft.device, draft.config)

    async def _with_cloud_profile(self, draft: Draft, running_in: Sandbox | None) -> Draft:
        config = await self._providers.with_cloud_profile(draft.device, draft.config)
        if running_in is None:
            return draft._replace(config=config)
        from nicbus_plugin.resolve.dranet_pods import with_its_addresses

        return with_its_addresses(draft._replace(config=config), self._settings.db_path, running_in)

    async def _complete_all(
        self, attempt: Attempt, claim: Claim, drafts: Sequence[Draft]
    ) -> tuple[Allocation, ...]:
        ports = bond.assign_ports([draft.config for draft in drafts])
        allocations = []
        for draft, (config, is_further_port) in zip(drafts, ports, strict=True):
            if is_further_port:
                selected = replace(draft.selected, requested=(), class_checks=())
                draft = draft._replace(selected=selected)
            allocation = await self._allocation(attempt, claim, draft._replace(config=config))
            allocation = replace(allocation, is_further_port=is_further_port)
            of_class = draft.selected.of_class
            allocations.append(
                await network_addresses.added_to(allocation, of_class, attempt.classes)
            )
        with_subnets = [
            await self._cluster_subnets.added_to(allocation, is_running=attempt.is_running)
            for allocation in allocations
        ]
        return tuple(with_subnets)

    async def _allocation(self, attempt: Attempt, claim: Claim, draft: Draft) -> Allocation:
        pod = next(iter(claim.pod_names), claim.metadata.name)
        draft = draft._replace(
            config=dhcp_hostname.for_pod(draft.config, claim.metadata.namespace, pod)
        )
        result, selected = draft.result, draft.selected
        bare = draft.allocation(draft.config)
        names_mac = selected.of_claim.interface.hardware_addr and not attempt.is_running
        mac = draft.config.interface.hardware_addr
        if names_mac and mac and not selected.allows_duplicates:
            await macs.require_unused(self._api, attempt.classes, bare, mac)
        class_digest = digest_of(allocated_entries(claim, result.request))
        return replace(
            bare,
            config=await self._completion.complete(attempt, draft),
            bandwidth_bps=_bandwidth_bps(result),
            class_checks=selected.class_checks,
            class_digest=class_digest if selected.class_checks else "",
            attributes=draft.attributes,
            pod_claim_name=claim.metadata.annotations.pod_claim_name,
            allows_duplicates=selected.allows_duplicates,
            class_gateways=await attempt.classes.gateways(draft.device.name) if names_mac else (),
        )


def _closed_classes(claim: Claim, configs: Mapping[str, Selected]) -> list[str]:
    """A sentence for each class that the claim's namespace may not use."""
    faults = (
        namespace_faults(selected.of_class, claim.class_of(request), claim.metadata.namespace)
        for request, selected in configs.items()
    )
    return list(dict.fromkeys(str(fault) for of_request in faults for fault in of_request))


def _marked_if_newer(allocation: Allocation, allocated: Claim, present: Claim) -> Allocation:
    was, now = (digest_of(allocated_entries(c, allocation.request)) for c in (allocated, present))
    return allocation if was == now else replace(allocation, newer_class_digest=now)


def _bandwidth_bps(result: Result) -> int:
    capacity = result.consumed_capacity
    return parse_quantity(capacity.get("bandwidth", capacity.get(f"{DRIVER}/bandwidth", 0)))


def _asks_others(draft: Draft) -> bool:
    """Whether completing the draft needs a provider, IPAM, the classes or the cluster's subnets."""
    link, config = draft.selected.of_claim.interface, draft.config
    is_checked = link.addresses or link.hardware_addr or cluster_subnets.matters_to(config)
    return bool(is_checked or config.profile or (config.ipam and config.ipam.ranges))


def _already_prepared(
    entry: ClaimState | None, results: Sequence[Result]
) -> tuple[Allocation, ...]:
    """The journal's allocations, if netagent has prepared these very devices."""
    if entry and entry.phase in ("prepared", "attached"):
        return entry.allocations if grants(entry.allocations) == grants(results) else ()
    return ()
