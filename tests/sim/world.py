"""One episode: a node and its cluster, played through a scenario."""

import asyncio
import collections
import contextlib
import functools
import logging
import traceback
from pathlib import Path
from typing import NamedTuple

from nicbus.service.stopping import FINISH_S
from nicbus.settings.model import Settings
from tests.sim import api, bus, faults, shortcuts, trace
from tests.sim.changes import Operator
from tests.sim.clock import START, Clock, Process
from tests.sim.control_plane import ControlPlane
from tests.sim.device_class import DeviceClass
from tests.sim.disk import Disk
from tests.sim.kernel.network import Network
from tests.sim.kernel.state import Kernel
from tests.sim.kubelet import Kubelet
from tests.sim.profiles import Webhook
from tests.sim.programs import Netagent, PluginProgram
from tests.sim.promises import Promises
from tests.sim.publisher import Publisher
from tests.sim.runtime import Runtime
from tests.sim.scenario import NODE, Fault

ZERO = START + 10  # A scenario's time 0.
MAX_WAIT_FOR_STEPS_S = 3
OPERATOR_S = 40  # From a failing check to its remedy.


class Violation(NamedTuple):
    check: str  # The same for each case of one kind.
    detail: str


class Event(NamedTuple):
    at: float
    reason: str
    subject: str  # A pod's or a claim's name; empty for the node.
    message: str


