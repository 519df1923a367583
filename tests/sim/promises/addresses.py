"""Who may have an address or a VLAN: no pod has the node's (promise 4), or another pod's."""

from tests.sim.promises.judge import Checks
from tests.sim.scenario import FIXED_ADDRESS, NODE_ADDRESS, POOL_PREFIX


class Addresses(Checks):
    def configured(self, link):
        sandbox = link.netns.sandbox
        for cidr in link.addresses:
            address = cidr.partition("/")[0]
            if address == NODE_ADDRESS:
                self.judge.fail("4. a pod was given the node's address", sandbox.id)
            elif cidr == FIXED_ADDRESS:
                self._require_one_user("two pods have one fixed address", address)
            elif address.startswith(POOL_PREFIX):
                self._require_lock(sandbox.pod, address)
                self._require_one_user("two pods have one address", address)

    def _require_lock(self, pod, address):
        lock = self.world.api.locks.get(address)
        owner = lock and lock["spec"]["parentRef"]["name"]
        if not any(claim.name == owner for claim in pod.results):
            detail = f"{pod.name} has {address}, locked by {owner}"
            self.judge.fail("an address was used without its lock", detail)

    def _require_one_user(self, check, address):
        if len(users := self._users_of(address)) > 1:
            self.judge.fail(check, f"{users} have {address}")

    def _users_of(self, address):
        links = self.world.kernel.pod_links()
        return [link.netns.sandbox.id for link in links if f"{address}/24" in link.addresses]

    def unlocked(self, address):
        if users := self._users_of(address):
            self.judge.fail("an address in use lost its lock", f"{users[0]} has {address}")

    def takes_vlan(self, link, device):
        if device.mark in self.world.kernel.made:
            self.judge.fail("2. a probe's VLAN was left on the node", device.name)
        if any(other.vlan_id == link.vlan_id for other in self.world.kernel.pod_links()):
            self.judge.fail("two pods have one VLAN", str(link.vlan_id))
