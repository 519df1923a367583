"""Promise 5: a pod that waits or is refused costs no other pod its start or its address."""

from tests.sim.promises.excuses import NETNS_UNKNOWN
from tests.sim.promises.judge import RECOVERY_S, Checks

IDLE_LOCK_S = 15.0  # A link may take 10 s to come up for the probe.
NRI_S, NRI_WITHOUT_CLAIMS_S, NRI_IMPAIRED_S = 0.5, 0.1, 1.4


class Bystanders(Checks):
    def nri_call_ended(self, method, sandbox, began_at):
        took_s = self.clock.now - began_at
        if took_s <= (NRI_S if sandbox.pod.results else NRI_WITHOUT_CLAIMS_S):
            return
        if self.judge.is_impaired(began_at - 3):
            frozen = self.node.frozen_until
            if took_s <= NRI_IMPAIRED_S or max(frozen["plugin"], frozen["runtime"]) >= began_at:
                return
        detail = f"{method} of {sandbox.id} took {took_s:.2f} s"
        self.judge.fail("5. every pod waited for a call of the runtime", detail)

    def locked(self, lock):
        self.world.process.call_later(IDLE_LOCK_S, self._check_lock, lock)

    def _waiting_since(self, claim_uid):
        waits = self.promises.reports.waiting_since
        return next((at for claim, at in waits.items() if claim.uid == claim_uid), None)

    def _check_lock(self, lock):
        world, node, now = self.world, self.node, self.clock.now
        if not self.world.addresses.still_stands(lock):
            return
        world.process.call_later(IDLE_LOCK_S, self._check_lock, lock)
        uid = lock.claim_uid
        record = node.disk.committed.get(uid)
        if self.judge.is_impaired(now - RECOVERY_S) or (record and record.sandbox):
            return
        if record and record.restoring:
            self.judge.count_exception("an address waited for a restore that failed")
            return
        is_waiting = (self._waiting_since(uid) or now) < now - IDLE_LOCK_S
        if is_waiting or not (record and record.prepared):
            world.process.call_later(2, self._confirm_lock, lock, uid, is_waiting)

    def _confirm_lock(self, lock, uid, was_waiting):
        """The lock may have been on its way out, or the claim about to go on."""
        world, record = self.world, self.node.disk.committed.get(uid)
        is_waiting = was_waiting and self._waiting_since(uid)
        has_gone_on = record and (record.sandbox or (record.prepared and not is_waiting))
        users = (pod for pod in self.node.pods if any(c.uid == uid for c in pod.claims))
        # The plugin can't look whether such a pod has the address.
        may_be_in_use = NETNS_UNKNOWN in map(self.promises.excuses.cause_to_wait, users)
        if has_gone_on or may_be_in_use or self.judge.is_impaired(self.clock.now - RECOVERY_S):
            return
        if world.addresses.still_stands(lock):
            check = "5. a claim that is not progressing kept its address"
            self.judge.fail(check, f"{uid}: {lock.address}")
