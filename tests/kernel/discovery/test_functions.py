"""PCI functions and RDMA devices, in sysfs trees that the tests make."""

import gzip

import pytest

from tests.support.sysfs import Sysfs

PF, VF = "0000:8a:00.0", "0000:8a:00.2"
PF_NAME, VF_NAME = "pci-0000-8a-00-0", "pci-0000-8a-00-2"
PCI_IDS = """\
# A comment
15b2  Another Vendor
\t101b  Another Product
15b3  Example Networks
\t1019  Older Adapter
\t\t15b3 101b  A Board
# Another comment
\t101b  Fast Adapter
15b4  Last Vendor
\t7777  Last Product
"""


@pytest.fixture
def sysfs(tmp_path):
    return Sysfs(tmp_path / "sys")


@pytest.fixture
def scan(discover, sysfs):
    return lambda *held, **settings: discover(*held, sysfs_root=sysfs.root, **settings)


@pytest.fixture
def plug(host, sysfs):
    def plug(address, name, **files):
        sysfs.add_link(address, name, **files)
        return host.add_nic(name)

    return plug


@pytest.mark.parametrize("database", ["pci.ids", "pci.ids.gz"])
async def test_a_function_and_its_link_are_one_device(
    sysfs, plug, scan, tmp_path, monkeypatch, database
):
    pack = gzip.compress if database.endswith("gz") else bytes
    (tmp_path / database).write_bytes(pack(PCI_IDS.encode()))
    monkeypatch.setenv("PCIDB_PATH", str(tmp_path / database))
    sysfs.add_function(PF, numa=1, sriov_totalvfs=8, sriov_numvfs=0)
    sysfs.add_rdma(PF, "mlx5_0", layer="Ethernet", links=["data0"])
    sysfs.add_function(VF, device="0x7777")
    plug(PF, "data0")
    found = await scan()

    assert found.offered() == {PF_NAME}
    device = found[PF_NAME]
    assert (device.pci_id, device.driver, device.rdma_device) == (
        "15b3:101b",
        "mlx5_core",
        "mlx5_0",
    )
    wanted = {
        "dra.net/ifName": "data0",
        "dra.net/virtual": False,
        "dra.net/sriov": True,
        "dra.net/sriovVfs": 0,
        "dra.net/pciAddress": PF,
        "resource.kubernetes.io/pciBusID": PF,
        "dra.net/pciId": "15b3:101b",
        "dra.net/pciVendor": "Example Networks",
        "dra.net/pciDevice": "Fast Adapter",
        "dra.net/pciSubsystem": "0007",
        "dra.net/numaNode": 1,
        "resource.kubernetes.io/numaNode": 1,
        "resource.kubernetes.io/pcieRoot": "pci0000:8a",
        "dra.net/rdma": True,
        "dra.net/rdmaDevice": "mlx5_0",
    }
    assert {name: device.attributes.get(name) for name in wanted} == wanted
    assert found[VF_NAME].attributes["dra.net/pciDevice"] == "unknown"
    assert "dra.net/numaNode" not in found[VF_NAME].attributes


async def test_with_no_link_the_firmware_and_speed_are_the_rdma_devices(sysfs, scan):
    sysfs.add_function(PF)
    sysfs.add_rdma(PF, "mlx5_0")
    sysfs.write("class/infiniband/mlx5_0", fw_ver="28.39.1002")
    sysfs.write("class/infiniband/mlx5_0/ports/1", rate="200 Gb/sec (4X HDR)")

    found = (await scan())[PF_NAME].attributes

    said = [found[f"dra.net/{name}"] for name in ("driver", "firmware", "speed")]
    assert said == ["mlx5_core", "28.39.1002", 200_000]


async def test_with_the_gate_the_numa_node_lists_the_near_ones_of_its_socket(sysfs, scan):
    rows = ["10 12 12 12 32", "12 10 12 12 32", "12 12 10 12 32", "12 12 12 10 32", "32 " * 5]
    for node, (socket, row) in enumerate(zip((0, 0, 0, 1, 0), rows, strict=True)):
        sysfs.add_numa_node(node, socket=socket, distances=row)
    sysfs.add_function(PF, numa=1)
    attributes = (await scan(feature_gates={"DRAListTypeAttributes": True}))[PF_NAME].attributes
    assert attributes["resource.kubernetes.io/numaNode"] == [1, 0, 2]
    assert attributes["dra.net/numaNode"] == 1


