"""The container runtime: containerd 1.7, containerd 2.3 or CRI-O, with NRI and CDI."""

import asyncio
import contextlib

import msgspec

from nicbus.bus import messages as m
from nicbus_plugin.pb import nri_pb2 as nri
from tests.sim.clock import Process, Signal

REQUEST_S = 2.0
EVENTS = {
    "RunPodSandbox": nri.RUN_POD_SANDBOX,
    "StopPodSandbox": nri.STOP_POD_SANDBOX,
    "RemovePodSandbox": nri.REMOVE_POD_SANDBOX,
}
STATES = {"created": nri.CONTAINER_CREATED, "running": nri.CONTAINER_RUNNING}


class RuntimeFailure(Exception):
    """A CRI call's error."""


class Container:
    def __init__(self, env, has_cdi_edits):
        self.has_cdi_edits = has_cdi_edits
        self.state, self.env, self.retry_at = "created", env, 0.0  # running, done or failed
        self.was_listed = False  # To the plugin, in Synchronize.


class Sandbox:
    def __init__(self, pod, sandbox_id, netns, made_by):
        self.pod, self.id, self.netns, self.made_by = pod, sandbox_id, netns, made_by
        self.is_ready = False  # Its pause process runs, and the kubelet has been told so.
        self.is_stopped = False
        self.is_listed = False
        self.was_admitted = False  # By the plugin's own answer to RunPodSandbox.
        self.containers = {}

    @property
    def has_ended(self):
        """Or is about to, with its pod."""
        return self.pod.is_leaving or not self.is_ready


class Connection:
    """One connection of the plugin to the NRI socket."""

    def __init__(self, plugin):
        self.plugin, self.is_open, self.closed = plugin, True, Signal()

    def close(self):
        self.is_open = False
        self.closed.fire()


