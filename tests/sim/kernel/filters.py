"""netagent's calls that filter a pod's links. The rules are the kernel's, and outlive netagent."""

import contextlib

from nicbus_netagent.device.steps import StepFailed
from tests.sim.kernel.access import Access, find_in_pod


def _rules_for(claim, device):
    share = device.name, device.allocation.share_id
    return next((rules for rules in claim.rules if (rules.device, rules.share_id) == share), None)


class Filters(Access):
    has_egress_hook = True

    def __init__(self, node, process):
        super().__init__(node, process)
        self._peer_sets = {}  # By sandbox id: what this netagent last wrote.

    def _write(self, pod):
        self.step(0.001)
        if self.clock.now < self.kernel.refusing_rules_until:
            raise StepFailed("can't apply its network policy: Cannot allocate memory")
        return self.require_netns(pod)

    def apply_filters(self, pod, claims, peer_sets, plans):
        """As one transaction, for the links that are in the pod now."""
        is_known = pod.sandbox.id in self._peer_sets
        if not (is_known or peer_sets is not None or any(claim.rules for claim in claims)):
            return False
        netns = self._write(pod)
        if peer_sets is None:
            peer_sets = self._peer_sets.get(pod.sandbox.id, netns.peer_sets)
        netns.peer_sets = {name: set(addresses) for name, addresses in peer_sets.items()}
        self._peer_sets[pod.sandbox.id], netns.rules_flushed = netns.peer_sets, False
        netns.rules = {
            find_in_pod(netns, device): _rules_for(claim, device)
            for claim in claims
            for device in claim.devices
        }
        self.node.note("kernel", "filters", netns.ingress, "in", netns.sandbox.id)
        self.world.rules.rules_changed(netns)
        return True

    def hold_queues(self, pod):
        """No workload here opens an AF_XDP socket."""

    def links_with_xdp_sockets(self, pod):
        return ()

    def change_peers(self, pod, changes):
        peer_sets = self._write(pod).peer_sets
        if any(change.peer_set not in peer_sets for change in changes):
            raise StepFailed("can't change its policy's peers: No such file or directory")
        for change in changes:
            peer_sets[change.peer_set].difference_update(change.removed)
            peer_sets[change.peer_set].update(change.added)

    def forget_connections(self, pod, addresses):
        self.step(0.001)

    @contextlib.contextmanager
    def follow_filters(self, pod, on_change):
        if (netns := self.open_netns(pod)) is None:
            raise FileNotFoundError("the pod's network namespace has gone")
        follower = (self.process, lambda _went: on_change())
        netns.followers.append(follower)
        try:
            yield
        finally:
            netns.followers.remove(follower)

    def repair_filters(self, pod, claims):
        self.step(0.0005)
        netns = self.require_netns(pod)
        was_flushed = netns.rules_flushed
        links = [find_in_pod(netns, device) for claim in claims for device in claim.devices]
        if was_flushed or pod.sandbox.id not in self._peer_sets or links != list(netns.rules):
            self.apply_filters(pod, claims, None, {})
        return was_flushed

    def remove_filters(self, pod, *, had_rules):
        try:
            if had_rules or pod.sandbox.id in self._peer_sets:
                self.apply_filters(pod, (), {}, {})
        finally:
            self._peer_sets.pop(pod.sandbox.id, None)
