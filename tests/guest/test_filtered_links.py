"""Policy, forgery and rates on ipvlan, VLANs, bonds and VRFs, with nftables' egress hook."""

import pytest

from tests.support.filtered_links import (  # noqa: F401
    test_a_bond_has_its_policy_and_its_guard_on_whichever_port_is_left,
    test_a_child_has_its_policy_its_guard_and_its_rates,
    test_a_link_in_a_vrf_has_its_policy,
    test_a_policy_is_refused_on_an_ipvlan_that_it_could_not_bind,
    test_each_queue_of_a_nic_is_held_under_an_egress_policy_and_is_free_at_home,
)
from tests.support.guest_host import agent, host, running_agent  # noqa: F401


@pytest.fixture(scope="module")
def kernel_guest(booted_guest):
    return booted_guest