class Runtime:
    def __init__(self, node):
        self._world, self._node, self._clock = node.world, node, node.clock
        self._chance = node.random("runtime")
        self.kind, self.has_cdi = self._world.scenario.runtime, self._world.scenario.cdi
        self.sandboxes = {}  # By pod, oldest first.
        self.process = self._connection = None
        self.starts = 0
        self._count, self.failing_until, self.listing_fails_until = 0, 0.0, 0.0

    def start(self):
        self.process = Process(self._clock, "runtime")
        self.process.on_death.append(self._disconnect)
        self.starts += 1
        self._lock = asyncio.Lock()  # One for all NRI calls.
        self._announced = set()  # containerd sends Stop and Remove only for these.
        self._starting, self._started = 0, Signal()
        self._handshake = asyncio.Lock()
        for sandboxes in self.sandboxes.values():
            for sandbox in sandboxes:
                sandbox.is_listed = True  # One that was being made is now one that is not ready.
                for name, container in list(sandbox.containers.items()):
                    if container.state == "created":
                        del sandbox.containers[name]

    def call(self, function, *args):
        return self.process.call(function, *args)

    def _pause(self, least_s, most_s):
        return asyncio.sleep(least_s + self._chance.random() ** 2 * (most_s - least_s))

    # What happens to pods

    def end_containers(self, pod, state, only=None):
        for sandbox in self.sandboxes.get(pod, ()):
            for container in sandbox.containers.values():
                if container.state == "running" and only in (None, container):
                    container.state = state
        self._node.kubelet.notice(pod)

    def kill_sandbox(self, pod):
        for sandbox in self.sandboxes.get(pod, ()):
            if sandbox.is_ready:
                sandbox.is_ready = False
                self._node.promises.excuses.sandbox_died(sandbox)
        self._node.kubelet.notice(pod)

    def reboot(self):
        for pod, sandboxes in self.sandboxes.items():
            self.kill_sandbox(pod)
            self.end_containers(pod, "failed")
            for sandbox in sandboxes:
                sandbox.is_stopped = sandbox.is_stopped or self.kind != "cri-o"

    # CRI

    async def list_sandboxes(self, pod):
        while (sandboxes := self.sandboxes.get(pod)) and not sandboxes[-1].is_listed:
            await asyncio.sleep(1)  # A kubelet that has restarted finds the name reserved.
        return list(sandboxes or ())

    async def run_sandbox(self, pod):
        self._count += 1
        sandbox_id = f"{pod.id}-s{self._count}"
        sandbox = Sandbox(pod, sandbox_id, self._node.kernel.make_netns(sandbox_id), self.kind)
        sandbox.netns.sandbox = sandbox
        self.sandboxes.setdefault(pod, []).append(sandbox)
        self._write_cni_result(sandbox)
        await self._pause(0.03, 0.4)
        if self._clock.now < self.failing_until:  # NRI never hears of it.
            self._node.kernel.drop_netns(sandbox.netns)
            self._forget(sandbox)
            raise RuntimeFailure("the sandbox's pause container did not start")
        async with self._holding_back_handshakes():
            self._announced.add(sandbox)
            try:
                await self._nri("RunPodSandbox", sandbox, has_process=True)
            except RuntimeFailure:
                await self._destroy(sandbox)
                raise
            await self._pause(
                self._world.scenario.unlisted_s, self._world.scenario.unlisted_s + 0.019
            )
            sandbox.is_ready = sandbox.is_listed = True
        return sandbox

    def _write_cni_result(self, sandbox):
        """A plugin that is slow may read it at any later time."""
        program = self._node.plugin
        if self._world.scenario.cni_results and program and program.plugin:
            told = m.Sandbox(sandbox.id, sandbox.pod.ref, sandbox.netns.path)
            at = self._clock.now + 0.001 + self._chance.random() ** 16 * 5
            program.process.post(at, program.plugin.sandbox_networked, told)

    async def _destroy(self, sandbox):
        with contextlib.suppress(RuntimeFailure):
            await self._nri("StopPodSandbox", sandbox, has_process=True)
        with contextlib.suppress(RuntimeFailure):
            await self._nri("RemovePodSandbox", sandbox, has_process=True)
        await self._pause(0.01, 0.1)
        self._node.kernel.drop_netns(sandbox.netns)
        self._forget(sandbox)

    def _forget(self, sandbox):
        if sandbox in (sandboxes := self.sandboxes.get(sandbox.pod, ())):
            sandboxes.remove(sandbox)
            if not sandboxes:
                del self.sandboxes[sandbox.pod]

    async def stop_sandbox(self, sandbox):
        caller = self._node.kubelet.process
        await self.list_sandboxes(sandbox.pod)
        if running := [
            container for container in sandbox.containers.values() if container.state == "running"
        ]:
            await asyncio.sleep(min(sandbox.pod.spec.grace_s, 2 if sandbox.pod.is_gone else 30))
            for container in running:
                container.state = "failed"
        # containerd 2.3 may not have reaped the pause process yet.
        lingers = self.kind == "containerd-2.3" and sandbox.is_ready and self._chance.random() < 0.3
        sandbox.is_ready = False
        await self._pause(0.01, 0.1)
        if caller and caller.is_dead:  # Its call is cancelled, and NRI hears nothing.
            return
        if self.kind == "cri-o":
            self._node.kernel.drop_netns(sandbox.netns)
            await self._nri("StopPodSandbox", sandbox)
        else:
            if sandbox in self._announced:
                with contextlib.suppress(RuntimeFailure):
                    await self._nri("StopPodSandbox", sandbox, has_process=lingers)
            await self._pause(0.01, 0.1)
            self._node.kernel.drop_netns(sandbox.netns)
        sandbox.is_stopped = True

    async def remove_sandboxes(self, pod):
        sandboxes = self.sandboxes.get(pod, [])
        for sandbox in self._chance.sample(sandboxes, len(sandboxes)):
            self._node.kernel.drop_netns(sandbox.netns)
            if self.kind == "cri-o" or sandbox in self._announced:
                with contextlib.suppress(RuntimeFailure):
                    await self._nri("RemovePodSandbox", sandbox)
            self._forget(sandbox)

    async def run_container(self, sandbox, name, cdi_ids):
        """CreateContainer and StartContainer."""
        await self._pause(0.002, 0.03)
        if not sandbox.is_ready:
            raise RuntimeFailure("the sandbox is not running")
        env, admitted = self._resolve(cdi_ids if self.has_cdi else ())
        async with self._holding_back_handshakes():
            told, has_edits = nri.Container(name=name, env=env), bool(env)
            answer = await self._nri("CreateContainer", sandbox, told, has_process=True)
            env += (
                f"{variable.key}={variable.value}"
                for variable in (answer.adjust.env if answer else ())
            )
            container = sandbox.containers[name] = Container(env, has_edits)
        asked_at = self._clock.now
        await self._pause(0.02, 0.1)
        self._node.kubelet.notice(sandbox.pod)
        if not sandbox.is_ready or any(path != sandbox.netns.path for path in admitted):
            container.state, container.retry_at = "failed", self._clock.now + 10
            if sandbox.is_ready:
                self._node.promises.starts.hook_failed(sandbox)
            raise RuntimeFailure("the container failed to start")
        container.state = "running"
        self._node.note("runtime", "starts", name, "in", sandbox.id)
        self._node.promises.starts.container_started(sandbox, name, answer is not None, asked_at)
        if name != "main":
            runs_s = sandbox.pod.spec.init_s if name == "init" else 0.01
            self._world.process.call_later(
                runs_s, self.end_containers, sandbox.pod, "done", container
            )

    def _resolve(self, cdi_ids):
        """The variables that the ids bring, and the namespaces that their hooks admit."""
        env, admitted = [], []
        files = self._node.disk.files(self._node.settings.cdi_dir)
        for cdi_id in cdi_ids:
            kind, _, name = cdi_id.partition("=")
            specs = (msgspec.json.decode(text) for text in files.values() if name.encode() in text)
            matches = [
                (spec, device)
                for spec in specs
                for device in spec["devices"]
                if (spec["kind"], device["name"]) == (kind, name)
            ]
            if len(matches) != 1:
                raise RuntimeFailure(f"unresolvable CDI devices {cdi_id}")
            ((spec, device),) = matches
            env += device["containerEdits"]["env"]
            hooks = spec.get("containerEdits", {}).get("hooks", ())
            admitted += (hook["args"][-1] for hook in hooks)
        return env, admitted

    # NRI

    @contextlib.asynccontextmanager
    async def _holding_back_handshakes(self):
        """containerd 1.7 does not, so a sandbox can be missing from Run and from Synchronize."""
        if self.kind == "containerd-1.7":
            yield
            return
        async with self._handshake:
            self._starting += 1
        try:
            yield
        finally:
            self._starting -= 1
            self._started.fire()

    def _describe(self, sandbox, has_process):
        pod = sandbox.pod
        message = nri.PodSandbox(id=sandbox.id, name=pod.name, uid=pod.uid)
        message.namespace = pod.ref.namespace
        has_path = {
            "containerd-1.7": has_process,
            # It reads them from a record that an older containerd did not keep.
            "containerd-2.3": sandbox.netns.is_mounted and sandbox.made_by == self.kind,
            "cri-o": True,
        }[self.kind]
        if has_path:
            message.linux.namespaces.add(type="network", path=sandbox.netns.path)
        if has_process and self.kind != "cri-o":
            message.pid = 1000 + sandbox.netns.inode
        return message

    def _disconnect(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    @contextlib.asynccontextmanager
    async def _shaking_hands(self):
        async with self._handshake:
            while self._starting:
                await self._started.wait()
            async with self._lock:
                yield

    def _state(self):
        """The sandboxes that a handshake tells of, and its two lists."""
        listed = [
            sandbox for of_pod in self.sandboxes.values() for sandbox in of_pod if sandbox.is_listed
        ]
        if self.kind == "cri-o":
            listed.reverse()
        else:
            self._chance.shuffle(listed)
        pods = [self._describe(sandbox, sandbox.is_ready) for sandbox in listed]
        containers = [
            nri.Container(
                id=f"{sandbox.id}-{name}",
                pod_sandbox_id=sandbox.id,
                name=name,
                state=STATES.get(container.state, nri.CONTAINER_STOPPED),
                env=container.env,
            )
            for sandbox in listed
            for name, container in sandbox.containers.items()
            if container.state in STATES or self.kind == "cri-o"
        ]
        return listed, pods, containers

    async def accept(self, connection):
        self.process.on_death.append(connection.close)
        async with self._shaking_hands():
            listed, pods, containers = self._state()
            for sandbox in listed:
                for container in sandbox.containers.values():
                    container.was_listed |= container.state in STATES or self.kind == "cri-o"
            self._connection = connection
            await self._ask("Synchronize", listed, pods, containers)

    async def list_for_nri(self):
        """The handshake of a second connection, whose answer other calls can overtake."""
        self._node.note("runtime", "lists", "its sandboxes")
        if self._clock.now < self.listing_fails_until:
            raise ConnectionError
        async with self._shaking_hands():
            _, pods, containers = self._state()
        await self._pause(0.001, 0.3)
        return pods, containers

    async def _nri(self, method, sandbox, *more, has_process=False):
        """None where the plugin did not answer, which counts as consent."""
        async with self._lock:
            if not self._connection:
                self._node.note("runtime", method, sandbox.id, "without the plugin")
                return None
            began_at = self._clock.now
            try:
                described = self._describe(sandbox, has_process)
                return await self._ask(method, [sandbox], described, *more)
            finally:
                self._node.promises.bystanders.nri_call_ended(method, sandbox, began_at)

    async def _ask(self, method, *args):
        connection = self._connection
        plugin = connection.plugin
        try:
            async with asyncio.timeout(REQUEST_S):
                return await plugin.process.call(plugin.serve_runtime, connection, method, *args)
        except (TimeoutError, ConnectionError):
            self._node.note("runtime", "hangs up on the plugin in", method)
            self._disconnect()
            return None
