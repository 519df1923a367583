"""One episode: a cluster and its nodes, played through a scenario."""

import asyncio
import collections
import contextlib
import functools
import logging
import traceback
from pathlib import Path
from typing import NamedTuple

from tests.sim import faults, shortcuts, trace
from tests.sim.clock import START, Clock, Process
from tests.sim.cluster import api
from tests.sim.cluster.classes import PoolClassObject, VerifiedClass
from tests.sim.cluster.control_plane import ControlPlane
from tests.sim.cluster.controller import Controller
from tests.sim.cluster.node_lifecycle import NodeLifecycle
from tests.sim.cluster.policies import Policies
from tests.sim.cluster.stateful_sets import StatefulSetObject
from tests.sim.kernel.network import Network
from tests.sim.node import Node
from tests.sim.profiles import Webhook
from tests.sim.promises.addresses import Addresses
from tests.sim.promises.judge import Judge
from tests.sim.promises.pools import Pools
from tests.sim.promises.progress import Progress
from tests.sim.promises.rules import Rules
from tests.sim.scenario import NAMESPACES, Fault

ZERO = START + 10  # A scenario's time 0.
MAX_WAIT_FOR_STEPS_S = 3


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
        stalled = functools.partial(self.fail, "5. an event loop waited for the kernel or the disk")
        self.clock = Clock(scenario.seed, self._crashed, stalled)
        self.process = Process(self.clock, "world")
        self.violation, self.notes, self.events, self.calls = None, [], [], []
        self.counts, self.open_expectations = collections.Counter(), 0
        # When the last fault ends; and the last one that slows a program or a path between two.
        self.troubled_until = self.impaired_until = 0.0
        self.struck_at = self.impaired_before = 0.0  # The last fault; `impaired_until` before it.
        self.started_at = self.when(scenario.nicbus_at) + 3  # When nicbus is first at work.
        self.changing_until = 0.0  # The end of the fault that struck last.
        self.judge = Judge(self)
        self.addresses, self.pools, self.progress = Addresses(self), Pools(self), Progress(self)
        self.api, self.network, self.profiles = api.Server(self), Network(self), Webhook(self)
        self.control_plane, self.node_lifecycle = ControlPlane(self), NodeLifecycle(self)
        self.controller, self.policies, self.rules = Controller(self), Policies(self), Rules(self)
        self.nodes, self.classes, self.verified_class = [], {}, None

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
        for name in NAMESPACES:
            labels = {"kubernetes.io/metadata.name": name}
            self.api.stores["namespaces"].put({"metadata": {"name": name, "labels": labels}})
        self.verified_class = VerifiedClass(self)
        classes = self.verified_class, *(PoolClassObject(self, spec) for spec in scenario.classes)
        self.classes = {device_class.name: device_class for device_class in classes}
        for _ in range(scenario.nodes):
            self.add_node(self.when(scenario.nicbus_at) - START)
        self.troubled_until = self.impaired_until = self.started_at
        self.process.start(self.progress.watch())
        if scenario.nodes > 1:
            self.process.start(self.node_lifecycle.run())
            self.controller.kill(self.when(scenario.controller_at) - START)
            self.troubled_until = max(self.troubled_until, self.when(scenario.controller_at))
        work = [*map(self._strike, scenario.faults)]
        work += map(self.control_plane.live, self.control_plane.pods)
        work += (StatefulSetObject(self, spec).live() for spec in scenario.stateful_sets)
        if scenario.policies:
            self.process.start(self.rules.watch())
            work += self.policies.install_crd(), *map(self.policies.live, scenario.policies)
        for task in [self.process.start(job) for job in work]:
            await asyncio.wait([task])
        await self.progress.check_nothing_is_left()
        self.clock.running = False

    def add_node(self, nicbus_after_s):
        self.nodes.append(node := Node(self, len(self.nodes)))
        node.boot(nicbus_after_s)

    @property
    def node(self):
        """The first, and in most scripts the only one."""
        return self.nodes[0]

    def when(self, at):
        return ZERO + at

    @property
    def elapsed_s(self):
        return self.clock.now - ZERO

    # Faults

    def trouble_for(self, seconds):
        self.troubled_until = max(self.troubled_until, self.clock.now + seconds)
        self.impaired_until = max(self.impaired_until, self.clock.now + seconds)

    def strike_later(self, after_s, kind, node):
        at = self.elapsed_s + after_s
        self.trouble_for(after_s)
        self.process.start(self._strike(Fault(kind, at=at, lasts_s=1, node=node.position)))

    async def _strike(self, fault):
        await asyncio.sleep(self.when(fault.at) - self.clock.now)
        struck, node = self.process.create_future(), self.nodes[fault.node]

        def strike():
            if struck.done():
                return
            struck.set_result(None)
            if node.is_retired and fault.kind not in faults.OF_CLUSTER:
                return
            node.note("FAULT", fault.kind, fault.target, f"for {fault.lasts_s:g} s")
            self.counts["faults"] += 1
            self.struck_at, self.impaired_before = self.clock.now, self.impaired_until
            until = self.changing_until = self.clock.now + fault.lasts_s
            self.troubled_until = max(self.troubled_until, until)
            if fault.kind not in faults.LOCAL:
                self.impaired_until = max(self.impaired_until, until)
            faults.KINDS[fault.kind](node, fault)

        if fault.steps and (process := faults.process_to_trap(node, fault)):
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
