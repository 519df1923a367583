"""The product's plugin and netagent, each put together with models in place of its edges."""

import asyncio
import functools

from nicbus.base import context
from nicbus.bus import subjects
from nicbus.bus.messages import Check, Code, Refused, Status
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.seams import Kernel
from nicbus_netagent.claims.server import ClaimServer
from nicbus_netagent.monitor.claim_monitor import ClaimMonitor
from nicbus_netagent.monitor.seams import PodKernel
from nicbus_netagent.verify.reachability import Verify
from nicbus_plugin.containers import cdi
from nicbus_plugin.lifecycle import invariants
from nicbus_plugin.lifecycle.needs import grants
from nicbus_plugin.nri.connection import HANDSHAKE_S
from nicbus_plugin.nri.hooks import listed_sandboxes
from nicbus_plugin.wiring import Plugin
from tests.sim import bus, disk, profiles
from tests.sim.clock import Process
from tests.sim.cluster import api_client
from tests.sim.discovery import Discovery
from tests.sim.kernel.calls import Calls
from tests.sim.kubelet import Failure
from tests.sim.runtime import EVENTS, Connection, RuntimeFailure

KUBELET_BUDGET_S = 43
RUNTIME_BUDGET_S = 1.3
CHECK_ALL_EVERY = 32  # Inputs. After the others, what they touched is checked.


class Service:
    """Stands in for nicbus.service.Service. An Event is written as soon as it is raised."""

    def __init__(self, node, process):
        self.settings, self.failures = node.settings, self
        self.bus = bus.Client(node.bus, process, process.name)
        self.bus.serve(subjects.status(process.name), self._status)
        self._world, self._node = node.world, node
        self._process, self._checks = process, {}

    def check(self, name, ok, message="", *, required=True):
        self._checks[name] = Check(name, ok, message, required)
        if name == "cdi" and not ok:
            self._node.promises.offers.cdi_judged_off()

    async def _status(self, _ask):
        return Status(self._process.name, "", 0, 0, tuple(self._checks.values()))

    def on_pod(self, reason, subject, message):
        if not self._process.is_dead:
            self._world.record_event(reason, subject.name if subject else "", message)

    on_claim = on_pod

    def on_node(self, reason, message):
        self.on_pod(reason, None, message)


class Netagent:
    def __init__(self, node):
        self._world, self._node = node.world, node
        self.process = Process(node.clock, "netagent")
        self._server = None
        self.process.start(self._run())

    async def finish(self):
        if self._server:
            await self._server.finish()

    async def _run(self):
        world, node, process = self._world, self._node, self.process
        if node.disk.has_vanished:
            node.promises.restores.journal_lost()
        service = Service(node, process)
        discovery = Discovery(
            node,
            process,
            service.bus,
            lambda *verdict: monitor.health_changed(*verdict),
            lambda *changes: monitor.host_changed(*changes),
        )
        journal, calls = disk.Journal(node.disk, process), Calls(node, process)
        agent = Agent(service, journal, Kernel(calls, calls, calls, calls), discovery)
        verify = Verify(agent, journal, calls, discovery)
        monitor = ClaimMonitor(agent, PodKernel(calls, calls, calls, calls), [verify])
        self._server = server = ClaimServer(agent, monitor)
        await asyncio.sleep(0.05 + world.clock.chance.random() ** 4 * 2)
        discovery.start()
        await server.start()
        await server.run()
        raise AssertionError("netagent's job returned")


class _Touched(dict):
    """Notes the pods and claims that the lifecycle's steps have settled."""

    def __init__(self):
        self.settled = {}

    def __delitem__(self, owner):
        self.settled[owner] = self.pop(owner)


