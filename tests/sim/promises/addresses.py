"""Who may have an address or a VLAN: no pod has the node's (promise 4), or another pod's."""

from tests.sim.cluster import locks
from tests.sim.promises.judge import RECOVERY_S
from tests.sim.scenario import CLASS_PREFIX, FIXED_ADDRESS, POOL_PREFIX

REMAKE_S = 2 * RECOVERY_S  # For two nodes to compare their journals with the locks, in turn.


def claim_of(link):
    """The claim that a link in a pod is for."""
    results = link.netns.sandbox.pod.results
    return next(claim for claim in results if link.made_for in map(_share, results[claim]))


def _share(result):
    return result["device"], result.get("shareID", "")


def addresses_of(link):
    return [cidr.partition("/")[0] for cidr in link.addresses]


class Addresses:
    def __init__(self, world):
        self.world, self.clock, self.judge = world, world.clock, world.judge
        # The claim uid and address of each lock that has gone through no fault of nicbus.
        self._robbed = set()
        self._probed = set()  # A claim's device and an address, whose last probe passed.

    @property
    def locks(self):
        return map(locks.read, self.world.api.locks)

    def still_stands(self, lock):
        stored = self.world.api.locks.get(lock.name)
        return stored is not None and locks.read(stored) == lock

    def _is_locked(self, claim_uid, address):
        return any((lock.claim_uid, lock.address) == (claim_uid, address) for lock in self.locks)

    def _links_with(self, address):
        return [link for link in self.world.network.pod_links() if address in addresses_of(link)]

    # An address is probed

    def probe_began(self, device, addresses):
        self._probed -= {(device.mark, address) for address in addresses}

    def probe_passed(self, device, addresses):
        self._probed |= {(device.mark, address) for address in addresses}

    # An address is put on a link

    def require_probed(self, link, device):
        """But for the link's own addresses, and in a class that has turned the probe off."""
        config = device.allocation.config
        is_given = config.interface.addresses or config.interface.dhcp
        if not is_given or (config.ipam and config.ipam.conflict_detection is False):
            return
        for address in addresses_of(link):
            if (device.mark, address) not in self._probed:
                detail = f"{link.netns.sandbox.id} has {address}"
                self.judge.fail("an address was used before its probe had passed", detail)

    def configured(self, link):
        sandbox = link.netns.sandbox
        for cidr, address in zip(link.addresses, addresses_of(link), strict=True):
            if address == sandbox.pod.node.address:
                self.judge.fail("4. a pod was given the node's address", sandbox.id)
            elif cidr == FIXED_ADDRESS:
                if len(users := self._links_with(address)) > 1:
                    self.judge.fail("two pods have one fixed address", _names(users))
            elif address.startswith((POOL_PREFIX, CLASS_PREFIX)):
                sandbox.pod.node.note("kernel", "gives", address, "to", sandbox.id)
                self._require_lock(link, address)
                self._require_one_user(link, address)
        if claim_of(link).class_spec:
            self.world.pools.configured(link)

    def _require_lock(self, link, address):
        need = claim_of(link).uid, address
        if not (self._is_locked(*need) or need in self._robbed):
            detail = f"{link.netns.sandbox.id} has {address}"
            self.judge.fail("an address was used without its lock", detail)

    def _require_one_user(self, link, address):
        users = [other for other in self._links_with(address) if other.wire == link.wire]
        if len(users) < 2:
            return
        locked = [user for user in users if (claim_of(user).uid, address) not in self._robbed]
        if len(locked) > 1:
            self.judge.fail("two pods have one address", f"{_names(users)} have {address}")
        self.judge.count_exception("an address was given out again while its lock was missing")
        self._expect_clash_events(users, address)

    def _expect_clash_events(self, links, address):
        pods = [link.netns.sandbox.pod for link in links]

        def is_told():
            if any(pod.is_leaving or pod.node.is_retired for pod in pods):
                return True
            if not all(link.netns for link in links):
                return True
            return all(self.judge.has_event([pod.name], 0, text=address) for pod in pods)

        check = "3. two pods had one address, and one had no Event"
        for pod in pods:
            self.judge.expect(check, f"{pod.id}: {address}", is_told, pod=pod, within_s=REMAKE_S)

    def takes_vlan(self, node, link, device):
        if device.mark in node.kernel.made:
            self.judge.fail("2. a probe's VLAN was left on the node", device.name)
        if any(other.vlan_id == link.vlan_id for other in node.kernel.pod_links()):
            self.judge.fail("two pods have one VLAN", str(link.vlan_id))

    # A lock is written

    def lock_written(self, node, before, after):
        """By that node's plugin, or else by the controller."""
        old, new = before and locks.read(before), after and locks.read(after)
        if old == new:
            return
        verb = (
            "keeps" if new and new.replica and not new.claim_uid else "locks" if new else "unlocks"
        )
        words = verb, str(new or old), *(("for", new.claim_uid or new.replica) if new else ())
        node.note("plugin", *words) if node else self.world.note("controller", *words)
        if new and new.claim_uid:
            self._robbed.discard((new.claim_uid, new.address))
            node.promises.bystanders.locked(new)
        if old and old.claim_uid and not self._is_locked(old.claim_uid, old.address):
            self._require_unused(old)

    def _users_of(self, lock):
        return [
            link for link in self._links_with(lock.address) if claim_of(link).uid == lock.claim_uid
        ]

    def _require_unused(self, lock):
        """A pod that has gone from a node that is not ready is taken for dead, as by Kubernetes."""
        for link in self._users_of(lock):
            pod, detail = link.netns.sandbox.pod, f"{link.netns.sandbox.id} has {lock.address}"
            if pod.node.name != lock.node:
                continue
            if not (pod.is_gone and self.world.node_lifecycle.was_lately_unready(pod.node)):
                self.judge.fail("an address in use lost its lock", detail)
            self.judge.count_exception("a pod that was deleted by force ran on, on an unready node")
            self._robbed.add((lock.claim_uid, lock.address))

    def lock_deleted(self, lock):
        """By the operator."""
        self._robbed.add(need := (lock.claim_uid, lock.address))
        self.world.pools.lock_deleted(lock)

        def is_settled():
            is_taken = self.world.api.locks.get(lock.name)
            return is_taken or self._is_locked(*need) or not self._users_of(lock)

        check = "a deleted lock was not made again"
        for link in self._users_of(lock):
            pod = link.netns.sandbox.pod
            self.judge.expect(check, str(lock), is_settled, pod=pod, within_s=REMAKE_S)

    def leftovers(self):
        """A node keeps its index for as long as it is there."""
        living = [node.name for node in self.world.nodes if not node.is_retired]
        return [str(lock) for lock in self.locks if lock.address or lock.node not in living]


def _names(links):
    return " and ".join(link.netns.sandbox.id for link in links)
