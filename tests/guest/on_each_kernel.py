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
    # The guest has an eth0 of its own.
    "test_a_nic_called_eth0_goes_beside_the_pods_own_and_the_name_eth0_is_refused",
    # Linux 5.10 picks a free index itself, takes no advertised default route in a pod, and keeps
    # the alternative names of a link that has left.
    "test_it_returns_without_an_alternative_name_that_was_taken",
    "test_a_failed_restore_is_reported_withheld_and_retried_and_does_not_hang_a_drain",
    "test_an_advertised_route_does_not_displace_the_pods_default",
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