class PluginProgram:
    def __init__(self, node):
        self._world, self._node = node.world, node
        self.process = Process(node.clock, "plugin")
        self.plugin, self.was_registered, self._serving = None, False, asyncio.Lock()
        self._checked_step = 0
        self.process.start(self._run())

    async def _run(self):
        world, node, process = self._world, self._node, self.process
        saved = node.disk.files(node.settings.run_dir / "pods" / "needs")
        for pod in world.control_plane.by_uid.values():
            if pod.node is node and f"{pod.uid}.json" not in saved:
                pod.heard_at = None
        self._service = Service(node, process)
        self._service.check("kubelet", False, "it has not registered the plugin")
        self.plugin = plugin = Plugin(
            self._service,
            api_client.Client(world.api, process, node),
            profiles.Providers(world.profiles, process),
            functools.partial(disk.Folder, node.disk, process),
            self._list_sandboxes,
            lambda: str(node.runtime.starts),
        )
        plugin.driver.node.touched, process.after_step = _Touched(), self._check_state
        for job in plugin.jobs.values():
            process.start(job())
        node.kubelet.register_soon()
        await self._stay_connected()

    async def finish(self):
        if self.plugin:
            await self.plugin.driver.finish()

    def _check_state(self):
        if (node := self.plugin.driver.node).step != self._checked_step:
            self._checked_step = node.step
            invariants.check(node, node.touched.settled if node.step % CHECK_ALL_EVERY else None)
            node.touched.settled.clear()

    # The kubelet's side, as in kubelet/dra.py

    async def registered(self):
        self.was_registered = True
        self._service.check("kubelet", True)
        self.plugin.kubelet_registered()

    def lose_kubelet(self):
        if self.was_registered:
            self.process.call_soon(self._service.check, "kubelet", False)

    async def serve_kubelet(self, method, pod, claims):
        if self.plugin is None:
            raise ConnectionError
        call = self._world.record_call(method, [pod], ", ".join(claim.name for claim in claims))
        with context.request(KUBELET_BUDGET_S):
            answers = await asyncio.gather(*(self._answer(method, claim) for claim in claims))
            if method == "unprepare" and not any(answers):
                answers = [await self._confirm_unprepared(claim) for claim in claims]
        refusals = [answer.message for answer in answers if isinstance(answer, Refused)]
        self._node.record_answer(call, refusals)
        if refusals:
            raise Failure(refusals[0])
        return answers

    async def _confirm_unprepared(self, claim):
        try:
            return await self.plugin.confirm_unprepared(claim.ref)
        except Refused as refusal:
            return refusal

    async def _answer(self, method, claim):
        promises, began_at = self._node.promises, self._world.clock.now
        promises.reports.kubelet_call_began(method, claim)
        try:
            if method == "unprepare":
                answer = await self.plugin.unprepare(claim.ref)
            else:
                found = await self.plugin.prepare(claim.ref)
                answer = list(cdi.ids(claim.uid, grants(found.to_attach())).values())
        except Refused as refusal:
            answer = refusal
        promises.reports.kubelet_call_ended(method, claim, began_at, isinstance(answer, Refused))
        return answer

    # The runtime's side, as in nri/

    async def _stay_connected(self):
        runtime, pause_s = self._node.runtime, 0.02
        while True:
            connection = Connection(self)
            try:
                await runtime.call(runtime.accept, connection)
                pause_s = 0.02
            except ConnectionError:
                connection.close()
            while connection.is_open:
                await connection.closed.wait()
            async with self._serving:  # It reads the end of the file after the call in hand.
                self.plugin.runtime_changed(False, "the runtime closed the NRI connection")
            pause_s = min(pause_s * 1.5, 0.5)
            await asyncio.sleep(pause_s)

    async def _list_sandboxes(self):
        runtime = self._node.runtime
        try:
            async with asyncio.timeout(HANDSHAKE_S):
                return listed_sandboxes(*await runtime.call(runtime.list_for_nri))
        except OSError as error:
            raise Refused(Code.UNREACHABLE, repr(error)) from None

    async def serve_runtime(self, connection, method, sandboxes, *messages):
        async with self._serving:
            if not connection.is_open:
                return None
            call = self._world.record_runtime_call(method, sandboxes, *messages)
            try:
                with context.request(RUNTIME_BUDGET_S):
                    answer = await self._hook(method, *messages)
            except Refused as refusal:
                self._node.record_answer(call, [refusal.message])
                raise RuntimeFailure(f"dra.net: {refusal.message}") from None
            self._node.record_answer(call, [])
            if method == "RunPodSandbox":
                sandboxes[0].was_admitted = connection.is_open
            return answer

    async def _hook(self, method, *messages):
        hooks = self.plugin.hooks
        if method == "Synchronize":
            hooks.synchronize(*messages)
            return self.plugin.runtime_changed(True, self._node.runtime.kind)
        if method == "CreateContainer":
            return await hooks.create_container(*messages)
        return await hooks.sandbox_event(EVENTS[method], *messages)
