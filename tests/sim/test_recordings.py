"""The models of the kubelet and the runtime make the calls that the real ones were seen to make.

A story's acts are done to the models, and a plugin gives them the recorded answers. Some seed must
then give exactly the recorded calls. tests/recordings/record.py makes the recordings.
"""

import asyncio
import contextlib
import itertools
from pathlib import Path
from unittest import mock

import pytest

from nicbus_plugin.pb import nri_pb2 as nri
from tests.sim.clock import Process
from tests.sim.kubelet import Failure
from tests.sim.node import Node
from tests.sim.runtime import Connection, RuntimeFailure
from tests.sim.scenario import Claim, Pod, Scenario
from tests.sim.world import World

RECORDINGS = Path(__file__).parents[1] / "recordings"
PODS = "ab"
SEEDS = 200
PATIENCE_S = 200


def stories():
    for path in sorted(RECORDINGS.glob("*.txt")):
        for story in path.read_text().split("\n== ")[1:]:
            name, *lines = story.strip().splitlines()
            yield pytest.param(path.stem, lines, id=f"{path.stem}-{name}")


class ScriptedPlugin:
    def __init__(self, node):
        self._world, self._node, self.process = node.world, node, Process(node.clock, "plugin")
        self.process.start(self._stay_connected())

    async def _stay_connected(self):
        runtime = self._node.runtime
        self._node.kubelet.register_soon()
        while True:
            connection = Connection(self)
            with contextlib.suppress(ConnectionError):
                await runtime.call(runtime.accept, connection)
                while connection.is_open:
                    await connection.closed.wait()
            await asyncio.sleep(0.1)

    async def registered(self):
        pass

    def lose_kubelet(self):
        pass

    async def serve_kubelet(self, method, pod, claims):
        if not self._world.answer(self._world.record_call(method, [pod], claims[0].name)):
            raise Failure("refused")
        return [[]]

    async def serve_runtime(self, _, method, sandboxes, *messages):
        call = self._world.record_runtime_call(method, sandboxes, *messages)
        if sandboxes and not self._world.answer(call):
            raise RuntimeFailure("refused")
        return nri.CreateContainerResponse()


class NodeWithScriptedPlugin(Node):
    def __init__(self, world):
        super().__init__(world, 0)
        self.promises, self.publisher = mock.Mock(), mock.Mock(offered={"nic0": "move"})

    def start(self, name):
        if name == "plugin":
            self.plugin = ScriptedPlugin(self)
        else:
            super().start(name)


class Replay(World):
    """`lines` gets the acts and the calls, in the form of a recording."""

    def __init__(self, runtime, recorded, seed):
        pod = Pod(at=0, claims=(Claim("nic", name="nic"),), listed=False)
        pods = (pod,) * len(PODS)
        super().__init__(Scenario(seed=seed, runtime=runtime, start_guard=False, pods=pods))
        self.nodes = [NodeWithScriptedPlugin(self)]
        self.recorded, self.lines, self._sandbox_ids = recorded, [], {}

    def answer(self, call):
        """Note the call. True unless the recording has a refusal here."""
        is_refused = "".join(self.recorded[len(self.lines) :][:1]).endswith("refused")
        call.answer = "refused" if is_refused else "ok"
        self.lines.append(call.line(self._name_of))
        return not is_refused

    def _name_of(self, listed):
        pod = PODS[self.control_plane.pods.index(listed.pod)]
        made = [sandbox.id for sandbox in self.node.runtime.sandboxes.get(listed.pod, ())]
        known = self._sandbox_ids.setdefault(pod, [])
        known += [
            sandbox_id
            for sandbox_id in dict.fromkeys([*made, listed.id])
            if sandbox_id not in known
        ]
        return f"{pod}#{known.index(listed.id) + 1}"

    async def _play(self):
        for name in ("runtime", "kubelet", "plugin"):
            self.node.start(name)
        await asyncio.sleep(5)
        with contextlib.suppress(TimeoutError):
            for position, line in enumerate(self.recorded):
                await self._until(lambda position=position: len(self.lines) >= position)
                if self.lines[:position] != self.recorded[:position]:
                    break
                if line.startswith("> "):
                    await self._act(line)
            await asyncio.sleep(PATIENCE_S)  # A call too many is a difference too.
        self.clock.running = False

    async def _until(self, is_met):
        async with asyncio.timeout(PATIENCE_S):
            while not is_met():
                await asyncio.sleep(0.1)

    async def _act(self, line):
        _, verb, subject, *_ = line.split()
        pod = dict(zip(PODS, self.control_plane.pods, strict=True)).get(subject)
        if verb == "see":
            await self._until(lambda: self._is_running(pod))
        self.lines.append(line)
        match verb:
            case "create":
                self.control_plane.create(pod)
            case "delete" | "force-delete":
                self.control_plane.delete(pod, force=verb != "delete")
            case "kill-sandbox":
                self.node.runtime.kill_sandbox(pod)
            case "kill-container":
                self.node.runtime.end_containers(pod, "failed")
            case "restart" | "upgrade":
                if verb == "upgrade":
                    self.node.runtime.kind = "containerd-2.3"
                self.node.stop("runtime" if subject == "containerd" else subject, 1)
                await asyncio.sleep(5)
            case _:
                assert verb == "see", f"no model of {line}"

    def _is_running(self, pod):
        sandboxes = (
            sandbox for sandbox in self.node.runtime.sandboxes.get(pod, ()) if sandbox.is_ready
        )
        return any(
            c.state == "running" for sandbox in sandboxes for c in sandbox.containers.values()
        )


def agreement(lines, recorded):
    """How many of the first lines are the same."""
    pairs = zip(lines, recorded, strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


@pytest.mark.parametrize(("runtime", "recorded"), list(stories()))
def test_the_models_can_make_the_calls_that_were_recorded(runtime, recorded):
    closest = []
    for seed in range(SEEDS):
        replay = Replay(runtime, recorded, seed).play()
        assert replay.violation is None
        closest = max(replay.lines, closest, key=lambda lines: agreement(lines, recorded))
        if closest == recorded:
            break

    assert closest == recorded
