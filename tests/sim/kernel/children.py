"""netagent's call that puts right what a change on the node has done to a child."""

from nicbus_netagent.device.kinds import child_mtu
from nicbus_netagent.device.outcome import Repair
from tests.sim.kernel.access import Access, find_in_pod


class Children(Access):
    def repair(self, pod, device, parent_mtus):
        self.step(0.001)
        child = find_in_pod(self.open_netns(pod), device)
        parent = self.host.links.get(device.link.index)
        if child is None or parent is None:
            return Repair()  # The health watch reports it.
        done = []
        if not child.is_on_bridge:
            child.is_on_bridge = True
            done.append("put its port on the bridge again")
        if (mtu := child_mtu.wanted(device, child.mtu, parent.mtu, parent_mtus)) != child.mtu:
            child.mtu = mtu
            done.append(f"changed the MTU of {child.name} to {mtu}")
            self.kernel.changed(child.netns)
        return Repair(
            tuple(done),
            fault=child_mtu.fault(device, parent.name, parent.mtu),
            held_mtu=child_mtu.held(device, mtu, parent.mtu),
        )
