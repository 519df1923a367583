"""What happens in one episode. A scenario prints as the Python that makes it."""

import math

import msgspec

RUNTIMES = ("containerd-1.7", "containerd-2.3", "cri-o")
NODE = "node"
SHARED, BRIDGE = "shared0", "bridge0"  # The parents of pods' children.
GUARD = "nicbus-start-guard"
NODE_ADDRESS = "192.0.2.1"
POOL_PREFIX = "192.0.2."
FIRST_IN_POOL = 10
FIXED_ADDRESS = "198.18.9.9/24"
GATEWAY, MISTYPED_GATEWAY = f"{POOL_PREFIX}254", f"{POOL_PREFIX}245"


def pool_range(size):
    return {
        "subnet": f"{POOL_PREFIX}0/24",
        "rangeStart": f"{POOL_PREFIX}{FIRST_IN_POOL}",
        "rangeEnd": f"{POOL_PREFIX}{FIRST_IN_POOL + size - 1}",
    }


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
        return "FromClass" if self.config in ("vlan", "on-vlan", "verified") else "FromClaim"

    def parameters(self, pool_size):
        source = pool_range(pool_size)
        return {
            "": None,
            "verified": None,  # See device_class.py.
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


class Fault(Part, frozen=True):
    kind: str  # See faults.py.
    target: str | int = ""  # A process, a link, or a pod's position.
    at: float = 0
    lasts_s: float = 0
    steps: int = 0  # After `at`, it waits for so many steps of its process.


class Scenario(Part, frozen=True):
    seed: int = 0
    runtime: str = "containerd-2.3"
    cdi: bool = True
    start_guard: bool = True  # The chart's policy is installed.
    unlisted: str = "refuse"  # --unlisted-claims
    cni_results: bool = False  # The plugin hears of a sandbox before NRI tells of it.
    nics: int = 4  # They are nic0, nic1 and so on. Every third is down on the node.
    pool: int = 32
    nicbus_at: float = -5  # When nicbus is started on the node.
    collected_s: float = 0  # How long a restarted kubelet leaves the sandboxes of deleted pods.
    unlisted_s: float = 0.001  # From the answer to RunPodSandbox until the runtime lists it.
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
