"""Promise 6: a node offers only what it can deliver now."""

from tests.sim.promises.judge import RECOVERY_S, Checks

WAKE_S = 10.0
OFFER_GRACE_S = 45.0
WITHDRAW_S = 15.0  # For a device that has gone, or that the node has begun to use.
RESTART_ERRORS = ("not registered", "is unavailable", "nicbus is stopping")


class Offers(Checks):
    def cdi_judged_off(self):
        if self.node.runtime.has_cdi and not self.judge.is_impaired(self.clock.now):
            self.judge.fail("6. a runtime with CDI on was taken for one without", "")
        self.node.tell_operator_of_cdi()

    def newly_offered(self, names):
        """The publisher acts on a look at the node, which a fault may have overtaken."""
        plugin = self.node.plugin
        if names and not (plugin and plugin.was_registered) and not self._was_struck(within_s=5):
            check = "6. devices were offered before the kubelet knew the plugin"
            self.judge.fail(check, str(names))

    def _was_struck(self, within_s):
        bus = self.node.bus
        programs = self.judge.stopped_at("plugin"), self.node.frozen_until["publisher"]
        return max(*programs, bus.frozen_until, bus.delaying_until) > self.clock.now - within_s

    def allocated(self, device_names):
        self._require_serving_node()
        for name in device_names:
            self._require_available(name)

    def _require_serving_node(self):
        node, now = self.node, self.clock.now
        began_at, api = now - OFFER_GRACE_S, self.world.api
        unable_until = node.away_until["publisher"], node.frozen_until["publisher"]
        unable_until += (node.cut_off_until,)
        could_withdraw = max(*unable_until, api.down_until, api.frozen_until) < began_at
        for name in ("plugin", "netagent", "runtime") if could_withdraw else ():
            is_away = not node.process_of(name) and self.judge.stopped_at(name) < began_at
            is_frozen = name != "runtime" and node.frozen_until[name] > now
            if is_away or (is_frozen and node.frozen_at[name] < began_at):
                self.judge.fail("6. a node that can't serve was offered", f"{name} is away")

    def _require_available(self, name):
        node, now = self.node, self.clock.now
        nic = next((nic for nic in node.kernel.nics.values() if nic.name == name), None)
        if nic is None or node.disk.is_recorded(name):
            return
        since = nic.used_since if now < nic.used_until else not nic.link and nic.vanished_at
        if since and now > since + WITHDRAW_S and not self.judge.is_impaired(since - RECOVERY_S):
            self.judge.fail("6. a device that can't be had was offered", name)

    def kubelet_failed(self, pod, error):
        if not any(text in str(error) for text in RESTART_ERRORS):
            return
        now, errors, asked_at = self.clock.now, len(pod.errors), self.promises.reports.asked_at

        def is_retried():
            is_asked = any(asked_at.get(claim, 0) > now for claim in pod.results)
            is_moving = len(pod.errors) > errors or pod in self.node.runtime.sandboxes
            return pod.is_leaving or is_asked or is_moving or self._is_queued(pod)

        check = "6. a pod that met a restart was not woken"
        self.judge.expect(check, pod.name, is_retried, within_s=WAKE_S)

    def _is_queued(self, pod):
        """Whether the pod would have to wait in any case."""
        world, node, own_uids = self.world, self.node, [claim.uid for claim in pod.claims]
        is_pool_full = len(world.api.locks) >= world.scenario.pool
        if any(
            spec.is_exclusive or spec.of_class or (spec.is_pooled and is_pool_full)
            for spec in pod.spec.claims
        ):
            return True
        is_taken = any(
            device.name in pod.device_names and device.mode != "child" and uid not in own_uids
            for uid, record in node.disk.committed.items()
            for device in record.devices
        )
        return is_taken or bool(self.promises.excuses.cause_to_wait(pod))
