"""Which kind a claim's device gets."""

import pytest
from msgspec.structs import replace

from nicbus.bus.messages import Device
from nicbus_netagent.device import kinds
from nicbus_netagent.device.kinds import config_faults
from tests.support.agent import allocation

NIC = Device("data0", if_name="data0", if_index=4)


@pytest.mark.parametrize(
    ("config", "device", "name", "mode"),
    [
        ({}, NIC, "Passthrough", "move"),
        ({"interface": {"type": "Macvlan"}}, NIC, "Macvlan", "child"),
        ({"interface": {"type": "IPVLAN"}}, NIC, "Ipvlan", "child"),
        ({}, replace(NIC, use="share"), "Macvlan", "child"),
        ({}, Device("ib0", rdma_device="mlx5_0"), "Rdma", "rdma"),
        ({"vf": {"driver": "vfio-pci"}}, NIC, "Vfio", "vfio"),
        ({}, Device("vf0", driver="vfio-pci"), "Vfio", "vfio"),
    ],
)
def test_the_journals_mode_and_the_config_lead_back_to_the_chosen_kind(config, device, name, mode):
    claimed = allocation(device.name, config)

    kind = kinds.choose(claimed, device)

    assert (type(kind).__name__, kind.mode) == (name, mode)
    assert type(kinds.of_mode(mode, claimed.config.interface.type)) is type(kind)


@pytest.mark.parametrize(("mode", "interface_type"), [("move", "VXLAN"), ("bond", None)])
def test_an_unknown_kind_is_an_error_and_does_not_move_the_link(mode, interface_type):
    with pytest.raises(AssertionError, match=interface_type or mode):
        kinds.of_mode(mode, interface_type)


def test_a_device_with_no_link_may_start_on_a_dead_port():
    config = {"vf": {"driver": "vfio-pci"}, "interface": {"requireCarrier": False}}
    assert not list(config_faults.without_link(allocation("vf0", config).config, "it has none"))
