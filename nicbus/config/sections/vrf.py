"""`interface.vrf`: a VRF in the pod, whose table takes the interface's routes."""

from collections.abc import Iterator
from typing import Annotated

from nicbus.config import value_types
from nicbus.config.faults import Fault
from nicbus.config.fields import Synonyms
from nicbus.config.forms import MAX_U32, Object, Whole
from nicbus.config.sections.link import NAME, NAME_SYNONYMS
from nicbus.config.setting import S, Section, Setting


class Vrf(Section, frozen=True):
    name: Annotated[
        str, value_types.LINK_NAME, "The VRF's name in the pod", Synonyms(*NAME_SYNONYMS)
    ]
    #: @field interface.vrf.table: That is 1000 plus the name's 32-bit FNV-1a hash modulo 1000, so
    #: `blue` gives 1541.
    table: Annotated[
        int | None,
        Whole(1, MAX_U32, but=(253, 254, 255)),
        "Its table; by default made from the name",
        Synonyms("lookup"),
    ] = None


def _default_table(name: str) -> int:
    """1000 plus the name's 32-bit FNV-1a mod 1000, so that links naming one VRF share a table."""
    digest = 0x811C9DC5
    for byte in name.encode():
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return 1000 + digest % 1000


class _Vrf(Setting[Vrf | None]):
    def conflicts(self, config: Section) -> Iterator[Fault]:
        if (vrf := self.of(config)) and vrf.name == NAME.of(config):
            yield Fault("interface.vrf.name", vrf.name, "use a name other than interface.name")

    def give_way(self, earlier: S, later: Section) -> S:
        """A VRF of another name does not inherit the earlier VRF's table."""
        old, new = self.of(earlier), self.of(later)
        return self.replaced(earlier, None) if old and new and old.name != new.name else earlier

    def with_defaults(self, config: S) -> S:
        if (vrf := self.of(config)) and vrf.table is None:
            return self.replaced(config, Vrf(name=vrf.name, table=_default_table(vrf.name)))
        return config


#: @field interface.vrf: It is made if the pod lacks it, and all the link's routes go in its table.
#: It excludes `sourceRouting`, `rules` and `defaultRoute`.
VRF = _Vrf("interface.vrf", Object(Vrf), "A VRF in the pod for the interface to join")
