"""Promise 1: no container starts without the devices that its pod claimed, working."""

from nicbus.base.reasons import Reason
from tests.sim.promises.judge import NEWS_S, RECOVERY_S, STUCK_S, Checks
from tests.sim.scenario import GUARD


def lacking_devices(sandbox):
    served = {link.serves for link in sandbox.netns.links.values()}
    return [name for name, share_id in sandbox.pod.shares if (name, share_id) not in served]


class Starts(Checks):
    def container_started(self, sandbox, name, was_answered, asked_at):
        """`was_answered` says whether the plugin answered its CreateContainer."""
        pod = sandbox.pod
        gates = filter(None, map(sandbox.containers.get, (GUARD, name)))
        is_held = any(container.has_cdi_edits for container in gates)
        self.world.rules.container_started(sandbox)
        if self.promises.excuses.is_refused(pod):
            self._started_unguarded(sandbox)
        if lacking := lacking_devices(sandbox):
            self._started_without(sandbox, name, lacking, was_answered, is_held, asked_at)
        elif was_answered or is_held:
            for link in sandbox.netns.links.values():
                link.is_delivered = True
            self._check_carrier(sandbox)
        if name == "main" and not pod.started_at:
            pod.started_at = self.clock.now
            self.world.progress.note_progress()
            self.world.counts["pods started"] += 1
            pod.changed.fire()
            if pod.results:
                self.world.pools.pod_started(sandbox)
                self.promises.reports.expect_status(pod)

    def _started_unguarded(self, sandbox):
        """The kubelet asks nothing about a claim that it has prepared for another pod."""
        pod, judge = sandbox.pod, self.judge
        if not all(claim.spec.name for claim in pod.results):
            judge.fail("1. prepare let through a pod that nothing holds back", sandbox.id)
        elif sandbox.was_admitted and not judge.is_impaired(pod.bound_at - RECOVERY_S):
            judge.fail("1. NRI let in a pod that nothing holds back", sandbox.id)
        judge.count_exception("with no start guard, a pod joined a prepared claim during a fault")

    def _check_carrier(self, sandbox):
        links = sandbox.netns.links.values()
        dead = [link for link in links if self._has_been_dead(link)]
        live_bonds = [link.bond for link in links if link.bond and link not in dead]
        for link in dead:
            if link.bond not in live_bonds and not self.judge.is_impaired(link.moved_at):
                self.judge.fail("1. a container started before its link had carrier", sandbox.id)

    def _has_been_dead(self, link):
        """Ever since it entered its pod. A veth does not show it, so the news has to come."""
        return link.is_dead_since(link.moved_at - NEWS_S * link.is_veth, self.clock.now)

    def _started_without(self, sandbox, name, lacking, was_answered, is_held, asked_at):
        pod, judge = sandbox.pod, self.judge
        lost_at = list(map(sandbox.netns.lost.get, lacking))
        if all(lost_at):
            self._started_after_loss(sandbox, lacking, min(lost_at), asked_at)
            return
        if is_held:
            judge.fail("1. CDI let in a container without its device", f"{sandbox.id}: {lacking}")
        elif not was_answered:
            why = self._why_not_held(pod)
            judge.count_exception(f"{why}, a container started while the plugin was away")
        elif self._is_unheard_of(pod, asked_at):
            judge.count_exception("the plugin could not hear of a pod, and let its container in")
        else:
            judge.fail("1. the plugin let in a container without its device", sandbox.id)
        self._expect_late_attach(sandbox, sandbox.containers[name], was_answered, asked_at)

    def _started_after_loss(self, sandbox, lacking, lost_at, asked_at):
        if asked_at > lost_at + NEWS_S and not self.judge.is_impaired(lost_at - RECOVERY_S):
            detail = f"{sandbox.id} lost {', '.join(lacking)} {self.clock.now - lost_at:.1f} s ago"
            self.judge.fail("1. a container started after its device had gone", detail)
        self.judge.count_exception("a container started before the news that its device had gone")

    def _expect_late_attach(self, sandbox, container, was_answered, asked_at):
        pod, judge = sandbox.pod, self.judge
        could_not_note = self.node.disk.run_full_until > asked_at - 3

        def is_mended():
            if self._is_over_or_excused(sandbox):
                return True
            if lacking_devices(sandbox):
                return False
            if judge.has_event([pod.name], asked_at - 3, Reason.ATTACHED_LATE):
                return True
            if not (pod.is_unguarded or was_answered or container.was_listed):
                judge.count_exception("with CDI off, a container that ended unseen got no Event")
                return True
            if could_not_note:
                judge.count_exception("with /run full, a start during an attach got no Event")
            return could_not_note

        at, lacking = self.clock.now - self.world.when(0), ", ".join(lacking_devices(sandbox))
        detail = f"{sandbox.id} started at {at:.3f} without {lacking}"
        check = "1. the device and its Event did not follow"
        judge.expect(check, detail, is_mended, pod=pod, within_s=STUCK_S / 2)

    def _is_over_or_excused(self, sandbox):
        return sandbox.has_ended or self.promises.excuses.cause_to_wait(sandbox.pod)

    def _why_not_held(self, pod):
        scenario = self.world.scenario
        if pod.is_unguarded:
            return f"with no start guard and `{scenario.unlisted}`"
        if scenario.cdi:
            self.judge.fail("1. CDI let in a container without its device", pod.name)
        return "with CDI off"

    def _is_unheard_of(self, pod, at):
        """The watch has not shown the pod yet, and the API server is too slow to ask."""
        api = self.world.api
        away_until = max(api.down_until, api.frozen_until, api.lagging_until, api.losing_until)
        away_until = max(away_until, self.node.cut_off_until, api.stores["pods"].stale_until)
        return (pod.heard_at or at) >= at - NEWS_S and away_until > at - 3

    def link_vanished(self, link):
        sandbox = link.netns.sandbox
        if not (link.is_delivered and sandbox.is_ready):
            return
        pod, detail = sandbox.pod, f"{link.nic.name} in {sandbox.id}"
        self.judge.expect(
            "1. a device that came back was not attached again",
            detail,
            lambda: self._is_over_or_excused(sandbox) or not lacking_devices(sandbox),
            pod=pod,
        )
        self.judge.expect_event(
            "3. a device went from a pod with no Event",
            detail,
            unless=lambda: sandbox.has_ended,
            subjects=[pod.name],
            pod=pod,
        )

    def hook_failed(self, sandbox):
        if not self.judge.is_impaired(self.clock.now - RECOVERY_S):
            self.judge.fail("1. an old CDI spec failed a container's start", sandbox.id)
        self.judge.count_exception(
            "a CDI spec that was left while the plugin was away failed a start"
        )
        self.promises.excuses.sandbox_died(sandbox)
