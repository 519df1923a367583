"""The slips that are easy to make when a setting is added."""

import importlib
import pkgutil

import msgspec
import pytest

from nicbus.config import sections
from nicbus.config.fields import fields_of, settings_of, walk
from nicbus.config.model import Config, Interface
from nicbus.config.sections.link_type import TypeBlock
from nicbus.config.setting import Setting

REGISTERED = {path: field.setting for path, field in walk(Config) if field.setting}


def test_every_setting_is_registered_in_the_model():
    modules = pkgutil.iter_modules(sections.__path__, f"{sections.__name__}.")
    declared = {
        value.path
        for module in modules
        for value in vars(importlib.import_module(module.name)).values()
        if isinstance(value, Setting)
    }
    assert declared == {setting.path for setting in settings_of(Config)}


@pytest.mark.parametrize("path", REGISTERED)
def test_a_setting_reads_and_writes_the_key_that_registers_it(path):
    setting = REGISTERED[path]
    config = setting.replaced(Config(), "marker")
    stored = msgspec.to_builtins(config)
    for key in path.split("."):
        stored = stored[key]
    assert (setting.path, setting.of(config), stored) == (path, "marker", "marker")


def test_no_setting_has_a_rule_that_nothing_would_call():
    known = {*dir(Setting), *dir(TypeBlock), *TypeBlock.__annotations__}
    strays = {
        f"{path}: {name}"
        for path, setting in REGISTERED.items()
        for name in dir(type(setting))
        if not name.startswith("_") and name not in known
    }
    assert strays == set()


@pytest.mark.parametrize("section", [Config, Interface])
def test_a_key_that_a_stored_config_lacks_is_not_said(section):
    stored = msgspec.json.decode(b"{}", type=section)
    for key, field in fields_of(section).items():
        assert getattr(stored, field.attribute) in (None, (), Interface()), key
