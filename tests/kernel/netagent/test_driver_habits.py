"""NICs that the lab does not have, against stand-ins that act as their drivers' source says."""

import pytest

from nicbus.bus.messages import Refused
from nicbus_netagent.discovery.names import of_function
from tests.support import drivers, wait_for
from tests.support.agent import allocation
from tests.support.drivers import ADDRESSES, IAVF, IPOIB, NETVSC, NETVSC_INDEX, NETVSC_VF
from tests.support.sysfs import Sysfs

VF, HCA = of_function(ADDRESSES[IAVF]), of_function(ADDRESSES[IPOIB])


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path / "sys")


@pytest.fixture
def start(host, sysfs, start_agent):
    return lambda *flags: start_agent(
        host, *flags, f"--sysfs-root={sysfs.root}", command=drivers.DRIVERS
    )


def add_link(host, name, group, *addresses, **options):
    host.add_nic(name, *addresses, **options)
    host.ip(f"link set {name} group {group}")


def settings(host, name):
    link = host.links()[name]
    return link["mtu"], "UP" in link["flags"], host.addresses(name)


@pytest.fixture
def iavf(host, sysfs):
    sysfs.add_function(ADDRESSES[IAVF], driver="iavf", driver_override="(null)")
    add_link(host, "data0", IAVF, "192.0.2.10/24", mtu=1400)


def test_a_vf_that_resets_at_each_change_of_its_mac_is_attached_and_restored(host, iavf, start):
    agent, before = start(), host.links()["data0"]["address"]

    pod = agent.start_pod(VF, {"interface": {"hardwareAddr": "02:00:00:00:00:42"}})

    assert pod.status.hardware_address == "02:00:00:00:00:42"
    agent.end_pod(pod)
    assert host.links()["data0"]["address"] == before
    assert (settings(host, "data0"), agent.failures) == ((1400, True, ["192.0.2.10/24"]), [])


def test_a_vf_that_keeps_refusing_its_mac_fails_the_attach_with_the_cause(host, iavf, start):
    with pytest.raises(Refused, match=r"can't set interface.hardwareAddr .*: Permission denied"):
        start().start_pod(VF, {"interface": {"hardwareAddr": drivers.FORBIDDEN_MAC}})

    assert settings(host, "data0") == (1400, True, ["192.0.2.10/24"])


def test_with_no_iommu_vfio_needs_the_flag_and_a_late_link_gets_its_settings(
    host, sysfs, iavf, start
):
    sysfs.write("module/vfio/parameters", enable_unsafe_noiommu_mode="Y")
    for folder in ("bus/pci/drivers/vfio-pci", "bus/pci/drivers/iavf"):
        sysfs.write(folder)
    dpdk = {"vf": {"driver": "vfio-pci"}}
    with pytest.raises(Refused, match="set --vfio-no-iommu"):
        start().prepare(allocation(VF, dpdk))
    agent = start("--vfio-no-iommu")
    claim, pod = agent.prepare(allocation(VF, dpdk)), agent.sandbox()
    # What the bind will make.
    sysfs.write("kernel/iommu_groups/0", name="vfio-noiommu")
    sysfs.point(sysfs.folder(ADDRESSES[IAVF]) / "iommu_group", "kernel/iommu_groups/0")
    sysfs.write("class/vfio/noiommu-0", dev="243:0")
    sysfs.write("class/misc/vfio", dev="10:196")

    nodes = agent.attach(pod, claim)[0].devices[0].nodes

    assert [node.path for node in nodes] == ["/dev/vfio/vfio", "/dev/vfio/noiommu-0"]
    assert "data0" not in host.links()
    agent.detach(pod)
    assert (settings(host, "data0"), agent.failures) == ((1400, True, ["192.0.2.10/24"]), [])


@pytest.fixture
def hca(host, sysfs):
    sysfs.add_function(ADDRESSES[IPOIB], pci_class=0x020700)
    sysfs.add_rdma(ADDRESSES[IPOIB], "mlx5_0")
    sysfs.write("class/infiniband/mlx5_0", node_guid=drivers.GUID)
    add_link(host, "ibs1", IPOIB, "192.0.2.10/24", mtu=2044)


def test_an_ipoib_link_is_made_anew_each_way_in_exclusive_mode_and_keeps_its_settings(
    host, hca, start
):
    agent = start()

    for _ in range(2):
        pod = agent.start_pod(HCA, {"interface": {"name": "net1"}})
        assert settings(pod.net, "net1") == (2044, True, ["192.0.2.10/24"])
        assert not {"ib0", "ibs1"} & host.links().keys()
        agent.end_pod(pod)
        assert settings(host, "ibs1") == (2044, True, ["192.0.2.10/24"])
    assert agent.failures == []


def test_an_ipoib_link_is_known_by_its_guid_when_the_rest_of_its_address_has_changed(
    host, hca, start
):
    agent = start()
    claim = agent.prepare(allocation(HCA))
    host.remove_nic("ibs1")
    add_link(host, "ibs1", IPOIB)

    agent.prepare(allocation(HCA), claim=claim)

    now = agent.attach(agent.sandbox(), claim)[0].devices[0].hardware_address
    assert now.endswith(drivers.GUID)


def test_a_netvsc_link_is_described_by_its_vf_which_comes_back_under_its_name(host, sysfs, start):
    sysfs.add_function(ADDRESSES[NETVSC_VF], numa=1)
    hypervisor = host.add_netns("hyperv")
    host.ip(f"link add eth5 index {NETVSC_INDEX} group {NETVSC} type veth peer port netns hyperv")
    hypervisor.ip("link set port up")
    agent = start()
    assert "dra.net/numaNode" not in agent.devices()["eth5"].attributes

    add_link(host, "enP1s1", NETVSC_VF)

    found = wait_for(agent.devices, until=lambda now: now["eth5"].attributes["dra.net/numaNode"])
    assert found["eth5"].attributes["dra.net/pciAddress"] == ADDRESSES[NETVSC_VF]
    assert "is the VF behind eth5" in found[of_function(ADDRESSES[NETVSC_VF])].why_not

    claim, pod = agent.prepare(allocation("eth5")), agent.sandbox()
    pod.net.ip("link add enP1s1 type bridge")
    agent.attach(pod, claim)
    assert {"eth5", "eth0"} <= pod.net.links().keys()

    agent.detach(pod)
    assert {"eth5", "enP1s1"} <= host.links().keys()
    assert ("eth0" in host.links(), agent.failures) == (False, [])
