"""For the tests of faults: pods with a NIC and a witness each, and the promises made to them."""

import contextlib
import fcntl
from dataclasses import dataclass

import pytest

from nicbus_lab import workloads
from nicbus_lab.soak import audit
from nicbus_lab.witness import Witness
from tests.support import Driver, TimedOut, wait_for
from tests.support.hurt import HELD, ORDERS

LATE = "NetworkDeviceAttachedLate"
ALLOW = "--unlisted-claims=allow"
SHARED = "shared0"
SHARE = f'--share=attributes["dra.net/ifName"].StringValue == "{SHARED}"'
CNI_LOCK = "/run/cni/networks/lab/lock"
STALE_SPEC = "/run/cdi/dra.net-nic-00000000-0000-0000-0000-000000000000.json"


@dataclass
class Actor:
    """A pod, with the address that each of its claimed interfaces must have."""

    pod: workloads.Pod
    claim: workloads.Claim | None
    nic: str
    wanted: dict[str, str]
    witness: Witness

    def starts(self):
        """For each run of its container so far, whether it had all of its devices."""
        starts = self.witness.starts(self.pod.name)
        return [self.wanted.items() <= start.addresses.items() for start in starts]

    def wait_starts(self, count=1):
        what = f"start {count} of {self.pod}"
        return wait_for(self.starts, what, until=lambda got: len(got) >= count, timeout_s=120)

    def hurry_once_attached(self):
        """An edit of a pod spares it the 10 to 15 s that the kubelet waits after a refusal."""
        wait_for(self.pod.node.path(f"/run/cdi/dra.net-nic-{self.claim.uid}.json").exists)
        self.pod.api.patch("Pod", self.pod.name, {"metadata": {"labels": {"hurried": "yes"}}})

    def wait_whole(self):
        node = self.pod.cluster.nodes[0]
        wait_for(lambda: audit.addresses_of(node, self.pod.uid, self.wanted) == self.wanted)

    def assert_never_bare(self, count=1):
        assert all(self.wait_starts(count))
        self.wait_whole()
        assert not self.pod.events(LATE)

    def assert_mended_and_told(self):
        self.pod.wait_event(LATE, self.nic)
        self.wait_whole()

    def kill_sandbox(self):
        workloads.kill_task(self.pod.node, self.pod.task().id)


class Stage:
    def __init__(self, cluster, node):
        self.cluster, self.node, self.witness = cluster, node, Witness(cluster, node)
        self.pictures, self._addresses = {}, {}

    def add_nic(self):
        number = len(self.pictures)
        name, address = f"data{number}", f"192.0.2.{4 * number + 1}"
        self.node.add_nic(name, f"{address}/30", mtu=9000)
        self.node.ip(f"route add 198.51.100.{number} via 192.0.2.{4 * number + 2} table 120")
        self.pictures[name], self._addresses[name] = self.node.dump(name), address
        return name

    def actor(self, nic=None, **options):
        """A pod that claims the NIC, or a new one, as net1. It inherits the NIC's address."""
        nic = nic or self.add_nic()
        claim = self.cluster.claim(nic, {"interface": {"name": "net1", "mtu": 1400}})
        return self.cast(claim, nic, {"net1": self._addresses[nic]}, **options)

    def add_shared(self):
        """Add the parent of children, for a driver that has the flag SHARE."""
        self.node.add_nic(SHARED)
        self.pictures[SHARED] = self.node.dump(SHARED)

    def pool_claim(self, address, config=None):
        """A claim for a macvlan child, whose pool has that one address of 203.0.113.0/24."""
        pool = {"subnet": "203.0.113.0/24", "rangeStart": address, "rangeEnd": address}
        usual = {"interface": {"name": "net1"}, "ipam": {"ranges": [pool]}}
        return self.cluster.claim(SHARED, usual | (config or {}))

    def child(self, address, **options):
        """A pod with such a claim."""
        return self.cast(self.pool_claim(address), SHARED, {"net1": address}, **options)

    def pair(self):
        """A pod that lists its claim in its container, and one that does not."""
        return self.actor(), self.actor(listed=False)

    def plain(self):
        return Actor(self.witness.pod(), None, "", {}, self.witness)

    def cast(self, claim, nic, wanted, **options):
        return Actor(self.witness.pod(claim, **options), claim, nic, wanted, self.witness)

    def address_of(self, nic):
        return self._addresses[nic]

    def wait_home(self, *nics):
        for nic in nics:
            with contextlib.suppress(TimedOut):  # The assertion below shows the difference.
                wait_for(lambda nic=nic: self.node.dump(nic) == self.pictures[nic])
            assert self.node.dump(nic) == self.pictures[nic]

    def leftovers(self):
        return audit.leftovers(self.node)

    def end(self, *actors):
        """Delete the pods. Every NIC must come back as it was, and nicbus must keep nothing."""
        for actor in actors:
            actor.pod.delete(wait=False)
        for actor in actors:
            actor.pod.wait_gone()
        self.wait_home(*self.pictures)
        wait_for(self.leftovers, "nothing to be left", until=lambda left: not left)

    @contextlib.contextmanager
    def sandboxes_held(self):
        """Stop sandboxes between prepare and NRI, and before unprepare, by their CNI's lock."""
        path = self.node.path(CNI_LOCK)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def wait_sandboxes(self, count):
        """The runtime makes a pod's namespace once its claims are prepared."""
        folder = self.node.path("/run/netns")
        wait_for(lambda: len(list(folder.iterdir())) >= count, f"{count} sandboxes to be begun")

    def wait_reconciled(self):
        """Each round removes stale CDI specs, so three removals have a whole round between."""
        for _ in range(3):
            self.node.write(STALE_SPEC, "{}")
            wait_for(lambda: not self.node.path(STALE_SPEC).exists(), "a stale CDI spec to go")

    def order(self, orders):
        """Give orders to a netagent that runs as HURT."""
        self.node.write(HELD, "")
        self.node.write(ORDERS, orders)

    def wait_moves_held(self, count):
        held = self.node.path(HELD)
        wait_for(lambda: len(held.read_text().splitlines()) >= count, f"{count} moves to begin")


@pytest.fixture
def no_start_guard(cluster):
    with cluster.without_start_guard():
        yield


@pytest.fixture
def allowing_driver(node, no_start_guard):
    """As under DraNet, nothing holds back a pod that does not list its claim."""
    return Driver(node, ALLOW).start()


@pytest.fixture
def stage(cluster, node):
    yield Stage(cluster, node)
    node.run("rm", "-f", ORDERS)
