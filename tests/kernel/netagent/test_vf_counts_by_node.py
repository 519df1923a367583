"""--sriov-vfs with rules for some nodes. The PF is a veth, under a sysfs tree of plain files."""

from nicbus.bus import subjects
from nicbus.bus.messages import AskInventory
from nicbus_cli.manifests.multus.nodes import has_label
from tests.support.sysfs import Sysfs

PF = "0000:3b:00.0"


def test_a_rule_waits_for_the_nodes_labels_and_holds_only_where_they_match(host, start_agent):
    host.add_nic("ens1f0")
    sysfs = Sysfs(host.path("/run/sysfs"))
    sysfs.add_function(PF, sriov_totalvfs=8, sriov_numvfs=0)
    sysfs.add_link(PF, "ens1f0", ifindex=host.links()["ens1f0"]["ifindex"])
    count = sysfs.root / "devices/pci0000:3b/0000:3b:1f.7" / PF / "sriov_numvfs"
    rules = f"4: {has_label('rack', ['r7'])}; 2: !('rack' in node.labels)"
    agent = start_agent(host, "--sysfs-root=/run/sysfs", f"--sriov-vfs={rules}")
    assert int(count.read_text()) == 0

    for rack, expected in (("r1", 0), ("r7", 4)):
        agent.call(subjects.GET_INVENTORY, AskInventory(node_labels={"rack": rack}))
        assert int(count.read_text()) == expected
