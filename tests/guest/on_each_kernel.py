"""netagent's kernel tests, for `make matrix` to run in the guest on each kernel in turn.

Left out are those that start a netagent of their own, or enter the node from the test's thread.
"""

import importlib
import inspect

import pytest

from tests.support.guest_host import agent, host, running_agent  # noqa: F401

MODULES = ("restore", "config", "name_taken", "moved_links")
LEFT_OUT = {
    "test_link_settings_take_effect",
    "test_a_link_in_a_namespace_that_cannot_be_opened_is_reported_lost",
    "test_the_host_is_the_same_after_any_config",  # It would take ten minutes.
}


@pytest.fixture(scope="module")
def kernel_guest(booted_guest):
    return booted_guest


def _tests():
    for module in MODULES:
        found = vars(importlib.import_module(f"tests.kernel.netagent.test_{module}"))
        for name in (name for name in found if name.startswith("test_") and name not in LEFT_OUT):
            if "start_agent" not in inspect.signature(found[name]).parameters:
                yield name, found[name]


globals().update(_tests())