class World:
    def __init__(self, scenario):
        self.scenario = scenario
        self.settings = Settings(hostname_override=NODE, unlisted_claims=scenario.unlisted)
        stalled = functools.partial(self.fail, "5. an event loop waited for the kernel or the disk")
        self.clock = Clock(scenario.seed, self._crashed, stalled)
        self.process = Process(self.clock, "world")
        self.violation, self.notes, self.events, self.calls = None, [], [], []
        self.counts = collections.Counter()
        # When the last fault ends; and the last one that slows a program or a path between two.
        self.troubled_until = self.impaired_until = 0.0
        self.struck_at = self.impaired_before = 0.0  # The last fault; `impaired_until` before it.
        self.started_at = self.when(scenario.nicbus_at) + 3  # When nicbus is first at work.
        self.changing_until = 0.0  # The end of the fault that struck last.
        # By program.
        self.frozen_at, self.frozen_until = {}, collections.defaultdict(float)
        self.away_until, self.plugin, self.netagent = {}, None, None
        self.promises = Promises(self)
        self.api, self.bus, self.disk = api.Server(self), bus.Server(self), Disk(self)
        self.kernel, self.network = Kernel(self), Network(self)
        self.profiles, self.runtime = Webhook(self), Runtime(self)
        self.control_plane, self.publisher = ControlPlane(self), Publisher(self)
        self.kubelet = Kubelet(self)
        self.operator, self.device_class = Operator(self), DeviceClass(self)

    def play(self):
        with self._errors_logged(), shortcuts.taken(), self.clock.installed():
            self.process.start(self._play())
            self.clock.run()
            self.counts.update(episodes=1, steps=self.clock.steps)
            # What follows is the unwinding of tasks.
            self.note = self.fail = self.record_event = lambda *_: None
        return self

    async def _play(self):
        scenario = self.scenario
        self._start("runtime")
        self._start("kubelet")
        for name in ("plugin", "netagent", "publisher"):
            self.stop(name, self.when(scenario.nicbus_at) - START + self.clock.chance.random())
        self.troubled_until = self.impaired_until = self.started_at
        self.process.start(self.promises.progress.watch())
        self.process.start(self.promises.changes.watch())
        work = [*map(self._strike, scenario.faults)]
        work += map(self.control_plane.live, self.control_plane.pods)
        for task in [self.process.start(job) for job in work]:
            await asyncio.wait([task])
        await self.promises.progress.check_nothing_is_left()
        self.clock.running = False

    def when(self, at):
        return ZERO + at

    # Programs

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
        self.process.call_at(until, self._start, name)

    async def terminate(self, name, seconds):
        """SIGTERM. It is started again so long after it has exited."""
        if not (process := self.process_of(name)):
            return
        signalled_at, was_impaired = self.clock.now, self.impaired_before >= self.clock.now - 3
        self.trouble_for(FINISH_S + seconds)
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(FINISH_S):
                await process.call(getattr(self, name).finish)
        if process.is_dead:
            return
        self.note(name, "exits")
        if name == "plugin":  # It removes its sockets.
            self.kubelet.is_registered = False
        elif not was_impaired and self.struck_at <= signalled_at:
            self.promises.restores.netagent_finished()
        self.stop(name, seconds)

    def trouble_for(self, seconds):
        self.troubled_until = max(self.troubled_until, self.clock.now + seconds)
        self.impaired_until = max(self.impaired_until, self.clock.now + seconds)

    def tell_operator_of_cdi(self):
        fault = Fault("turn-cdi-on", at=self.clock.now - ZERO + OPERATOR_S, lasts_s=1)
        self.trouble_for(OPERATOR_S)
        self.process.start(self._strike(fault))

    def _start(self, name):
        if self.process_of(name) or self.clock.now < self.away_until.get(name, 0):
            return
        self.note(name, "starts")
        if name == "plugin":
            self.plugin = PluginProgram(self)
        elif name == "netagent":
            self.netagent = Netagent(self)
        else:
            getattr(self, name).start()

    # Faults

    async def _strike(self, fault):
        await asyncio.sleep(self.when(fault.at) - self.clock.now)
        struck = self.process.create_future()

        def strike():
            if struck.done():
                return
            struck.set_result(None)
            self.note("FAULT", fault.kind, fault.target, f"for {fault.lasts_s:g} s")
            self.counts["faults"] += 1
            self.struck_at, self.impaired_before = self.clock.now, self.impaired_until
            until = self.changing_until = self.clock.now + fault.lasts_s
            self.troubled_until = max(self.troubled_until, until)
            if fault.kind not in faults.LOCAL:
                self.impaired_until = max(self.impaired_until, until)
            faults.KINDS[fault.kind](self, fault)

        name = fault.target if fault.target in faults.PROGRAMS else "netagent"
        if fault.steps and (process := self.process_of(name)):
            process.trap(fault.steps, strike)
            await asyncio.wait([struck], timeout=MAX_WAIT_FOR_STEPS_S)
        strike()
        await asyncio.sleep(fault.lasts_s)

    # The record

    def note(self, *words):
        self.notes.append((self.clock.now - ZERO, words))

    def record_event(self, reason, subject, message):
        self.events.append(Event(self.clock.now, reason, subject, message))
        self.note("Event", reason, f"on {subject or 'the node'}:", message)

    def record_call(self, method, pods, subjects):
        self.calls.append(call := trace.Call(method, pods, subjects))
        return call

    def record_runtime_call(self, method, sandboxes, messages, containers=()):
        if method != "Synchronize":
            messages, containers = [messages], ()
        subjects = [
            trace.Listed(sandbox, sandbox.netns.is_mounted, message, containers)
            for sandbox, message in zip(sandboxes, messages, strict=True)
        ]
        return self.record_call(method, [sandbox.pod for sandbox in sandboxes], subjects)

    def record_answer(self, call, refusals):
        call.answer = "refused" if refusals else "ok"
        self.note("plugin", call, *refusals[:1])

    def fail(self, check, detail):
        if self.violation is None and self.clock.running:
            self.violation = Violation(check, detail)
            self.note("BROKEN", f"{check}:", detail)
        self.clock.running = False

    def _crashed(self, what, error):
        if error is None:
            self.fail("the product is busy without end", what)
            return
        frames = traceback.extract_tb(error.__traceback__)[-4:]
        place = " < ".join(
            f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames)
        )
        self.fail(
            f"{type(error).__name__} at {place.partition(' ')[0]}", f"{what} {error!r} {place}"
        )

    @contextlib.contextmanager
    def _errors_logged(self):
        """An exception that the product only logs is a failure too."""
        world = self

        class Handler(logging.Handler):
            def emit(self, record):
                loop = asyncio._get_running_loop()
                if record.exc_info and not getattr(loop, "is_dead", True):
                    world._crashed(record.getMessage(), record.exc_info[1])

        root, before = logging.root, (logging.root.handlers, logging.root.manager.disable)
        root.handlers = [Handler()]
        logging.disable(logging.INFO)
        try:
            yield
        finally:
            root.handlers = before[0]
            logging.disable(before[1])
