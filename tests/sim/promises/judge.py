"""What all checks share: failing, counting an exception, and waiting for what must follow."""

NEWS_S = 1.0  # For a change in the kernel to reach the plugin.
RECOVERY_S = 65.0  # After a fault, what was missed is found by the next reconcile.
STUCK_S = 400.0  # Several of the kubelet's slowest retries.


class Judge:
    """With a node, it judges that node, which owes nothing once it is retired."""

    def __init__(self, world, node=None):
        self._world, self._node, self._clock = world, node, world.clock
        self._stopped_at = {}  # By program.

    @property
    def _is_over(self):
        return self._node is not None and self._node.is_retired

    def fail(self, check, detail):
        if not self._is_over:
            self._world.fail(check, detail)

    def count_exception(self, name):
        self._world.counts[f"exception: {name}"] += 1
        self._world.note("exception", name)

    def is_impaired(self, since):
        """Whether a program, or a path between two, has been away or slow since that time."""
        return self._world.impaired_until >= since

    def program_stopped(self, program):
        self._stopped_at[program] = self._clock.now

    def stopped_at(self, program):
        return self._stopped_at.get(program, 0)

    def expect(self, check, detail, is_met, *, pod=None, within_s=RECOVERY_S, then=None):
        """`is_met` must turn true within so long of the last fault's end. `pod` stays for it."""
        world, began_at = self._world, self._clock.now

        def look(pause_s):
            if self._is_over or is_met():
                world.open_expectations -= 1
                if pod:
                    pod.debts -= 1
                if then:
                    then()
            elif self._clock.now > max(began_at, world.troubled_until) + within_s:
                self.fail(check, detail)
            else:
                world.process.call_later(pause_s, look, min(pause_s * 2, 4))

        world.open_expectations += 1
        if pod:
            pod.debts += 1
        world.process.call_later(0.3, look, 0.5)

    def has_event(self, subjects, since, reason=None, text=""):
        """With `subjects` None, on any object."""
        return any(
            event.at >= since
            and (subjects is None or event.subject in subjects)
            and reason in (None, event.reason)
            and text in event.message
            for event in reversed(self._world.events)
        )

    def expect_event(self, check, detail, *, unless=lambda: False, pod=None, **wanted):
        """An Event from netagent, which may take the Event with it if it is killed."""
        now = self._clock.now

        def is_met():
            if self.has_event(since=now - 1, **wanted) or unless():
                return True
            return self.stopped_at("netagent") >= now

        self.expect(check, detail, is_met, pod=pod)


class Checks:
    """The base of each group of checks that are about one node."""

    def __init__(self, node, promises):
        self.world, self.node, self.clock = node.world, node, node.clock
        self.promises, self.judge = promises, promises.judge
