"""Starts the freeing and the reports over one view of the locks."""

from nicbus_controller.pools.freeing import Freer
from nicbus_controller.pools.lock_view import LockView
from nicbus_controller.pools.reports import Reporter
from nicbus_controller.term import Jobs, Term


def pools(term: Term) -> Jobs:
    locks = LockView(term)
    return {"freeing": Freer(term, locks).run, "pool reports": Reporter(term, locks).run}
