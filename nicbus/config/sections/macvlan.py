"""`interface.macvlan`: a child with a MAC of its own."""

from typing import Annotated, Literal, get_args

from nicbus.config.forms import Choice, Object
from nicbus.config.sections.link_type import TypeBlock, type_of
from nicbus.config.setting import S, Section

Isolation = Literal["bridge", "private", "vepa"]


class Macvlan(Section, frozen=True):
    mode: Annotated[
        Isolation | None,
        Choice(
            *get_args(Isolation),
            remedy="use bridge, private or vepa (passthru and source are not offered)",
        ),
        "How children of one parent reach each other",
    ] = None


class _Macvlan(TypeBlock[Macvlan]):
    link_type = "Macvlan"

    def with_defaults(self, config: S) -> S:
        if type_of(config) != self.link_type:
            return config
        given = self.of(config) or Macvlan()
        return self.replaced(config, Macvlan(mode=given.mode or "bridge"))


#: @field interface.macvlan: A parent carries macvlans or ipvlans, and never both. Such a child
#: can't reach its own parent, so the pod reaches the node by eth0.
MACVLAN = _Macvlan("interface.macvlan", Object(Macvlan), "Settings of a macvlan child")
