"""The checks. The models call one at each step that could break a promise.

A check's name starts with the number of its promise. `world.counts` has each exception that was
met.
"""

from tests.sim.promises.addresses import Addresses
from tests.sim.promises.bystanders import Bystanders
from tests.sim.promises.changes import Changes
from tests.sim.promises.excuses import Excuses
from tests.sim.promises.judge import Judge
from tests.sim.promises.offers import Offers
from tests.sim.promises.progress import Progress
from tests.sim.promises.reports import Reports
from tests.sim.promises.restores import Restores
from tests.sim.promises.starts import Starts


class Promises:
    def __init__(self, world):
        self.judge = Judge(world)
        self.excuses = Excuses(world, self)
        self.starts = Starts(world, self)
        self.restores = Restores(world, self)
        self.reports = Reports(world, self)
        self.addresses = Addresses(world, self)
        self.bystanders = Bystanders(world, self)
        self.offers = Offers(world, self)
        self.changes = Changes(world, self)
        self.progress = Progress(world, self)
