"""Promise 3: every failure can be read, in an Event or in the claim's status."""

from nicbus.base.reasons import Reason
from tests.sim.promises.judge import RECOVERY_S, STUCK_S, Checks

SILENT_S = 25.0  # DHCP may take 20 s.


def says_ready(entry):
    """Of one device's entry in a claim's status."""
    conditions = entry.get("conditions") or ()
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def share_of(entry):
    return entry["device"], entry.get("shareID", "")


class Reports(Checks):
    def __init__(self, node, promises):
        super().__init__(node, promises)
        self.asked_at = {}  # By claim: the kubelet's last call.
        self.waiting_since = {}  # By claim: since when the kubelet has asked for it in vain.

    def restore_failed(self):
        check = "3. a restore failed with no Event"
        self.judge.expect_event(check, "", subjects=None, reason=Reason.DETACH_FAILED)

    def came_back_renamed(self, link):
        check = "3. no Event gave a NIC's new name"
        self.judge.expect_event(check, link.name, subjects=None, text=link.name)

    def kubelet_call_began(self, method, claim):
        self.asked_at[claim] = self.clock.now
        if method == "prepare":
            self.waiting_since.setdefault(claim, self.clock.now)

    def kubelet_call_ended(self, method, claim, began_at, was_refused):
        judge, since = self.judge, self.waiting_since.get(claim, began_at)
        if not was_refused:
            self.waiting_since.pop(claim, None)
        # The kubelet shows a prepare's error, so only an unprepare must be explained in a fault.
        is_excused = self.node.frozen_until["plugin"] >= began_at or (
            method == "prepare" and judge.is_impaired(began_at)
        )

        def is_explained():
            has_event = judge.has_event([claim.name], since - RECOVERY_S)
            return has_event or judge.stopped_at("plugin") >= began_at

        if self.clock.now - began_at > SILENT_S and not is_excused:
            judge.expect(f"3. a long {method} had no Event", claim.name, is_explained)

    def expect_status(self, pod):
        """Each device of a pod that has started is shown Ready, with its link's addresses."""

        def is_right():
            sandboxes = self.node.runtime.sandboxes.get(pod)
            if pod.is_leaving or not sandboxes or self.promises.excuses.cause_to_wait(pod):
                return True
            links = {link.serves: link for link in sandboxes[-1].netns.links.values()}
            entries = [entry for claim in pod.results for entry in claim.devices]
            return len(entries) == len(pod.shares) and all(
                says_ready(entry)
                and (link := links.get(share_of(entry)))
                and tuple(entry["networkData"].get("ips", ())) == link.addresses
                for entry in entries
            )

        check = "3. a running pod's claim status is wrong"
        self.judge.expect(check, pod.name, is_right, pod=pod, within_s=STUCK_S / 2)

    def group_is_idle(self, claim, deallocate):
        self.judge.expect(
            "3. a claim's status outlived its pod",
            claim.name,
            lambda: claim.users or not any(map(says_ready, claim.devices)),
            within_s=STUCK_S,
            then=lambda: deallocate(claim),
        )
