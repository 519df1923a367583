"""One node: its models, nicbus's programs on it, and what it has promised."""

import asyncio
import collections
import contextlib
import math

from nicbus.service.stopping import FINISH_S
from nicbus.settings.model import Settings
from tests.sim import bus
from tests.sim.changes import Operator
from tests.sim.disk import Disk
from tests.sim.faults import PROGRAMS
from tests.sim.kernel.state import Kernel
from tests.sim.kubelet import Kubelet
from tests.sim.programs import Netagent, PluginProgram
from tests.sim.promises import Promises
from tests.sim.publisher import Publisher
from tests.sim.runtime import Runtime
from tests.sim.scenario import POOL_PREFIX

OPERATOR_S = 40  # From a failing check to its remedy.


class Node:
    def __init__(self, world, position):
        self.world, self.clock, self.position = world, world.clock, position
        self._suffix = str(position + 1) if position else ""  # The second's plugin is plugin2.
        self.name, self.address = f"node{self._suffix}", f"{POOL_PREFIX}{position + 1}"
        unlisted = world.scenario.unlisted
        self.settings = Settings(hostname_override=self.name, unlisted_claims=unlisted)
        self.cut_off_until, self.is_retired = 0.0, False
        # By program.
        self.frozen_at, self.frozen_until = {}, collections.defaultdict(float)
        self.away_until, self.plugin, self.netagent = {}, None, None
        self.promises = Promises(self)
        self.bus, self.disk, self.kernel = bus.Server(self), Disk(self), Kernel(self)
        self.runtime, self.publisher = Runtime(self), Publisher(self)
        self.kubelet, self.operator = Kubelet(self), Operator(self)

    def random(self, purpose):
        return self.clock.random(f"{purpose}{self._suffix}")

    @property
    def pods(self):
        return [pod for pod in self.world.api.pods.values() if pod.node is self]

    # The machine

    def boot(self, nicbus_after_s):
        self.start("runtime")
        self.start("kubelet")
        for name in ("plugin", "netagent", "publisher"):
            self.stop(name, nicbus_after_s + self.clock.chance.random())
        self.world.process.start(self.promises.changes.watch())

    def retire(self):
        """It is switched off for good."""
        self.is_retired, self.cut_off_until = True, math.inf
        for name in PROGRAMS:
            self.stop(name, math.inf)
        self.runtime.reboot()
        self.kernel.reboot()

    # The way to the API server

    def cut_off(self, seconds):
        """Its pods run on, and their own network still works."""
        self.cut_off_until = max(self.cut_off_until, self.clock.now + seconds)
        for watch in self.world.api.watches:
            if watch.node is self:
                watch.break_off()

    @property
    def api_away_s(self):
        return max(self.world.api.away_s, self.cut_off_until - self.clock.now)

    async def reach_api(self):
        while (away_s := self.api_away_s) > 0:
            await asyncio.sleep(away_s + self.world.api.chance.random())

    # Programs

    def start(self, name):
        if self.process_of(name) or self.clock.now < self.away_until.get(name, 0):
            return
        self.note(name, "starts")
        if name == "plugin":
            self.plugin = PluginProgram(self)
        elif name == "netagent":
            self.netagent = Netagent(self)
        else:
            getattr(self, name).start()

    def process_of(self, name):
        program = getattr(self, name, None)
        process = getattr(program, "process", None)
        return process if process and not process.is_dead else None

    def stop(self, name, seconds):
        if process := self.process_of(name):
            process.kill()
            self.frozen_until[name] = min(self.frozen_until[name], self.clock.now)
        until = self.away_until[name] = max(self.away_until.get(name, 0), self.clock.now + seconds)
        self.promises.judge.program_stopped(name)
        self.world.process.call_at(until, self.start, name)

    async def terminate(self, name, seconds):
        """SIGTERM. It is started again so long after it has exited."""
        if not (process := self.process_of(name)):
            return
        signalled_at, was_impaired = (
            self.clock.now,
            self.world.impaired_before >= self.clock.now - 3,
        )
        self.world.trouble_for(FINISH_S + seconds)
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(FINISH_S):
                await process.call(getattr(self, name).finish)
        if process.is_dead:
            return
        self.note(name, "exits")
        if name == "plugin":  # It removes its sockets.
            self.kubelet.is_registered = False
        elif not was_impaired and self.world.struck_at <= signalled_at:
            self.promises.restores.netagent_finished()
        self.stop(name, seconds)

    def tell_operator_of_cdi(self):
        self.world.strike_later(OPERATOR_S, "turn-cdi-on", self)

    # The record

    def note(self, who, *words):
        self.world.note(f"{who}{self._suffix}", *words)

    def record_answer(self, call, refusals):
        call.answer = "refused" if refusals else "ok"
        self.note("plugin", call, *refusals[:1])
