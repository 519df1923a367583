"""`nicbus netagent`."""

import asyncio
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NoReturn

from nicbus import dranet
from nicbus.base.errors import Fatal
from nicbus.base.reasons import Reason
from nicbus.bus import claim_subjects, subjects
from nicbus.bus.messages import AskInventory, Inventory, Unhealthy
from nicbus.service.service import Service
from nicbus.service.start import run_service
from nicbus_netagent import link_networks
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.seams import Kernel
from nicbus_netagent.claims.server import ClaimServer
from nicbus_netagent.device_metrics import DeviceMetrics
from nicbus_netagent.discovery import Discovery
from nicbus_netagent.discovery.feed import InventoryFeed
from nicbus_netagent.journal.database import Journal, JournalError, open_journal
from nicbus_netagent.kernel import version
from nicbus_netagent.linux.children import LinuxChildren
from nicbus_netagent.linux.error_counters import LinuxErrorCounters
from nicbus_netagent.linux.filters import LinuxFilters
from nicbus_netagent.linux.host_probes import LinuxHostProbes
from nicbus_netagent.linux.leases import LinuxLeases
from nicbus_netagent.linux.mover import LinuxMover
from nicbus_netagent.linux.namespaces import LinuxNamespaces
from nicbus_netagent.linux.pod_links import LinuxPodLinks
from nicbus_netagent.linux.pod_wire import LinuxPodWire
from nicbus_netagent.monitor.claim_monitor import ClaimMonitor
from nicbus_netagent.monitor.degradation import Degradation
from nicbus_netagent.monitor.foreign_changes import ForeignChanges
from nicbus_netagent.monitor.overdue import Overdue
from nicbus_netagent.monitor.seams import PodKernel
from nicbus_netagent.monitor.watch import NetworkCheck
from nicbus_netagent.switches.follow import Switches
from nicbus_netagent.verify.linux import LinuxPinger
from nicbus_netagent.verify.reachability import Verify
from nicbus_netagent.vf_counts import VfCounts

WORKER_THREADS = 12
_EVENT_LEAVES_S = 2.0


class Netagent:
    def __init__(self, service: Service, journal: Journal) -> None:
        self._service, self._journal = service, journal
        self._foreign_changes = ForeignChanges(service.failures)
        try:
            version.require_supported()
            self._discovery = Discovery(
                service.settings, self._devices_changed, self._health_changed
            )
            self._switches = Switches(self._discovery, journal)
            self._monitor, self.server = self._make_claim_logic()
            self._vf_counts = VfCounts(service, self._discovery, self.server)
        except (ValueError, OSError) as error:
            raise Fatal(str(error)) from None
        self._discovery.on_host_change = self._monitor.host_changed
        self._feed = InventoryFeed(service.bus, self._discovery, journal, self.server.store.boot_id)
        service.finish = self.server.finish
        service.claims, service.devices = self.server.claims, self._feed.verdicts
        places = service.settings.run_dir, service.settings.sysfs_root
        metrics = DeviceMetrics(self.server.store, self._discovery, self.filters, *places)
        service.more_metrics = metrics.render
        service.check("devices", False, self.server.waiting_for)
        service.bus.serve(subjects.GET_INVENTORY, self._get_inventory)
        service.bus.serve(
            claim_subjects.GET_NETWORK, partial(link_networks.answer, self.server, self._discovery)
        )

    def _make_claim_logic(self) -> tuple[ClaimMonitor, ClaimServer]:
        """Put it together on the real kernel. The simulator does the same on its models."""
        settings, journal, discovery = self._service.settings, self._journal, self._discovery
        namespaces = LinuxNamespaces(settings.run_dir)
        self.filters = LinuxFilters(namespaces)
        mover = LinuxMover(settings, namespaces, self._foreign_changes.on_restored)
        kernel = Kernel(namespaces, mover, LinuxHostProbes(settings), self.filters)
        pod_kernel = PodKernel(
            LinuxPodLinks(namespaces),
            LinuxPodWire(namespaces, self._switches),
            LinuxLeases(settings, namespaces),
            LinuxChildren(namespaces),
        )
        agent = Agent(self._service, journal, kernel, discovery)
        error_counters = LinuxErrorCounters(namespaces, settings.sysfs_root)
        verify = Verify(agent, journal, LinuxPinger(namespaces), discovery)
        self._overdue = Overdue(agent, discovery, verify.failing_since)
        verify.on_change = self._overdue.look_again
        checks: list[NetworkCheck] = [
            Degradation(agent, journal, discovery, error_counters),
            self._overdue,
            verify,
        ]
        monitor = ClaimMonitor(agent, pod_kernel, checks)
        return monitor, ClaimServer(agent, monitor)

    def _health_changed(self, name: str, fault: Unhealthy | None) -> None:
        self._monitor.health_changed(name, fault)
        self._overdue.health_changed(name, fault)

    def _devices_changed(self) -> None:
        self._feed.changed()
        self._vf_counts.devices_changed.set()

    async def _get_inventory(self, ask: AskInventory) -> Inventory:
        await self.server.require_started()
        await self._vf_counts.follow_labels(ask.node_labels)
        return await self._feed.answer(ask)

    async def run(self) -> NoReturn:
        server = self.server
        while dranet.is_live(self._service.settings):
            server.waiting_for = "DraNet is still running on this node: nicbus waits for it to stop"
            self._service.check("devices", False, server.waiting_for)
            await asyncio.sleep(0.5)
        await self._discovery.start()
        await self._vf_counts.apply()  # Before a PF that is to have VFs is offered whole.
        await server.start()
        self._service.check("devices", True)
        async with asyncio.TaskGroup() as group:
            group.create_task(self._discovery.run(), name="discovery")
            group.create_task(self._feed.run(), name="inventory")
            group.create_task(server.run(), name="claims")
            group.create_task(self._foreign_changes.run(), name="foreign changes")
            group.create_task(self._vf_counts.run(), name="VF counts")
            group.create_task(self._switches.run(), name="switches")
            group.create_task(self._switches.keep_saving(), name="saving switches")
        raise AssertionError("netagent's jobs do not return")

    async def exit_if_unmounted(self) -> NoReturn:
        """Only a new container gets the state folder mounted again, once the host's was deleted."""
        while not self._journal.is_in_spare:
            await self.server.store.until_next_check()
        await asyncio.sleep(_EVENT_LEAVES_S)
        raise Fatal("the state folder was deleted: exiting, to have it mounted anew")


async def serve(service: Service) -> None:
    if os.geteuid():
        raise Fatal("netagent moves links between namespaces, so it must run as root")
    # Each pod has a few sockets that follow it, and a container may start with room for 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    workers = ThreadPoolExecutor(WORKER_THREADS, thread_name_prefix="kernel")
    asyncio.get_running_loop().set_default_executor(workers)
    try:
        journal = open_journal(service.settings)
    except JournalError as error:
        raise Fatal(str(error)) from None
    for damage in journal.damage:
        service.failures.on_node(
            Reason.JOURNAL_CORRUPT,
            f"{damage}. Running pods keep their devices, but those may come back without their "
            "earlier addresses and settings: check them when the pods end",
        )
    netagent = Netagent(service, journal)
    # Work that is cut short here is finished from the journal at the next start.
    await service.run({"netagent": netagent.run, "state folder": netagent.exit_if_unmounted})
    await netagent.server.store.transition(required=False)  # The journal may have just vanished.
    netagent.filters.release_queues()


def main(argv: list[str]) -> int:
    return run_service("netagent", argv, serve)
