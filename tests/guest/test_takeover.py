"""PCI NICs that DraNet left in running pods."""

from tests.support.agent import allocation
from tests.support.dranet import record, state_file

PF0 = "pci-0000-41-00-0"


def test_a_pci_nic_is_adopted_by_its_address_and_comes_home(guest, start_agent):
    db = guest.shared / "dranet.db"
    agent = start_agent(guest, f"--db-path={db}")
    device, pod = agent.devices()[PF0], agent.sandbox()
    config = {"interface": {"name": "net1", "mtu": 1400, "hardwareAddr": "02:00:00:00:00:20"}}
    stored = record("claim", device.if_name, config, attributes=device.attributes)
    db.write_bytes(state_file({pod.pod.uid: {PF0: stored}}))
    guest.ip(f"link set {device.if_name} netns {pod.net.name} name renamed")
    pod.net.ip("link set renamed mtu 1400 address 02:00:00:00:00:20 up")

    pod.claim = agent.prepare(allocation(PF0, config), running_in=pod.message)
    assert agent.attach(pod, pod.claim)[0].devices[0].interface_name == "renamed"
    held = agent.devices()[PF0]
    assert (held.use, held.mac, held.pci_address) == ("move", device.mac, device.pci_address)
    agent.end_pod(pod)

    home = agent.devices()[PF0]
    assert guest.links()[home.if_name]["address"] == device.mac
    assert (home.if_name, guest.links()[home.if_name]["mtu"]) == (device.if_name, 1500)
    assert agent.failures == []
