import fcntl
import random
import struct
import subprocess
import sys

import pytest

from nicbus.bus.messages import Device
from nicbus.config.sections.neighbors import Neighbor
from nicbus.config.sections.routes import Route
from nicbus.config.sections.rules import Rule
from nicbus.dranet import is_live
from nicbus.dranet.records import as_recorded, read_devices
from nicbus.settings.model import Settings
from tests.support.dranet import bolt_file, record, state_file

CONFIG = {
    "interface": {"name": "net1", "addresses": ["192.0.2.10/24"], "mtu": 1400},
    "routes": [{"destination": "198.51.100.0/24", "gateway": "192.0.2.1", "table": 120}],
    "rules": [{"priority": 100, "source": "192.0.2.0/24", "table": 120}],
    "neighbors": [{"destination": "192.0.2.9", "hardwareAddr": "02:00:00:00:00:09"}],
}
ONE_POD = {"pod-a": {"data0": record("blue", "data0", CONFIG)}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "dranet.db"


def test_a_record_gives_the_claim_both_names_and_the_config(path):
    attributes = {"dra.net/mtu": 9000, "dra.net/mac": "02:00:00:00:00:01", "dra.net/rdma": True}
    stored = record("blue", "data0", CONFIG, attributes=attributes, rdma_device="mlx5_0")
    path.write_bytes(state_file({"pod-a": {"pci-0000-3b-00-0": stored}}))

    [(name, moved)] = read_devices(path, "pod-a").items()

    assert (name, moved.claim_namespace, moved.claim_name) == (
        "pci-0000-3b-00-0",
        "default",
        "blue",
    )
    assert (moved.host_name, moved.pod_name, moved.rdma_device) == ("data0", "net1", "mlx5_0")
    assert moved.attributes == attributes
    assert (moved.config.interface.addresses, moved.config.interface.mtu) == (
        ("192.0.2.10/24",),
        1400,
    )
    assert moved.config.routes == (
        Route(destination="198.51.100.0/24", gateway="192.0.2.1", table=120),
    )
    assert moved.config.rules == (Rule(priority=100, source="192.0.2.0/24", table=120),)
    assert moved.config.neighbors == (
        Neighbor(destination="192.0.2.9", hardware_addr="02:00:00:00:00:09"),
    )


def test_a_moved_device_gets_its_host_name_and_mac_from_its_record(path):
    stored = record("blue", "eth1", CONFIG, attributes={"dra.net/mac": "02:00:00:00:00:01"})
    path.write_bytes(state_file({"pod-a": {"pci-0": stored}}))
    away = Device("pci-0")

    assert as_recorded(away, path, "pod-a") == Device(
        "pci-0", if_name="eth1", mac="02:00:00:00:00:01"
    )
    assert as_recorded(away, path, "pod-b") == away
    path.write_bytes(b"damaged")
    assert as_recorded(away, path, "pod-a") == away


def test_what_a_user_could_not_write_does_not_cost_the_record(path):
    config = {
        "interface": {"dhcp": True, "addresses": ["192.0.2.10/24", "<nil>"]},
        "routes": [{"destination": "192.0.2.0/24", "scope": 253}, {"destination": "<nil>"}],
        "neighbors": [{"destination": "192.0.2.9", "hardwareAddr": ""}],
        "later": 1,
    }
    path.write_bytes(state_file({"pod-a": {"data0": record("blue", "data0", config)}}))

    config = read_devices(path, "pod-a")["data0"].config

    assert (config.interface.dhcp, config.interface.addresses) == (True, ("192.0.2.10/24",))
    assert ([route.destination for route in config.routes], config.neighbors) == (
        ["192.0.2.0/24"],
        (),
    )


@pytest.mark.parametrize("page_size", [4096, 65536])
def test_branch_pages_overflow_pages_and_inline_buckets_are_read(path, page_size):
    routes = [{"destination": f"2001:db8:{n + 1:x}::/64"} for n in range(900)]
    pods = {f"pod-{n}": {"data0": record(f"claim-{n}", "data0")} for n in range(200)}
    pods["wide"] = {f"data{n}": record("wide", f"data{n}") for n in range(100)}
    pods["long"] = {"data0": record("long", "data0", {"routes": routes})}
    path.write_bytes(state_file(pods, page_size))

    for n in (0, 77, 199):
        assert read_devices(path, f"pod-{n}")["data0"].claim_name == f"claim-{n}"
    assert read_devices(path, "wide").keys() == pods["wide"].keys()
    assert len(read_devices(path, "long")["data0"].config.routes) == 900


def test_no_file_an_empty_one_and_an_unknown_pod_give_no_devices(path):
    assert read_devices(path, "pod-a") == read_devices("", "pod-a") == {}
    for content in (b"", bolt_file({}), state_file(ONE_POD)):
        path.write_bytes(content)
        assert read_devices(path, "pod-b") == {}


@pytest.mark.parametrize(("torn_page", "devices"), [(0, ["data0"]), (1, [])])
def test_a_torn_commit_leaves_the_other_one(path, torn_page, devices):
    content = bytearray(state_file(ONE_POD))
    content[torn_page * 4096 + 40] ^= 0xFF
    path.write_bytes(content)
    assert list(read_devices(path, "pod-a")) == devices


def with_a_loop():
    content = bytearray(bolt_file({f"key-{n}": b"" for n in range(20)}))
    root = len(content) // 4096 - 1
    struct.pack_into("=Q", content, root * 4096 + 24, root)
    return content


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"not a database" * 1000, "no valid bbolt header"),
        (state_file(ONE_POD)[:-4096], "cut short"),
        (with_a_loop(), "can't be part of it"),
        (state_file({"pod-a": {"data0": {"claim": 7}}}), "the record of 'data0' in pod pod-a"),
    ],
    ids=["foreign", "short", "loop", "record"],
)
def test_a_damaged_file_is_named_with_the_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"{path} is damaged: .*{cause}"):
        read_devices(path, "pod-a")


def test_one_bad_record_harms_no_other_pod(path):
    path.write_bytes(state_file({**ONE_POD, "pod-b": {"data1": []}}))
    assert list(read_devices(path, "pod-a")) == ["data0"]


def test_a_folder_in_the_files_place_is_an_error(path):
    path.mkdir()
    with pytest.raises(ValueError, match="can't be read: Is a directory"):
        read_devices(path, "pod-a")


def test_random_damage_raises_nothing_but_value_error(path):
    whole, chance, refused = state_file(ONE_POD), random.Random(1), 0
    for _ in range(1000):
        content = bytearray(whole)
        for _ in range(3):
            at = chance.randrange(len(whole) // 4096) * 4096 + chance.randrange(160)
            content[at] = chance.randrange(256)
        path.write_bytes(content)
        try:
            read_devices(path, "pod-a")
        except ValueError as error:
            refused += str(path) in str(error)
    assert refused > 100


def test_dranet_is_live_only_while_it_holds_its_lock(path):
    settings = Settings(db_path=str(path))
    assert not is_live(settings)
    assert not is_live(Settings(db_path=""))
    assert not path.exists()

    path.write_bytes(state_file(ONE_POD))
    before = path.stat().st_mtime_ns
    assert not is_live(settings)
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Raises if the look left a lock behind.
        assert is_live(settings)
    assert not is_live(settings)
    assert path.stat().st_mtime_ns == before


def test_the_reader_brings_no_http_client_into_netagent():
    code = "import sys, nicbus.dranet.records; print('aiohttp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
