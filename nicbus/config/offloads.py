"""The names of `ethtool.features`."""

from fnmatch import fnmatchcase

# The words of `ethtool -K` and `ethtool -k`, and the kernel names that each stands for.
ALIASES = {
    alias: pattern
    for pattern, aliases in {
        "rx-checksum": ("rx", "rx-checksumming"),
        "tx-checksum-*": ("tx", "tx-checksumming"),
        "tx-scatter-gather*": ("sg", "scatter-gather"),
        "tx-tcp*-segmentation": ("tso", "tcp-segmentation-offload"),
        "tx-udp-fragmentation": ("ufo", "udp-fragmentation-offload"),
        "tx-generic-segmentation": ("gso", "generic-segmentation-offload"),
        "rx-gro": ("gro", "generic-receive-offload"),
        "rx-lro": ("lro", "large-receive-offload"),
        "rx-vlan-hw-parse": ("rxvlan", "rx-vlan-offload"),
        "tx-vlan-hw-insert": ("txvlan", "tx-vlan-offload"),
        "rx-ntuple-filter": ("ntuple", "ntuple-filters"),
        "rx-hashing": ("rxhash", "receive-hashing"),
    }.items()
    for alias in aliases
}


def overlap(name: str, other: str) -> bool:
    """Whether two names, each an alias or a kernel name, can switch the same feature."""
    first, second = ALIASES.get(name, name), ALIASES.get(other, other)
    return (
        first == second
        or (other in ALIASES and fnmatchcase(first, second))
        or (name in ALIASES and fnmatchcase(second, first))
    )
