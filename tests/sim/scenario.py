"""What happens in one episode. A scenario prints as the Python that makes it."""

import math

import msgspec

RUNTIMES = ("containerd-1.7", "containerd-2.3", "cri-o")
SHARED, BRIDGE = "shared0", "bridge0"  # The parents of pods' children.
NAMESPACES = ("default", "other")
GUARD = "nicbus-start-guard"
NODE_ADDRESS = "192.0.2.1"  # The first node's.
SEPARATE_VLAN = 9  # It is another network, which may have the same addresses.
POOL_PREFIX = "192.0.2."
CLASS_PREFIX = "10.1."  # Of every PoolClass.
FIRST_IN_POOL = 10
FIXED_ADDRESS = "198.18.9.9/24"
GATEWAY, MISTYPED_GATEWAY = f"{POOL_PREFIX}254", f"{POOL_PREFIX}245"


def pool_range(size):
    return {
        "subnet": f"{POOL_PREFIX}0/24",
        "rangeStart": f"{POOL_PREFIX}{FIRST_IN_POOL}",
        "rangeEnd": f"{POOL_PREFIX}{FIRST_IN_POOL + size - 1}",
    }


def network_name(*, is_separate):
    return "far" if is_separate else "near"


class Part(msgspec.Struct, frozen=True):
    def _set_fields(self):
        values = ((field, getattr(self, field.name)) for field in msgspec.structs.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def __repr__(self):
        fields = ", ".join(f"{name}={value!r}" for name, value in self._set_fields().items())
        return f"{type(self).__name__}({fields})"


class Claim(Part, frozen=True):
    kind: str  # nic, pair (two NICs), child (of the shared link), or gpu (another driver's).
    config: str = ""  # See `parameters`.
    name: str = ""  # Pods that give the same name share it. Without one it is from a template.
    group: bool = False  # It is reserved for a PodGroup, not for each pod.
    of_class: str = ""  # The PoolClass that gives it its config.

    @property
    def class_name(self):
        return self.of_class or ("verified" if self.is_verified else "dra.net")

    @property
    def is_valid(self):
        return self.config not in ("unreadable", "too-large", "node-address")

    @property
    def is_pooled(self):
        return self.config in ("pool", "too-large", "on-vlan", "bridge", "bond", "verified")

    @property
    def is_verified(self):
        return self.config == "verified"

    @property
    def is_exclusive(self):
        """Claims with this config take turns."""
        return self.config in ("fixed", "vlan")

    @property
    def parent(self):
        return BRIDGE if self.config == "bridge" else SHARED

    @property
    def source(self):
        is_of_class = self.of_class or self.config in ("vlan", "on-vlan", "verified")
        return "FromClass" if is_of_class else "FromClaim"

    def parameters(self, pool_size):
        source = pool_range(pool_size)
        return {
            "": None,
            "verified": None,  # See cluster/classes.py.
            "mtu": {"interface": {"mtu": 9000}},
            "dhcp": {"interface": {"dhcp": True}},
            "pool": {"ipam": {"ranges": [source]}},
            "profile": {"profile": "blue"},
            "fixed": {"interface": {"addresses": [FIXED_ADDRESS]}},
            "vlan": {"interface": {"type": "VLAN", "vlan": {"id": 8}, "dhcp": True}},
            "on-vlan": {
                "interface": {"type": "Macvlan", "vlan": {"id": 7}},
                "ipam": {"ranges": [source]},
            },
            "bridge": {"interface": {"type": "Bridge"}, "ipam": {"ranges": [source]}},
            "bond": {"interface": {"bond": {"name": "bond0"}}, "ipam": {"ranges": [source]}},
            "unreadable": {"interface": {"mtu": "large"}},
            "too-large": {"interface": {"mtu": 65000}, "ipam": {"ranges": [source]}},
            "node-address": {"interface": {"addresses": [f"{NODE_ADDRESS}/24"]}},
        }[self.config]


class Pod(Part, frozen=True):
    at: float
    claims: tuple[Claim, ...] = ()
    listed: bool = True  # Its containers list its claims.
    init_s: float = 0  # How long its init container runs, if it has one.
    restart: str = "Always"
    runs_s: float = 5
    end: str = "delete"  # Or force, or exit: its container ends by itself.
    grace_s: float = 0.1  # How long its containers take to stop.
    patience_s: float = math.inf  # It is deleted after so long, if it has not started.
    namespace: str = "default"
    label: str = "web"  # Its `app`.
    node: int | None = None  # The position of the one node that it may run on.


class PoolClass(Part, frozen=True):
    """A DeviceClass whose children of the shared link draw on a pool."""

    name: str
    size: int = 4  # How many addresses it has; with `blocks`, it has 5 in each.
    network: str = ""
    is_separate: bool = False  # It is on SEPARATE_VLAN.
    sticky: bool = False
    blocks: int = 0  # Each node has one of so many, a power of 2.
    per_namespace: int = 0
    subnets: int = 1  # The pool spans so many, each of that size.
    probes: bool = True  # `conflictDetection`, which hides most faults of the locks.


class StatefulSet(Part, frozen=True):
    name: str
    pod: Pod  # Each replica's pod lives so, and is then made again. The first is made at `at`.
    sizes: tuple[tuple[int, float], ...]  # So many replicas for so long. Then it is deleted.


class Policy(Part, frozen=True):
    """Pods with one label admit only those with another, on one port."""

    port: int
    selects: str = "web"
    admits: str = "db"
    at: float = -9  # Or as soon as its CRD is there.
    lasts_s: float = 150
    namespace: str = "default"
    from_anywhere: bool = False  # Its peers may be of any namespace.


class Fault(Part, frozen=True):
    kind: str  # See faults.py.
    target: str | int = ""  # A process, a link, or a pod's position.
    at: float = 0
    lasts_s: float = 0
    steps: int = 0  # After `at`, it waits for so many steps of its process.
    node: int = 0  # The position of the node that it strikes.


class Scenario(Part, frozen=True):
    seed: int = 0
    runtime: str = "containerd-2.3"
    cdi: bool = True
    start_guard: bool = True  # The chart's policy is installed.
    unlisted: str = "refuse"  # --unlisted-claims
    cni_results: bool = False  # The plugin hears of a sandbox before NRI tells of it.
    nodes: int = 1
    nics: int = 4  # They are nic0, nic1 and so on. Every third is down on the node.
    pool: int = 32
    nicbus_at: float = -5  # When nicbus is started on the node.
    controller_at: float = -5  # When the controller is. One node alone runs without it.
    collected_s: float = 0  # How long a restarted kubelet leaves the sandboxes of deleted pods.
    unlisted_s: float = 0.001  # From the answer to RunPodSandbox until the runtime lists it.
    crd_at: float = -9  # When the policies' CRD is installed, if there are any.
    policies: tuple[Policy, ...] = ()
    classes: tuple[PoolClass, ...] = ()
    stateful_sets: tuple[StatefulSet, ...] = ()
    pods: tuple[Pod, ...] = ()
    faults: tuple[Fault, ...] = ()

    def literal(self):
        lines = ["Scenario("]
        for name, value in self._set_fields().items():
            if isinstance(value, tuple):
                lines += [f"    {name}=(", *(f"        {part!r}," for part in value), "    ),"]
            else:
                lines.append(f"    {name}={value!r},")
        return "\n".join([*lines, ")"]).replace("'", '"')
