"""Under the operator's changes, what nicbus says stays true, and what others chose stays."""

import asyncio

from tests.sim.promises.judge import RECOVERY_S, Checks
from tests.sim.promises.reports import says_ready, share_of

DEFAULT_MTU = 1500
LOOK_S = 2.0
NOTE_S = 3.0  # For netagent to start, or to journal what it has seen.
FALSE_READY_S = 15.0  # A link that has just entered a pod has 10 s to find its carrier.
TAINT_S = 50.0  # A tainted device is checked again every 30 s, or by its pod within 36 s.


def _ready_shares(pod):
    return {
        share_of(entry) for claim in pod.results for entry in claim.devices if says_ready(entry)
    }


class Changes(Checks):
    def __init__(self, node, promises):
        super().__init__(node, promises)
        self._false_since = {}  # By sandbox and share: since when it is Ready with no traffic.

    def _recovered_at(self):
        """When all that a fault of a program or a path may have lost has been found again."""
        world = self.world
        was_struck = world.impaired_until > world.started_at
        return world.impaired_until + RECOVERY_S * was_struck

    def is_recovering(self):
        return self.clock.now < self._recovered_at()

    async def watch(self):
        while not self.node.is_retired:
            await asyncio.sleep(LOOK_S)
            self._check_choices()
            if self.is_recovering():
                self._false_since = {}
            else:
                self._check_ready_claims()
                self._check_taints()

    # A claim that says Ready passes traffic.

    def _working_shares(self, sandbox):
        links = sandbox.netns.links.values()
        return {link.serves for link in links if link.passes_traffic(self.clock.now)}

    def _check_ready_claims(self):
        now, newest = (
            self.clock.now,
            (of_pod[-1] for of_pod in self.node.runtime.sandboxes.values()),
        )
        self._false_since = {
            (sandbox, share): self._false_since.get((sandbox, share), now)
            for sandbox in newest
            if not sandbox.has_ended and (sandbox.netns.links or sandbox.netns.lost)
            for share in sorted(_ready_shares(sandbox.pod) - self._working_shares(sandbox))
        }
        for (sandbox, (device, _)), since in self._false_since.items():
            if now > since + FALSE_READY_S:
                check = "3. a claim said Ready, and passed no traffic"
                self.judge.fail(check, f"{device} in {sandbox.id}")

    def expect_recovery(self, nic):
        """Each running pod on the NIC works again once the change is over."""
        for link in self.node.kernel.links_of(nic):
            if link.is_delivered:
                self.expect_working(link.netns.sandbox)

    def expect_working(self, sandbox):
        pod = sandbox.pod

        def works():
            if sandbox.has_ended or self.promises.excuses.cause_to_wait(pod):
                return True
            if self.clock.now < until:
                return False  # The pod stays for as long as the change lasts.
            well = self._working_shares(sandbox) & _ready_shares(pod)
            links = sandbox.netns.links.values()
            return well.issuperset(pod.shares) and all(map(self._has_its_mtu, links))

        until = self.world.changing_until
        self.judge.expect("1. a pod's link did not work again", sandbox.id, works, pod=pod)

    def mtu_lowered(self, child):
        def note_if_unseen():
            if self.judge.is_impaired(lowered_at - NOTE_S):
                child.unseen_dip_at = lowered_at

        lowered_at = self.clock.now
        self.world.process.call_later(NOTE_S, note_if_unseen)

    def _has_its_mtu(self, link):
        """An MTU that netagent never saw the parent have looks like the workload's own choice."""
        if not link.is_clamped:
            return True
        if 0 < link.unseen_dip_at < self.node.away_until["netagent"] + NOTE_S:
            self.judge.count_exception("a child kept an MTU that its parent had during a restart")
            return True
        return False

    # No taint outlives its cause, and a pod's own fault is no cause.

    def _last_cause_at(self, nic):
        """When something was last wrong that may taint the NIC."""
        world, link = self.world, nic.link
        if link is None or (nic.is_parent and not link.is_up):
            return self.clock.now
        if not nic.is_parent:  # It is tainted until it is back in its pod, which any fault delays.
            return world.troubled_until + RECOVERY_S - TAINT_S
        own = nic.harmed_at, nic.plugged_at, nic.unplugged_until, nic.slow_until + nic.carrier_s
        return max(*own, world.network.silent_until, world.verified_class.mistyped_until)

    def _check_taints(self):
        for nic in self.node.kernel.nics.values():
            fault = self.node.publisher.unhealthy.get(nic.name)
            if not fault or self.clock.now < self._last_cause_at(nic) + TAINT_S:
                continue
            if any(child.is_down_by_choice for child in self.node.kernel.children_of(nic.link)):
                self.judge.fail("5. one pod's fault tainted its parent", f"{nic.name}: {fault}")
            self.judge.fail("6. a taint outlived its cause", f"{nic.name}: {fault}")

    # What the operator or a workload chose is left alone.

    def _check_choices(self):
        kernel = self.node.kernel
        for nic in kernel.nics.values():
            if nic.is_parent and nic.link and nic.link.settings != nic.on_host:
                detail = f"{nic.name} has {nic.link.settings}"
                self.judge.fail("4. an operator's change was undone", detail)

    def bridge_mtu_put_back(self, bridge, mtu, mtu_before):
        """The default that an operator chose looks like the kernel's reset of an empty bridge,
        unless netagent read it while the bridge still had the pod's port."""
        if bridge.mtu == DEFAULT_MTU != mtu_before:
            self.judge.count_exception("a bridge's MTU of 1500 was taken for the kernel's reset")
            bridge.nic.on_host = bridge.nic.on_host._replace(mtu=mtu)

    # A renamed parent is the same device.

    def inventory_published(self, devices):
        parents = {nic.mac: nic for nic in self.node.kernel.nics.values() if nic.is_parent}
        for device in devices:
            if (nic := parents.get(device.mac)) and (device.name, device.use) != (
                nic.name,
                "share",
            ):
                detail = f"{nic.name} is shown as {device.name}, for the use `{device.use}`"
                self.judge.fail("a renamed parent became another device", detail)
