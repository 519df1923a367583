"""netagent's kernel tests, for `make matrix` to run in the guest on each kernel in turn.

Left out are those that start a netagent of their own, or enter the node from the test's thread.
"""

import importlib
import inspect

import pytest

from tests.support.filtered_links import (  # noqa: F401
    test_a_bond_has_its_policy_and_its_guard_on_whichever_port_is_left,
    test_a_child_has_its_policy_its_guard_and_its_rates,
    test_a_link_in_a_vrf_has_its_policy,
)
from tests.support.guest_host import agent, host, running_agent  # noqa: F401

MODULES = ("restore", "config", "name_taken", "moved_links", "forgery", "policy_rules")
LEFT_OUT = {
    "test_link_settings_take_effect",
    "test_a_link_in_a_namespace_that_cannot_be_opened_is_reported_lost",
    "test_the_host_is_the_same_after_any_config",  # It would take ten minutes.
    # These open sockets in the test's own process, or need dnsmasq or a restart.
    "test_an_error_about_the_paths_mtu_comes_from_a_router_that_no_rule_names",
    "test_a_connection_that_a_pod_makes_up_on_loopback_earns_no_replies",
    "test_a_first_ingress_policy_knows_who_opened_a_connection",
    "test_a_first_egress_policy_lets_a_server_go_on_answering",
    "test_no_packet_is_misjudged_while_the_rules_change",
    "test_a_lease_is_renewed_under_deny_all_and_the_guard_follows_its_address",
    "test_the_rules_outlive_netagent_and_are_repaired_without_the_plugin",
    "test_the_guard_follows_what_its_network_gains_and_keeps_that_over_a_restart",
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
