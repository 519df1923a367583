"""Lays configs over each other."""

from typing import Any, TypeVar

from msgspec.structs import replace

from nicbus.config.fields import fields_of, settings_of
from nicbus.config.forms import Form, ListOf
from nicbus.config.model import Config
from nicbus.config.setting import Section

#: @topic Several configs
#: A config applies to a request if its `requests` is empty or names it. Naming a request covers its
#: subrequests. All that apply are merged, each over those before it:
#:
#: 1. the profile provider's answer;
#: 2. the cloud provider's config for the device;
#: 3. the DeviceClass's configs, in order;
#: 4. the claim's configs, in order, as far as [`final`](#final) allows.
#:
#: The merged result is checked again, and the limits of lists hold for it too. Merging follows
#: these rules:
#:
#: - Of two single values, or two values for one key of a map, the later wins. That includes `false`
#:   and `0`.
#: - Lists are joined. A later item replaces an earlier one with the same address, the same route
#:   destination, table and metric, or the same range subnet and `when`.
#: - DHCP or `Unnumbered` drops the earlier `addresses` and `ipam.ranges`. Addresses over an earlier
#:   DHCP also need `dhcp: false`.
#: - Another `interface.type`, or another VRF's name, drops the earlier one's settings.

S = TypeVar("S", bound=Section)

_EMPTY = Config()


def merge(*layers: Config) -> Config:
    """Later layers win, with false and zero too. Lists are joined as their forms say."""
    merged = _EMPTY
    for layer in layers:
        if merged == _EMPTY:
            merged = layer
            continue
        for setting in settings_of(Config):
            merged = setting.give_way(merged, layer)
        merged = _merge_sections(merged, layer)
    return merged


def _merge_sections(earlier: S, later: S) -> S:
    changes = {
        field.attribute: _merge_values(field.form, getattr(earlier, field.attribute), value)
        for field in fields_of(type(earlier)).values()
        if (value := getattr(later, field.attribute)) is not None
    }
    return replace(earlier, **changes)


def _merge_values(form: Form, earlier: Any, later: Any) -> object:
    if earlier is None:
        return later
    if isinstance(later, Section):
        return _merge_sections(earlier, later)
    if isinstance(later, dict):
        # The later layer's keys go last, so that they also win where aliases overlap.
        return {key: value for key, value in earlier.items() if key not in later} | later
    if isinstance(form, ListOf):
        return form.join(earlier, later)
    return later
