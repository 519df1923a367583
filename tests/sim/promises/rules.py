"""A pod's rules are in place before its link is up and its containers run, and they stay.

The rules may lag behind the API server by FOLLOW_S, and behind a fault by a reconcile. They may
never be older than the pod. Each policy opens a port of its own, which shows whose rule is whose.
"""

import asyncio
import math

from tests.sim.cluster.policies import NETWORKS
from tests.sim.promises.addresses import addresses_of
from tests.sim.promises.judge import RECOVERY_S

FOLLOW_S = 1.0
STATUS_S = 5.0  # For a new pod's address to reach its claim's status, and from there the rules.
LOOK_S = 1.5


class Rules:
    def __init__(self, world):
        self.world, self.clock, self.judge = world, world.clock, world.judge

    def _known_until(self, lag_s):
        """What happened before this time must have reached every node."""
        world, since = self.world, self.clock.now - lag_s
        is_calm = world.impaired_until + RECOVERY_S * (world.impaired_until > world.started_at)
        return since if is_calm < since else -math.inf

    def _ports(self, link):
        """Those of the policies that surely select the link, and of those that may."""
        pod, policies = link.netns.sandbox.pod, self.world.policies
        since = max(pod.created_at, self._known_until(FOLLOW_S))
        labels, surely, maybe = pod.labels_since(since), set(), set()
        for policy, made_at in policies.made_at.items():
            deleted_at = policies.deleted_at.get(policy, math.inf)
            is_for_link = policy.namespace == pod.ref.namespace and link.network in NETWORKS
            if is_for_link and policy.selects in labels and deleted_at >= since:
                maybe.add(policy.port)
                if len(labels) == 1 and made_at < since and deleted_at == math.inf:
                    surely.add(policy.port)
        return surely, maybe

    def check(self, link, when):
        netns = link.netns
        if not self.world.policies.made_at or netns.rules_flushed or netns.sandbox.pod.is_gone:
            return
        surely, maybe = self._ports(link)
        rules, where = netns.ingress.get(link.name), f"{link.name} of {netns.sandbox.id}"
        if rules is None and surely:
            self.judge.fail(f"1. a pod was open {when}", f"{where} needs {sorted(surely)}")
        elif rules is not None and not (maybe and rules.keys() <= maybe):
            self.judge.fail("a pod kept the rules of a policy that is not its own", where)
        elif rules is not None and surely:
            self.world.counts["rules checked"] += 1

    def container_started(self, sandbox):
        for link in sandbox.netns.links.values():
            if link.is_up:
                self.check(link, "when a container started")

    def rules_changed(self, netns):
        for link in netns.links.values():
            if link.is_delivered and link.is_up and not netns.sandbox.has_ended:
                self.check(link, "while it ran")

    def flushed(self, netns):
        """By the pod's workload."""
        sandbox = netns.sandbox

        def is_put_back():
            is_needed = any(self._ports(link)[0] for link in netns.links.values())
            if sandbox.has_ended or not is_needed:
                return True
            return not netns.rules_flushed

        check = "rules that a workload removed were not put back"
        self.judge.expect(check, sandbox.id, is_put_back, pod=sandbox.pod)

    async def watch(self):
        while True:
            await asyncio.sleep(LOOK_S)
            links = [
                link
                for link in self.world.network.pod_links()
                if link.is_delivered and link.is_up and not link.netns.sandbox.has_ended
            ]
            settled = [link for link in links if self._has_settled(link)]
            for link in links:
                self.check(link, "while it ran")
            for link in settled:
                if not link.netns.rules_flushed:
                    self._check_peers(link, settled)

    def _has_settled(self, link):
        pod, since = link.netns.sandbox.pod, self._known_until(STATUS_S)
        is_steady = link.moved_at < since and len(pod.labels_since(since)) == 1
        return is_steady and (pod.started_at or math.inf) < since

    def _check_peers(self, link, settled):
        """Also, an address that has passed to another pod has brought no permission along."""
        rules, surely = link.netns.ingress.get(link.name) or {}, self._ports(link)[0]
        peers = [peer for peer in settled if peer.network == link.network]
        for policy in self.world.policies.made_at:
            for peer in peers if policy.port in surely else ():
                pod = peer.netns.sandbox.pod
                is_near = policy.from_anywhere or pod.ref.namespace == policy.namespace
                is_wanted = is_near and pod.label == policy.admits
                for address in addresses_of(peer):
                    self.world.counts["peers checked"] += 1
                    if (address in rules.get(policy.port, ())) != is_wanted:
                        check = "a peer was kept out" if is_wanted else "a stranger was let in"
                        detail = f"{pod.id}, {address}, to {link.netns.sandbox.id}:{policy.port}"
                        self.judge.fail(check, detail)
