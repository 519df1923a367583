"""Builds the plugin, all but its sockets. `main` adds those, and the simulator adds models."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attachment
from nicbus.bus.messages import Ref
from nicbus.kube.claims import Claim
from nicbus.kube.client import Api
from nicbus.kube.pods import Pod
from nicbus.kube.watch import Watch
from nicbus.providers.facade import Providers
from nicbus.service.service import Job, Service
from nicbus_plugin import early_attach
from nicbus_plugin.containers.cdi import Specs
from nicbus_plugin.effects.checkpoint import Checkpoint
from nicbus_plugin.effects.driver import Driver
from nicbus_plugin.effects.operations import ListSandboxes, Operations
from nicbus_plugin.effects.status import Statuses
from nicbus_plugin.folders import OpenFolder
from nicbus_plugin.ipam import Allocator
from nicbus_plugin.ipam.comparison import Comparison
from nicbus_plugin.ipam.local_ranges import LocalRanges
from nicbus_plugin.ipam.node_index import ThisNode
from nicbus_plugin.lifecycle import inputs, start_guards
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.nri.hooks import Hooks
from nicbus_plugin.policy.gate import PolicyGate
from nicbus_plugin.resolve import pool_reports
from nicbus_plugin.resolve.class_reports import ClassReports
from nicbus_plugin.resolve.inventory import Devices
from nicbus_plugin.resolve.journal import Journal
from nicbus_plugin.resolve.resolver import Resolver

if TYPE_CHECKING:
    from nicbus_plugin.effects.readiness_gate import ReadinessGates


class Plugin:
    def __init__(
        self,
        service: Service,
        api: Api,
        providers: Providers,
        open_folder: OpenFolder,
        list_sandboxes: ListSandboxes,
        identify_runtime: Callable[[], str],
    ) -> None:
        settings, self._service, self._api = service.settings, service, api
        refuses_unlisted = settings.unlisted_claims == "refuse"
        node = Node(settings.node_name, settings.reconcile_interval, refuses_unlisted)
        node.enforces_policy = settings.network_policy
        policy = PolicyGate(service, api, self._post)
        journal = Journal(service.bus)
        self.devices = devices = Devices(service)
        statuses = Statuses(api, settings.node_name, node.has_staying_pod)
        ipam = Allocator(api, settings.node_name, journal.claim_uids)
        this_node = ThisNode(api, settings.node_name, ipam.locks, ipam.classes)
        comparison = Comparison(
            api,
            ipam,
            this_node,
            journal.entries,
            service.failures,
            lambda: pool_reports.keep_reporting(api, service.bus),
        )
        ranges = LocalRanges(service.bus, this_node)
        resolver = Resolver(
            service, devices, providers, ipam, ranges, api, comparison.has_its_locks
        )
        self._watch = Watch(
            api,
            "/api/v1/pods",
            Pod,
            field_selector=f"spec.nodeName={settings.node_name}",
            on_change=self._pod_changed,
            on_state=self._watch_changed,
        )
        operations = Operations(
            service.bus, api, resolver, statuses, policy, self._watch.read_now, list_sandboxes
        )
        self.driver = driver = Driver(
            node,
            operations.run,
            Checkpoint(settings.run_dir, open_folder),
            Specs(settings, open_folder, self._find_pod),
            statuses,
            service.failures,
            policy.carry_out,
        )
        if settings.network_status:
            from nicbus_plugin.effects.network_status import NetworkStatuses

            driver.on_attached = NetworkStatuses(api).report
        driver.on_cdi_seen = self._report_cdi
        self.hooks = Hooks(driver, self._find_pod, identify_runtime)
        self.sandbox_networked = functools.partial(early_attach.announce, driver, self._find_pod)
        devices.on_change.append(lambda: providers.set_devices([*(devices.by_name or {}).values()]))
        devices.on_change.append(lambda: driver.post(inputs.InventoryChanged()))
        devices.on_return.append(lambda: driver.post(inputs.NetagentReturned()))
        devices.on_return.append(policy.on_netagent_returned)
        service.bus.serve(claim_subjects.GET_HOLDER, ipam.answer)
        self._early_attaches = operations.early_attaches
        service.bus.on_connect(self._early_attaches.forget_all)
        service.bus.follow(claim_subjects.ATTACHMENT, self._attachment_changed)
        service.check("api-server", False, self._watch.last_error, required=False)
        self.runtime_changed(False, "not connected yet")
        self.jobs: dict[str, Job] = {
            "lifecycle": driver.run,
            "pods": self._watch.run,
            "inventory": devices.run,
            "class reports": ClassReports(api, service.bus, settings.node_name, devices).run,
            "locks": lambda: comparison.run(settings.reconcile_interval),
            "freed addresses": lambda: ipam.releases.run(
                lambda: driver.post(inputs.AddressFreed())
            ),
        }

    async def prepare(self, ref: Ref) -> Claim:
        claim: Claim = await self.driver.ask(
            lambda call: inputs.KubeletPrepare(ref, call),
            lambda call: inputs.KubeletHungUp(ref, call),
        )
        return claim

    async def unprepare(self, ref: Ref) -> None:
        await self.driver.ask(
            lambda call: inputs.KubeletUnprepare(ref, call),
            lambda call: inputs.KubeletHungUp(ref, call),
        )

    async def confirm_unprepared(self, ref: Ref) -> None:
        """Raises Refused if a pod has joined the claim since its unprepare. It never waits."""
        await self.driver.ask(lambda call: inputs.KubeletLastLook(ref, call))

    def kubelet_registered(self) -> None:
        self.driver.post(inputs.KubeletRegistered())

    def runtime_changed(self, ok: bool, message: str) -> None:
        """The lifecycle hears of a new connection by its Synchronize."""
        if not ok:
            self.driver.post(inputs.RuntimeLost(message))
        self._service.check("nri", ok, message)

    def _post(self, event: inputs.Input) -> None:
        self.driver.post(event)

    def _attachment_changed(self, attachment: Attachment) -> None:
        self._early_attaches.forget(attachment.claim)
        self.driver.post(attachment)

    def _report_cdi(self) -> None:
        node = self.driver.node
        if not node.is_cdi_off:
            self._service.check("cdi", True, "it has not been seen off since the runtime restarted")
        elif node.refuses_unlisted:
            self._service.check("cdi", False, f"new pods are refused, as {start_guards.CDI_OFF}")
        else:
            message = "it is off in the runtime, which --unlisted-claims=allow accepts"
            self._service.check("cdi", True, message)

    @functools.cached_property
    def _gates(self) -> "ReadinessGates":
        """Made for the first pod that has the gate, so that other nodes pay nothing."""
        from nicbus_plugin.effects.readiness_gate import ReadinessGates

        gates = ReadinessGates(self._api, self.driver.node)
        self.driver.on_settled = gates.look_soon
        return gates

    def _find_pod(self, uid: str) -> Pod | None:
        return self._watch.items.get(uid)

    def _pod_changed(self, before: Pod | None, after: Pod | None) -> None:
        if pod := after or before:
            if pod.has_network_gate:
                self._gates.pod_changed(pod, is_deleted=after is None)
            self.driver.post(inputs.PodChanged(pod, is_deleted=after is None))

    def _watch_changed(self) -> None:
        is_current = self._watch.current.is_set()
        self._service.check("api-server", is_current, self._watch.last_error, required=False)
        self.driver.post(inputs.WatchChanged(frozenset(self._watch.items) if is_current else None))
