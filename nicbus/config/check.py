"""Runs each setting's checks and defaults. Whatever needs the device is left to netagent."""

from collections.abc import Iterator

import msgspec

from nicbus.config.faults import ConfigError, Fault, child
from nicbus.config.fields import fields_of, settings_of
from nicbus.config.forms import ListOf, Object, Switches, Variables
from nicbus.config.model import Config


def finish(config: Config) -> Config:
    """Check the fully merged config and fill in its defaults, or raise ConfigError."""
    settings = settings_of(Config)
    faults = [*_over_limits(config, ""), *conflicts(config)]
    for setting in settings:
        faults += setting.missing(config)
    if faults:
        raise ConfigError(faults)
    for setting in settings:
        config = setting.with_defaults(config)
    return config


def conflicts(config: Config) -> Iterator[Fault]:
    """Fields that contradict each other, in one layer or in several that are merged."""
    for setting in settings_of(Config):
        yield from setting.conflicts(config)


def _over_limits(section: msgspec.Struct, path: str) -> Iterator[Fault]:
    """Lists and maps that merging has made too long."""
    for key, field in fields_of(type(section)).items():
        if not (value := getattr(section, field.attribute)):
            continue
        match field.form:
            case Object():
                yield from _over_limits(value, child(path, key))
            case ListOf(limit=limit) | Switches(limit=limit) | Variables(limit=limit):
                if len(value) > limit:
                    remedy = f"use at most {limit} items in all the merged configs together"
                    yield Fault(child(path, key), value, remedy)
