"""netagent's calls that filter a pod's links. A namespace keeps the rules that are in force."""

import contextlib

from tests.sim.kernel.access import Access


class Filters(Access):
    has_egress_hook = True

    def apply_filters(self, pod, claims, peer_sets, plans):
        rules = tuple(rules for claim in claims for rules in claim.rules)
        if not rules and peer_sets is None:
            return False
        self.step(0.001)
        netns = self.require_netns(pod)
        netns.rules = rules
        if peer_sets is not None:
            netns.peer_sets = {name: set(addresses) for name, addresses in peer_sets.items()}
        return True

    def change_peers(self, pod, changes):
        self.step(0.001)
        peer_sets = self.require_netns(pod).peer_sets
        for change in changes:
            members = peer_sets.setdefault(change.peer_set, set())
            members.difference_update(change.removed)
            members.update(change.added)

    def forget_connections(self, pod, addresses):
        self.step(0.001)

    def follow_filters(self, pod, on_change):
        return contextlib.nullcontext()

    def repair_filters(self, pod, claims):
        self.apply_filters(pod, claims, None, {})
        return False

    def remove_filters(self, pod, *, had_rules):
        if netns := self.open_netns(pod):
            netns.rules, netns.peer_sets = (), {}
