from nicbus_netagent.kernel import rdma
from tests.support.sysfs import Sysfs


def test_a_device_has_its_own_nodes_and_rdma_cm(tmp_path):
    sysfs = Sysfs(tmp_path)
    assert rdma.char_devices(tmp_path, "mlx5_1") == ()
    for number, name in enumerate(("mlx5_10", "mlx5_1")):
        sysfs.write(f"class/infiniband_verbs/uverbs{number}", ibdev=name, dev=f"231:{192 + number}")
        sysfs.write(f"class/infiniband_mad/umad{number}", ibdev=name, dev=f"231:{number}")
        sysfs.write(f"class/infiniband_mad/issm{number}", ibdev=name, dev=f"231:{64 + number}")
    sysfs.write("class/misc/rdma_cm", dev="10:260")

    nodes = rdma.char_devices(tmp_path, "mlx5_1")

    assert [(node.path, node.major, node.minor, node.mode) for node in nodes] == [
        ("/dev/infiniband/uverbs1", 231, 193, 0o666),
        ("/dev/infiniband/umad1", 231, 1, 0o600),
        ("/dev/infiniband/issm1", 231, 65, 0o600),
        ("/dev/infiniband/rdma_cm", 10, 260, 0o666),
    ]


def test_an_iwarp_device_is_ready_with_its_mac_as_its_gid_and_roce_needs_its_addresses(tmp_path):
    sysfs, device = Sysfs(tmp_path), tmp_path / "rdma0"
    sysfs.write("rdma0/ports/1", link_layer="Ethernet")
    sysfs.write("rdma0/ports/1/gids", **{"0": "0200:0001:0002:0000:0000:0000:0000:0000"})

    sysfs.write("rdma0", node_type="4: RNIC")
    assert rdma.shows_gids(device, ["192.0.2.5/24"])

    sysfs.write("rdma0", node_type="1: CA")
    assert not rdma.shows_gids(device, ["192.0.2.5/24"])