async def test_an_uplinks_vfs_are_offered_and_a_pf_with_vfs_is_not(host, sysfs, plug, scan):
    sysfs.add_function(PF)
    sysfs.add_link(PF, "uplink", phys_port_name="p0")
    sysfs.add_vf(PF, 3, VF)
    plug(VF, "vf3")
    plug(PF, "rep3", phys_port_name="pf0vf3")
    found = await scan()

    assert found.offered() == {VF_NAME}
    vf = found[VF_NAME]
    assert (vf.pf_name, vf.vf_index) == ("uplink", 3)
    names = ("pfName", "vfIndex", "isSriovVf", "sriov")
    assert [vf.attributes[f"dra.net/{name}"] for name in names] == ["uplink", 3, True, False]
    assert found[f"{PF_NAME}-pf0vf3"].why_not == "it is a switchdev representor"
    host.ip("route delete default")
    assert (await found.lookup(PF_NAME)).why_not == "it is a PF that has VFs"


async def test_functions_of_other_drivers_are_listed_and_only_vfio_vfs_can_be_offered(sysfs, scan):
    sysfs.add_function(PF, driver="vfio-pci")
    sysfs.add_vf(PF, 0, VF, driver="vfio-pci")
    sysfs.add_function("0000:01:00.0", driver="")
    sysfs.add_function("0000:02:00.0", driver="nvidia", pci_class=0x030200)
    found = await scan()
    assert {d.name: d.why_not for d in found.devices() if d.pci_address} == {
        "pci-0000-01-00-0": "it has no driver",
        PF_NAME: "it is bound to vfio-pci",
        VF_NAME: "it is bound to vfio-pci, and --publish-vfio is off",
    }
    assert (await scan(publish_vfio=True)).offered() == {VF_NAME}


async def test_a_virtio_link_has_its_function_and_a_usb_link_is_not_offered(sysfs, plug, scan):
    sysfs.add_function(PF, driver="virtio-pci")
    plug(PF, "data0", below="virtio2")
    sysfs.add_function("0000:00:14.0", driver="xhci_hcd", pci_class=0x0C0330)
    plug("0000:00:14.0", "usb0", below="usb1/1-1/1-1:1.0")
    found = await scan()
    assert [found[name].if_name for name in found.offered()] == ["data0"]
    assert "not a network function" in found["usb0"].why_not


async def test_ib_only_efa_and_erdma_functions_are_offered_without_a_link(sysfs, scan):
    for bus, pci_class, name, layer in [
        ("01", 0x020700, "mlx5_0", "InfiniBand"),
        ("02", 0x020000, "efa_0", "Unknown"),
        ("03", 0xFF0000, "erdma_0", "Ethernet"),
    ]:
        sysfs.add_function(f"0000:{bus}:00.0", pci_class=pci_class)
        sysfs.add_rdma(f"0000:{bus}:00.0", name, layer=layer)
    found = await scan()
    offered = [found[name] for name in sorted(found.offered())]
    assert [device.attributes["dra.net/rdmaDevice"] for device in offered] == [
        "mlx5_0",
        "efa_0",
        "erdma_0",
    ]
    assert not any("dra.net/ifName" in device.attributes for device in offered)


async def test_a_roce_function_never_passes_for_ib_only(sysfs, plug, scan):
    sysfs.add_function(PF)
    sysfs.add_rdma(PF, "mlx5_0", layer="Ethernet")
    found = await scan()
    assert found[PF_NAME].why_not == "its link is not on the host"
    plug(PF, "data0")
    device = await found.lookup(PF_NAME)
    assert (device.use, device.if_name, device.rdma_device) == ("move", "data0", "mlx5_0")


async def test_a_child_has_its_parents_rdma_device(host, sysfs, plug, scan):
    sysfs.add_function(PF)
    sysfs.add_rdma(PF, "mlx5_0", layer="Ethernet", links=["data0"])
    plug(PF, "data0")
    host.ip("link add child link data0 type macvlan")
    assert (await scan())["child"].rdma_device == "mlx5_0"


async def test_an_ipoib_link_is_offered_whole_or_only_its_rdma_device(host, sysfs, scan):
    sysfs.add_function(PF, pci_class=0x020700)
    sysfs.add_rdma(PF, "mlx5_0")
    sysfs.add_link(PF, "ib7")
    host.run("python3", "-c", MAKE_IB7)
    attributes = (await scan())[PF_NAME].attributes
    assert attributes["dra.net/encapsulation"] == "infiniband"
    assert attributes["dra.net/rdmaDevice"] == "mlx5_0"

    found = await scan(move_ib_interfaces=False)
    assert found.offered() == {PF_NAME}
    assert (found[PF_NAME].if_name, found[PF_NAME].rdma_device) == ("", "mlx5_0")
    assert "--move-ib-interfaces" in found["ib7"].why_not


