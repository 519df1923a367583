"""The seam between a setting's module and the code that reads, merges and checks any config.

A config is made of layers: the provider's, the DeviceClass's, then the claim's. The model imports
every setting, so a setting can't import the model. It sees a config as a plain `Section`, and
reads a value through the `Setting` that owns the value, as in `VRF.of(config)`.
"""

import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from nicbus.config.faults import Fault
from nicbus.config.forms import Form


class Section(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """An object in a config. The journal stores these, so a field is never renamed."""


T = TypeVar("T")
S = TypeVar("S", bound=Section)


class Layers(NamedTuple):
    """The configs by which a claim is held to its final class."""

    final: Section  # The class's configs that lack `final: false`, merged.
    of_claim: Section
    merged: Section  # All of the class's configs, and the claim's over them.


class Override(NamedTuple):
    """A claim's field that changes what its class says in `class_field`."""

    field: str
    value: object
    class_field: str


class Setting(Generic[T]):
    """A key of the config or of its `interface`. A subclass overrides the rules that it has."""

    # Whether an empty object or list says something, as `macvlan: {}` chooses a type.
    counts_when_empty = False
    # Whether any value but a final class's own is an override. If not, `overrides` alone decides.
    must_equal_class = True

    def __init__(
        self, path: str, form: Form, description: str, *, synonyms: tuple[str, ...] = ()
    ) -> None:
        """`synonyms` are other tools' words for the key, which a hint then leads to this one."""
        self.path, self.form, self.description, self.synonyms = path, form, description, synonyms
        self._attributes = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", path).lower()
        self._get = operator.attrgetter(self._attributes)

    def of(self, config: Section) -> T:
        value: T = self._get(config)
        return value

    def replaced(self, config: S, value: T) -> S:
        """The config with this setting's value changed."""
        if value == self.of(config):
            return config
        return _replace_at(config, self._attributes, value)

    def fault(self, config: Section, remedy: str) -> Fault:
        return Fault(self.path, self.of(config), remedy)

    def override(self, of_claim: Section, class_field: str) -> Override:
        return Override(self.path, self.of(of_claim), class_field)

    # Reading one layer. Text that could not be read is empty here.

    def from_provider(self, layer: S) -> S:
        """A provider's answer, less what is ignored in one."""
        return layer

    def layer_faults(self, layer: Section, merged: Section) -> Iterable[Fault]:
        """Faults of a class's or claim's layer. `merged` is that layer over the earlier ones."""
        return ()

    def claim_faults(self, layer: Section, of_class: Section) -> Iterable[Fault]:
        """What a claim's layer may not say, whether or not its class is final."""
        return ()

    def conflicts(self, config: Section) -> Iterable[Fault]:
        """Fields that contradict each other. Asked of each layer, and of the merged config."""
        return ()

    # Merging.

    def give_way(self, earlier: S, later: Section) -> S:
        """`earlier`, less what `later` makes meaningless. A layer has no way to unset a field."""
        return earlier

    def user_conflicts(self, config: Section) -> Iterable[Fault]:
        """Conflicts that count in the class's and claim's merged layers, but not a provider's."""
        return ()

    # Finishing the config of all layers.

    def missing(self, config: Section) -> Iterable[Fault]:
        """Fields that need another field, which any layer could have given."""
        return ()

    def with_defaults(self, config: S) -> S:
        return config

    # A claim with several devices.

    def request_conflicts(self, configs: Mapping[str, Section]) -> Iterable[Fault]:
        """Contradictions between the merged configs of a claim's requests, given by request."""
        return ()

    def joint_interface(self, config: Section) -> str | None:
        """The name of the one interface in the pod that this device forms together with others."""
        return None

    # Holding a claim to a final class.

    def overrides(self, layers: Layers) -> Iterable[Override]:
        """How the claim changes what the class says, other than by another value for one key."""
        return ()

    def risks(self, of_claim: Section) -> Iterable[Fault]:
        """Values that could harm other hosts, so that only a class may choose them."""
        return ()


def _replace_at(section: S, attributes: str, value: Any) -> S:
    name, _, rest = attributes.partition(".")
    if rest:
        value = _replace_at(getattr(section, name), rest, value)
    return msgspec.structs.replace(section, **{name: value})
