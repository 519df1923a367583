"""`ethtool`: the link's offloads and its driver's private flags."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Annotated

import msgspec

from nicbus.config.forms import Object, Switches
from nicbus.config.setting import Layers, Override, Section, Setting

MAX_SWITCHES = 256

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


class Ethtool(Section, frozen=True):
    #: @field ethtool.features: `ethtool -k` lists them. A kernel name wins over an alias that
    #: covers it. A feature that the device can't change passes if it already has the value.
    features: Annotated[
        dict[str, bool], Switches(MAX_SWITCHES), "Offloads, by kernel name or ethtool alias"
    ] = msgspec.field(default_factory=dict)
    #: @field ethtool.privateFlags: `ethtool --show-priv-flags` lists them. A child has none.
    private_flags: Annotated[dict[str, bool], Switches(MAX_SWITCHES), "The driver's own flags"] = (
        msgspec.field(default_factory=dict)
    )


def _overlap(name: str, other: str) -> bool:
    """Whether two names, each an alias or a kernel name, can switch the same feature."""
    first, second = ALIASES.get(name, name), ALIASES.get(other, other)
    return (
        first == second
        or (other in ALIASES and fnmatchcase(first, second))
        or (name in ALIASES and fnmatchcase(second, first))
    )


class _Ethtool(Setting[Ethtool | None]):
    def overrides(self, layers: Layers) -> Iterator[Override]:
        """A claim may not switch a class's feature under another of the feature's names."""
        of_class, of_claim = self.of(layers.final), self.of(layers.of_claim)
        if not (of_class and of_claim):
            return
        for name, is_on in of_claim.features.items():
            if name in of_class.features:
                continue
            for class_name, is_on_in_class in of_class.features.items():
                if is_on != is_on_in_class and _overlap(name, class_name):
                    class_field = f"ethtool.features.{class_name}"
                    yield Override(f"ethtool.features.{name}", is_on, class_field)


#: @field ethtool: Each is `true` or `false`, and is put back when the pod ends. A name has at most
#: 32 characters.
ETHTOOL = _Ethtool("ethtool", Object(Ethtool), "Offloads and driver flags")
