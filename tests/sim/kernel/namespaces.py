"""netagent's calls that find and pin pods' network namespaces."""

import errno

from tests.sim.kernel.access import Access


class Namespaces(Access):
    def __init__(self, node, process):
        super().__init__(node, process)
        self.boot_id, self.host_netns_inode = self.kernel.boot_id, self.host.inode

    def netns_inode(self, path):
        return netns.inode if (netns := self.kernel.by_path.get(path)) else 0

    def pin(self, pod):
        self.step()
        if (netns := self.open_netns(pod)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        self.kernel.pins[pod.sandbox.id] = netns

    def unpin(self, sandbox_id):
        self.step()
        if netns := self.kernel.pins.pop(sandbox_id, None):
            self.kernel.collect(netns)

    def keep_only_pins(self, sandbox_ids):
        kept = set(sandbox_ids)
        for sandbox_id in [pinned for pinned in self.kernel.pins if pinned not in kept]:
            self.unpin(sandbox_id)
