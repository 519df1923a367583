"""A class's config is final: what a claim may not say over it, directly or by a detour."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from nicbus.config.faults import Fault
from nicbus.config.fields import settings_of, stated
from nicbus.config.merge import merge
from nicbus.config.model import Config
from nicbus.config.setting import Layers, Override

_WAY_OUT = "`final: false` in the DeviceClass's config allows it"


def faults(class_layers: Sequence[Config], of_claim: Config) -> Iterator[Fault]:
    """What a claim may not say over these configs of its class."""
    risks = [risk for setting in settings_of(Config) for risk in setting.risks(of_claim)]
    yield from _not_granted(risks, class_layers)
    for field, value, class_field in _overrides(class_layers, of_claim):
        rule = f"the DeviceClass's config is final and sets {class_field}"
        yield Fault(field, value, f"leave it out, as {rule}; {_WAY_OUT}")


def _not_granted(risks: Sequence[Fault], class_layers: Sequence[Config]) -> Iterator[Fault]:
    """A class grants a risky field by setting the field itself, or by `final: false`."""
    if not risks or any(layer.final is False for layer in class_layers):
        return
    granted = dict(stated(merge(*class_layers)))
    for risk in risks:
        if risk.field not in granted:
            yield replace(risk, remedy=f"{risk.remedy}; {_WAY_OUT}")


def _overrides(class_layers: Sequence[Config], of_claim: Config) -> Iterable[Override]:
    """At most one for each of the claim's fields: the last that is found."""
    final = merge(*(layer for layer in class_layers if layer.final is not False))
    if final == Config() or of_claim == Config():
        return ()
    of_class = merge(*class_layers)
    layers = Layers(final, of_claim, merge(of_class, of_claim))
    overrides = list(_changed_values(final, of_class, of_claim))
    for setting in settings_of(Config):
        overrides += setting.overrides(layers)
    return {override.field: override for override in overrides}.values()


def _changed_values(final: Config, of_class: Config, of_claim: Config) -> Iterator[Override]:
    exempt = {setting.path for setting in settings_of(Config) if not setting.must_equal_class}
    final_paths = {path for path, _ in stated(final)} - exempt
    class_values = dict(stated(of_class))
    for path, value in stated(of_claim):
        if path in final_paths and value != class_values.get(path, value):
            yield Override(path, value, path)
