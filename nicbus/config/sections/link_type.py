"""`interface.type`: whether the link moves into the pod, or which kind of child is made on it."""

from collections.abc import Iterator
from functools import cache
from typing import Any, ClassVar, Literal, TypeVar, get_args

from nicbus.config.faults import Fault
from nicbus.config.fields import settings_of
from nicbus.config.forms import Choice
from nicbus.config.setting import Layers, Override, S, Section, Setting

InterfaceType = Literal["Passthrough", "Macvlan", "IPVLAN", "VLAN", "Bridge"]

B = TypeVar("B", bound=Section)


class TypeBlock(Setting[B | None]):
    """The settings of one type, such as `interface.macvlan`. To give them is to choose the type."""

    link_type: ClassVar[InterfaceType]
    is_exclusive = True  # No other type can have this block.
    counts_when_empty = True

    def conflicts(self, config: Section) -> Iterator[Fault]:
        if self.is_exclusive and self.of(config) and (chosen := type_of(config)) != self.link_type:
            needs = f"it needs interface.type {self.link_type} and the type is {chosen}"
            yield self.fault(config, f"leave it out, as {needs}")

    def give_way(self, earlier: S, later: Section) -> S:
        if self.is_exclusive and TYPE.of(later) not in (None, self.link_type):
            return self.replaced(earlier, None)
        return earlier


@cache
def _blocks_of(model: type[Section]) -> list[TypeBlock[Any]]:
    """The exclusive blocks come first, as they decide the type."""
    blocks = [setting for setting in settings_of(model) if isinstance(setting, TypeBlock)]
    return sorted(blocks, key=lambda block: not block.is_exclusive)


def _first_block(config: Section) -> TypeBlock[Any] | None:
    for block in _blocks_of(type(config)):
        if block.of(config):
            return block
    return None


def type_of(config: Section) -> InterfaceType | None:
    """The type that the config names or implies. With None, the device decides."""
    if named := TYPE.of(config):
        return named
    block = _first_block(config)
    return block.link_type if block else None


def is_child(config: Section) -> bool:
    return type_of(config) not in (None, "Passthrough")


def _chosen_by(config: Section) -> Setting[Any] | None:
    """The setting by which the config rules out every other type."""
    if TYPE.of(config):
        return TYPE
    block = _first_block(config)
    return block if block and block.is_exclusive else None


class _Type(Setting[InterfaceType | None]):
    must_equal_class = False

    def with_defaults(self, config: S) -> S:
        return self.replaced(config, type_of(config))

    def overrides(self, layers: Layers) -> Iterator[Override]:
        of_class, of_claim = _chosen_by(layers.final), _chosen_by(layers.of_claim)
        if of_class and of_claim and type_of(layers.of_claim) != type_of(layers.final):
            yield of_claim.override(layers.of_claim, of_class.path)


#: @field interface.type: `Passthrough` moves the link, and is the default. On a shared link it is
#: refused, and the default is `Macvlan`. With no `type`, a `macvlan`, `ipvlan` or `bridge` block
#: sets it, and failing those a `vlan` block does.
#: A link that is not shared can give a child too. It then stays on the node, and serves one claim.
TYPE: Setting[InterfaceType | None] = _Type(
    "interface.type", Choice(*get_args(InterfaceType)), "Move the link, or make a child"
)
