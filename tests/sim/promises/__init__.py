"""The checks. The models call one at each step that could break a promise.

A check's name starts with the number of its promise. `world.counts` has each exception that was
met.
"""

from tests.sim.promises.bystanders import Bystanders
from tests.sim.promises.changes import Changes
from tests.sim.promises.excuses import Excuses
from tests.sim.promises.judge import Judge
from tests.sim.promises.offers import Offers
from tests.sim.promises.reports import Reports
from tests.sim.promises.restores import Restores
from tests.sim.promises.starts import Starts


class Promises:
    """Those of one node. `addresses.py` and `progress.py` are about the whole cluster."""

    def __init__(self, node):
        self.judge = Judge(node.world, node)
        self.excuses = Excuses(node, self)
        self.starts = Starts(node, self)
        self.restores = Restores(node, self)
        self.reports = Reports(node, self)
        self.bystanders = Bystanders(node, self)
        self.offers = Offers(node, self)
        self.changes = Changes(node, self)