# A tun link can take any hardware type, though not its length of address.
MAKE_IB7 = """
import fcntl, os, struct
TUNSETIFF, TUNSETPERSIST, TUNSETLINK = 0x400454CA, 0x400454CB, 0x400454CD
tun = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tun, TUNSETIFF, struct.pack("16sH22x", b"ib7", 1))
fcntl.ioctl(tun, TUNSETLINK, 32)
fcntl.ioctl(tun, TUNSETPERSIST, 1)
"""


async def test_each_port_of_a_function_keeps_its_name_while_another_is_away(
    host, sysfs, plug, scan
):
    sysfs.add_function(PF)
    sysfs.add_rdma(PF, "mlx4_0", layer="Ethernet", links=["left", "right"])
    sysfs.set_port("mlx4_0", "down", port=2)
    plug(PF, "right", dev_port=1)
    plug(PF, "left", dev_port=0)
    sysfs.add_function(VF)
    plug(VF, "alone", dev_port=1)
    wanted = {PF_NAME: "left", f"{PF_NAME}-port1": "right", VF_NAME: "alone"}
    found = await scan()
    assert {name: found[name].if_name for name in found.offered()} == wanted
    assert found.health == [(f"{PF_NAME}-port1", "RDMAPortDown")]

    left = found[PF_NAME]
    sysfs.remove_link("left")
    host.remove_nic("left")
    assert (await found.lookup(f"{PF_NAME}-port1")).if_name == "right"
    assert (await found.lookup(PF_NAME)).use == "none"
    restarted = await scan(left)
    assert {name: restarted[name].if_name for name in restarted.offered()} == wanted


async def test_the_port_of_an_ib_only_device_is_watched(sysfs, scan):
    sysfs.add_function(PF, pci_class=0x020700)
    sysfs.add_rdma(PF, "mlx5_0")
    found = await scan(inventory_max_poll_interval=3600)
    sysfs.set_port("mlx5_0", "init")
    await found.until(lambda: found[PF_NAME].unhealthy)
    assert found[PF_NAME].unhealthy.message == "port 1 of RDMA device mlx5_0 is initializing"


async def test_a_link_that_is_down_is_healthy_whatever_its_rdma_port_says(host, sysfs, plug, scan):
    sysfs.add_function(PF)
    sysfs.add_rdma(PF, "mlx5_0", layer="Ethernet", links=["data0"])
    sysfs.set_port("mlx5_0", "down")
    plug(PF, "data0")
    found = await scan()
    assert found[PF_NAME].unhealthy.reason == "RDMAPortDown"
    host.ip("link set data0 down")
    await found.until(lambda: not found[PF_NAME].unhealthy)


@pytest.mark.parametrize("vfs", [0, 1])
async def test_a_subfunction_is_offered_and_its_pf_is_not(sysfs, plug, scan, vfs):
    sysfs.add_function(PF, numa=1, sriov_totalvfs=8, sriov_numvfs=vfs)
    plug(PF, "pf0")
    plug(PF, "sf88", below="mlx5_core.sf.2")
    sysfs.write(sysfs.folder(PF) / "mlx5_core.sf.2", sfnum=88)
    found = await scan()

    assert found.offered() == {f"{PF_NAME}-sf88"}
    assert found[PF_NAME].why_not == f"it is a PF that has {'VFs' if vfs else 'subfunctions'}"
    device = found[f"{PF_NAME}-sf88"]
    names = ("sfNumber", "pciAddress", "numaNode", "sriov")
    assert [device.attributes[f"dra.net/{name}"] for name in names] == [88, PF, 1, False]
    assert device.pci_address == ""  # Or `vf.driver` would bind the PF.


@pytest.mark.parametrize("is_exclusive", [False, True])
async def test_an_efa_is_withheld_only_where_it_would_have_to_move(
    sysfs, scan, monkeypatch, is_exclusive
):
    monkeypatch.setattr("nicbus_netagent.kernel.rdma.is_exclusive", lambda: is_exclusive)
    sysfs.add_function(PF, driver="efa")
    sysfs.add_rdma(PF, "efa_0", layer="Unknown")
    found = await scan()

    assert found.offered() == (set() if is_exclusive else {PF_NAME})
    assert ("namespace mode to shared" in found[PF_NAME].why_not) == is_exclusive
