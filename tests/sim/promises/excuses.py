"""Why a pod need not start, through no fault of nicbus."""

from tests.sim.promises.judge import Checks

NETNS_UNKNOWN = "the runtime no longer shows its namespace"
AWAIT_S = 60.0  # For how long the plugin refuses an unprepare for a pod that is about to start.


class Excuses(Checks):
    def is_refused(self, pod):
        """Whether nicbus must refuse the pod, as nothing would hold it back."""
        return pod.is_unguarded and self.world.scenario.unlisted == "refuse"

    def cause_to_wait(self, pod):
        """Empty for a pod that must start."""
        if pod.excuse:
            return pod.excuse
        if not all(claim.is_valid for claim in pod.spec.claims):
            return "its config is wrong"
        if pod.has_mistyped_class:
            return "its class had a mistyped gateway when its claim was allocated"
        if self._may_have_taken_a_mistyped_class(pod):
            return "it waited while its class had a mistyped gateway, and got that config"
        sandboxes = self.node.runtime.sandboxes.get(pod, ())
        if self.is_refused(pod) and not any(sandbox.is_ready for sandbox in sandboxes):
            return "nothing would hold it back"
        if not {nic.name for nic in self.node.kernel.nics.values()}.issuperset(pod.device_names):
            return "its device has another name now"
        self._excuse_unknown_netns(pod)
        return pod.excuse

    def _may_have_taken_a_mistyped_class(self, pod):
        entries = (entry for c in pod.claims if c.spec.is_verified for entry in c.devices)
        has_newer_class = any("classDigest" in entry.get("data", {}) for entry in entries)
        return has_newer_class and self.world.verified_class.mistyped_until > pod.bound_at

    def _excuse_unknown_netns(self, pod):
        """containerd was upgraded under the pod before its devices were attached."""
        runtime = self.node.runtime
        for sandbox in runtime.sandboxes.get(pod, ()):
            is_bare = pod.results and not (sandbox.netns.links or sandbox.netns.lost)
            has_event = is_bare and self.judge.has_event([pod.name], 0, text="shows no namespace")
            if has_event and sandbox.is_ready and sandbox.made_by != runtime.kind:
                self.judge.count_exception(
                    "containerd was upgraded under a pod that lacked its devices"
                )
                pod.excuse = NETNS_UNKNOWN

    def sandbox_died(self, sandbox):
        if sandbox.pod.spec.restart == "Never":
            sandbox.pod.excuse = "it is never restarted"

    def kubelet_forgot(self, claim, other_pods):
        """The kubelet has dropped a claim, though these pods joined it during the unprepare."""
        now = self.clock.now
        for pod in other_pods:
            if pod.is_leaving or pod.is_unguarded:
                continue
            was_heard = pod.heard_at and now - AWAIT_S < pod.heard_at < now - 0.1
            if was_heard and not self.judge.is_impaired(pod.bound_at):
                detail = f"{claim.name}, which {pod.name} had joined"
                self.judge.fail("an unprepare made the kubelet forget a claim", detail)
            self.judge.count_exception(
                "the kubelet forgot a claim for a pod that the plugin had not heard of"
            )
            pod.excuse = "the kubelet forgot its claim"

    def may_give_up(self, pod):
        """A user deletes a pod that can never start, having read why."""
        if pod.started_at or not pod.bound_at or not self.cause_to_wait(pod):
            return False
        subjects = [pod.name, *(claim.name for claim in pod.claims)]
        return bool(pod.errors or self.judge.has_event(subjects, pod.bound_at))
