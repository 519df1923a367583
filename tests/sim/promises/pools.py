"""What a class's pool promises: a replica's own address and MAC, a node's own block, and limits."""

from ipaddress import ip_interface
from typing import NamedTuple

from tests.sim.promises.addresses import REMAKE_S, addresses_of, claim_of


class Identity(NamedTuple):
    subnet: str  # Another only once its class has been renumbered.
    address: str
    mac: str


class Pools:
    def __init__(self, world):
        self.world, self.judge = world, world.judge
        self._identities = {}  # By replica: what its last pod was given.
        self._may_lose = set()  # The pods whose sticky lock the operator deleted.
        self._was_index_deleted = False

    def configured(self, link):
        """A link of a claim of a PoolClass has been given its address."""
        spec = claim_of(link).class_spec
        others = [
            other
            for other in self.world.network.pod_links()
            if other.addresses and other.wire == link.wire and claim_of(other).class_spec
        ]
        if spec.blocks:
            self._check_block(link, others)
        if spec.per_namespace:
            self._check_limit(link, others)

    def _check_block(self, link, others):
        sandbox, block = link.netns.sandbox, ip_interface(link.addresses[0]).network
        for other in others:
            rival = other.netns.sandbox
            if rival.pod.node is not sandbox.pod.node and ip_interface(other.addresses[0]) in block:
                if not self._was_index_deleted:
                    self.judge.fail("two nodes have one block", f"{sandbox.id} and {rival.id}")
                self.judge.count_exception("a block was given out again while its lock was missing")

    def _check_limit(self, link, others):
        claim = claim_of(link)
        held = {
            lock.address
            for other in others
            if claim_of(other).spec.of_class == claim.spec.of_class
            and claim_of(other).ref.namespace == claim.ref.namespace
            for lock in self.world.addresses.locks
            if lock.claim_uid == claim_of(other).uid and lock.address in addresses_of(other)
        }
        if len(held) > claim.class_spec.per_namespace and not self.world.counts["locks deleted"]:
            detail = f"{claim.ref.namespace} has {sorted(held)}"
            self.judge.fail("5. a namespace took more than its share of a pool", detail)

    # Sticky addresses

    def pod_started(self, sandbox):
        pod = sandbox.pod
        for link in sandbox.netns.links.values() if pod.owner and not pod.is_leaving else ():
            if link.addresses and (spec := claim_of(link).class_spec) and spec.sticky:
                self._check_identity(pod, link)

    def _check_identity(self, pod, link):
        (address,) = addresses_of(link)
        now = Identity(address.rpartition(".")[0], address, link.mac)
        before = self._identities.pop(pod.name, now)
        if before.subnet == now.subnet and before != now:
            lost = "address" if before.address != now.address else "MAC"
            self.judge.fail(f"a replica lost its sticky {lost}", f"{pod.id}: {before}, then {now}")
        if pod not in self._may_lose:
            self._identities[pod.name] = now

        def holds_no_other():
            own = {lock.address for lock in self.world.addresses.locks if lock.replica == pod.name}
            return pod.is_leaving or len(own) <= 1

        check = "a replica kept an address that it no longer uses"
        self.judge.expect(check, pod.id, holds_no_other, pod=pod, within_s=REMAKE_S)

    def replica_left(self, name):
        self._identities.pop(name, None)

    def lock_deleted(self, lock):
        self._was_index_deleted |= not lock.address
        self._identities.pop(lock.replica, None)
        if pod := self.world.api.pods.get(lock.replica):
            self._may_lose.add(pod)
