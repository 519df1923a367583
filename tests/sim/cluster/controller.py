"""The product's controller, and the Deployment that starts it again."""

import itertools

from nicbus.settings.model import Settings
from nicbus_controller.candidate import Candidate
from tests.sim.clock import Process
from tests.sim.cluster.api_client import Client


class Controller:
    def __init__(self, world):
        self._world, self.settings = world, Settings()
        self._processes, self._serials, self._away_until = [], itertools.count(1), 0.0

    @property
    def process(self):
        """The newest."""
        return self._processes[-1] if self._processes else None

    def kill(self, seconds):
        world = self._world
        while self._processes:
            self._processes.pop().kill()
        self._away_until = max(self._away_until, world.clock.now + seconds)
        world.process.call_at(self._away_until, self._start)

    def freeze(self, seconds):
        """Another is started beside it. When it thaws, it still takes itself for the leader."""
        if self.process:
            self.process.freeze(seconds)
            self._add_process()

    def _start(self):
        if not self._processes and self._world.clock.now >= self._away_until:
            self._add_process()

    def _add_process(self):
        world, identity = self._world, f"controller-{next(self._serials)}"
        world.note("controller", "starts as", identity)
        self._processes.append(process := Process(world.clock, "controller"))

        async def run():
            await Candidate(Client(world.api, process), self.settings, identity).run()

        process.start(run())
