"""The kubelet, as of 1.34: a worker for each pod, and the DRA manager."""

import asyncio
from dataclasses import dataclass, field

from tests.sim.clock import Process, Signal
from tests.sim.runtime import RuntimeFailure

CALL_S = 45
RECONCILE_S = 60
SYNC_S = 60  # It is up to half as long again, and so is each back-off.
BACKOFF_S = 10


class Failure(Exception):
    """The kubelet shows it as an Event."""


@dataclass
class ClaimInfo:
    claim: object
    pods: list = field(default_factory=list)
    cdi_ids: list = field(default_factory=list)
    is_prepared: bool = False  # The one field that is not in the checkpoint.


class Worker:
    def __init__(self, pod, chance):
        self.pod, self.chance = pod, chance
        self.is_deleted = self.is_woken = False
        self.signal = Signal()

    def wake(self):
        self.is_woken = True
        self.signal.fire()

    async def rest(self, seconds):
        if not self.is_woken:
            await self.signal.wait(seconds * (1 + self.chance.random() / 2))
        self.is_woken = False


class Kubelet:
    def __init__(self, node):
        self._world, self._node = node.world, node
        self._api, self._runtime = node.world.api, node.runtime
        self._clock, self._chance = node.clock, node.random("kubelet")
        self.process, self.claims, self.workers = None, {}, {}
        self.is_registered, self._has_listed = False, False
        self._calls = {}

    def start(self):
        self.process = Process(self._clock, "kubelet")
        self.process.on_death.append(self._hang_up)
        self.workers, self.is_registered, self._has_listed = {}, False, False
        for info in self.claims.values():
            info.is_prepared = False
        self._node.publisher.wipe()
        self.process.start(self._run())
        self.register_soon()

    @property
    def is_idle(self):
        return self._has_listed and not self.workers and not self.claims

    def _hang_up(self):
        calls, self._calls = self._calls, {}
        for answer, process in calls.items():
            process.hang_up(answer)
        if plugin := self._node.plugin:
            plugin.lose_kubelet()

    async def _run(self):
        await self._node.reach_api()
        self._has_listed = True
        self._world.node_lifecycle.register(self._node)
        for pod in self._api.pods.values():
            if pod.node is self._node:
                self._take(pod)
        # A pod that was deleted by force meanwhile has no worker to unprepare it.
        for pod in list(self._runtime.sandboxes):
            if pod.is_gone:
                self.process.start(
                    self._collect(
                        pod, self._world.scenario.collected_s or self._chance.choice([2, 2, 60])
                    )
                )
        while True:
            await asyncio.sleep(RECONCILE_S)
            for pod in dict.fromkeys(pod for info in self.claims.values() for pod in info.pods):
                if pod.is_gone or pod.has_ended:
                    await self._unprepare(pod)

    def register_soon(self):
        """The kubelet looks at its plugin folder once a second."""
        plugin = self._node.plugin

        async def register():
            await asyncio.sleep(self._chance.random())
            try:
                await plugin.process.call(plugin.registered)
            except ConnectionError:
                return
            self.is_registered = True
            self._node.note("kubelet", "has registered the plugin")

        if plugin and self.process:
            self.process.start(register())

    # Pods

    def hear(self, pod):
        """A change of the pod in the API server, other than its status."""
        sent_at = max(self._clock.now, self._node.cut_off_until)
        self.process.post(sent_at + self._api.latency_s() + 0.005, self._take, pod)

    def notice(self, pod):
        """A change in the runtime, which the kubelet lists once a second."""
        if worker := self.workers.get(pod):
            self.process.post(self._clock.now + worker.chance.random(), worker.wake)

    def _take(self, pod):
        if not self._has_listed:
            return
        if (worker := self.workers.get(pod)) is None:
            if pod.is_gone:
                return
            worker = self.workers[pod] = Worker(pod, self._clock.random(f"worker {pod.spec.at}"))
            self.process.start(self._work(worker))
        else:
            worker.wake()
        worker.is_deleted = pod.is_gone or pod.kill_at is not None

    async def _work(self, worker):
        pod, phase = worker.pod, ""
        while not (worker.is_deleted or phase or pod.has_ended):
            worker.is_woken, pause_s = False, SYNC_S
            try:
                if phase := await self._sync(worker):
                    break
            except (Failure, RuntimeFailure, ConnectionError) as error:
                # A failed prepare is no error of the sync, and so gets no early retry.
                pause_s = SYNC_S if isinstance(error, Failure) else BACKOFF_S
                pod.errors.append(str(error))
                self._node.note("kubelet", pod.name, "fails:", error)
                self._node.promises.offers.kubelet_failed(pod, error)
            await worker.rest(pause_s)
        while not (await self._stop(pod) and await self._unprepare(pod)):
            worker.is_woken = False
            await worker.rest(BACKOFF_S)
        await self._node.reach_api()
        if not (pod.is_gone or pod.has_ended):
            pod.phase = phase or "Succeeded"
            self._api.write_pod(pod)
            self._world.control_plane.release_soon(pod)
        while not worker.is_deleted:
            await worker.rest(SYNC_S)
        await asyncio.sleep(0.01 + worker.chance.random() * 0.5)
        await self._node.reach_api()
        self._world.control_plane.remove(pod)
        # The garbage collector runs once a minute. Most get here sooner, which saves steps.
        await self._collect(pod, worker.chance.random() ** 6 * 60)
        del self.workers[pod]

    async def _stop(self, pod):
        try:
            for sandbox in self._runtime.sandboxes.get(pod, ())[:]:
                if not sandbox.is_stopped:
                    await self._runtime.call(self._runtime.stop_sandbox, sandbox)
        except (RuntimeFailure, ConnectionError):
            return False
        return True

    async def _collect(self, pod, after_s):
        while pod in self._runtime.sandboxes:
            await asyncio.sleep(after_s)
            after_s = BACKOFF_S
            try:
                if await self._stop(pod):
                    await self._runtime.call(self._runtime.remove_sandboxes, pod)
            except ConnectionError:
                pass

    async def _sync(self, worker):
        """Returns the pod's last phase, once it has one."""
        pod, runtime = worker.pod, self._runtime
        sandboxes = await runtime.call(runtime.list_sandboxes, pod)
        sandbox = sandboxes[-1] if sandboxes else None
        if sandbox and pod.spec.restart == "Never":
            states = {name: container.state for name, container in sandbox.containers.items()}
            if states.get("main") == "done":
                return "Succeeded"
            if "failed" in states.values() or (states and not sandbox.is_ready):
                return "Failed"
        if not (sandbox and sandbox.is_ready):
            if not await self._stop(pod):
                raise RuntimeFailure("can't stop the pod's old sandbox")
            await self._prepare(pod)
            sandbox = await runtime.call(runtime.run_sandbox, pod)
            # The kubelet sees the new sandbox in its next listing.
            self.notice(pod)
        for name in pod.containers:
            state = container.state if (container := sandbox.containers.get(name)) else ""
            if state == "failed" and self._clock.now < container.retry_at:
                raise RuntimeFailure(f"back-off restarting failed container {name}")
            if state == "done" and name != "main":
                continue
            if state != "running":
                cdi_ids = self._cdi_ids(pod) if pod.containers[name] else []
                await runtime.call(runtime.run_container, sandbox, name, cdi_ids)
            break
        if name == "main" and pod.phase == "Pending":
            self.process.call_later(worker.chance.random(), self._report_running, pod)
        return ""

    def _report_running(self, pod):
        if self._node.api_away_s > 0:
            self.process.call_later(self._node.api_away_s + 1, self._report_running, pod)
        elif pod.phase == "Pending" and not pod.is_gone:
            pod.phase = "Running"
            self._api.write_pod(pod)

    # The DRA manager

    def _cdi_ids(self, pod):
        if missing := [claim.name for claim in pod.results if claim.name not in self.claims]:
            raise RuntimeFailure(f"unable to get claim info for ResourceClaim {missing[0]}")
        return [cdi_id for claim in pod.results for cdi_id in self.claims[claim.name].cdi_ids]

    async def _prepare(self, pod):
        if not pod.results:
            return
        await asyncio.sleep(max(self._api.frozen_until - self._clock.now, 0) + 0.003)
        if self._node.api_away_s > 0:
            raise Failure("fetch ResourceClaim: the API server is away")
        if any(pod not in claim.users for claim in pod.claims):
            raise Failure("the pod is not allowed to use its ResourceClaim")
        if not self.is_registered:
            raise Failure("DRA driver dra.net is not registered")
        for claim in pod.results:
            info = self.claims.setdefault(claim.name, ClaimInfo(claim))
            if pod not in info.pods:
                info.pods.append(pod)
        batch = [claim for claim in pod.results if not self.claims[claim.name].is_prepared]
        if not batch:
            return
        answers = await self._call("prepare", pod, batch)
        if any(claim.name not in self.claims for claim in batch):
            raise Failure("internal error: unable to get claim info")
        for claim, ids in zip(batch, answers, strict=True):
            info = self.claims[claim.name]
            info.cdi_ids = list(dict.fromkeys([*info.cdi_ids, *ids]))
            info.is_prepared = True

    async def _unprepare(self, pod):
        batch = []
        for claim in pod.results:
            if info := self.claims.get(claim.name):
                # It does not look whether the one pod that is left is this one.
                if len(info.pods) <= 1:
                    batch.append(claim)
                elif pod in info.pods:
                    info.pods.remove(pod)
        if not batch:
            return True
        try:
            if not self.is_registered:
                raise Failure("DRA driver dra.net is not registered")
            await self._call("unprepare", pod, batch)
        except Failure:
            return False
        for claim in batch:
            if info := self.claims.pop(claim.name, None):
                self._node.promises.excuses.kubelet_forgot(
                    claim, [other for other in info.pods if other is not pod]
                )
        return True

    async def _call(self, method, pod, claims):
        plugin = self._node.plugin
        answer = plugin.process.call(plugin.serve_kubelet, method, pod, claims)
        self._calls[answer] = plugin.process
        try:
            async with asyncio.timeout(CALL_S):
                return await answer
        except ConnectionError:
            raise Failure(f"{method}: the driver is unavailable") from None
        except TimeoutError:
            plugin.process.hang_up(answer)
            raise Failure(f"{method}: the deadline was exceeded") from None
        finally:
            self._calls.pop(answer, None)
