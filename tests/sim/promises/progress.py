"""Once faults stop, every pod starts and ends, and nothing is left."""

import asyncio
import collections

from tests.sim.promises.judge import STUCK_S


def _left_on(node):
    nics = node.kernel.nics.values()
    return {
        "the kubelet's claims": list(node.kubelet.claims),
        "sandboxes": [pod.name for pod in node.runtime.sandboxes],
        "journal rows": list(node.disk.committed),
        "pins": list(node.kernel.pins),
        "files": [
            f"{path}/{name}"
            for path, files in node.disk.folders.items()
            for name in files
            if name not in ("listened", "cdi-off")  # These are about the node.
        ],
        "links made on the node": list(node.kernel.made),
        "changed NICs": [
            nic.name
            for nic in nics
            if nic.link.netns is not node.kernel.host or nic.link.settings != nic.on_host
        ],
        "NICs not on offer": [nic.name for nic in nics if nic.name not in node.publisher.offered],
    }


class Progress:
    def __init__(self, world):
        self.world, self.clock, self.judge = world, world.clock, world.judge
        self._progress_at = 0.0

    def note_progress(self):
        self._progress_at = self.clock.now

    async def watch(self):
        world = self.world
        while True:
            await asyncio.sleep(STUCK_S / 4)
            pods = world.api.pods.values()
            since = max(self._progress_at, world.troubled_until, *(pod.created_at for pod in pods))
            if pods and self.clock.now > since + STUCK_S:
                pod = min(pods, key=lambda pod: (not pod.is_leaving, not pod.bound_at))
                what = "end" if pod.is_leaving else "start" if pod.bound_at else "get its devices"
                self.judge.fail(f"a pod did not {what}", f"{pod.name}: {pod.errors[-1:]}")

    def _leftovers(self):
        by_kind = collections.defaultdict(list)
        for node in self.world.nodes:
            for kind, names in () if node.is_retired else _left_on(node).items():
                by_kind[kind] += names
        by_kind["locks"] = self.world.addresses.leftovers()
        by_kind["profiles"] = list(self.world.profiles.taken)
        return {kind: names for kind, names in by_kind.items() if names}

    async def check_nothing_is_left(self):
        pause_s = 1
        await asyncio.sleep(self.world.troubled_until - self.clock.now + 0.1)
        deadline = self.clock.now + STUCK_S
        while (left := self._leftovers()) or self.world.open_expectations:
            if left and self.clock.now > deadline:
                self.judge.fail(f"{next(iter(left))} were left", str(left))
            await asyncio.sleep(pause_s := min(pause_s * 2, 30))
