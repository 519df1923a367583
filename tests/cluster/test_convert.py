"""A CNI plugin's pod beside the pod that `nicbus convert` makes of the same definition."""

import json
import subprocess

import pytest
import yaml

from nicbus_lab import cache
from tests.support import NICBUS, Driver, multus

ONE = {"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.20", "rangeEnd": "192.0.2.20"}
STATE = {"type": "host-local", "dataDir": "/run/cni/compared"}
ROUTES = [{"dst": "198.51.100.0/24"}, {"dst": "203.0.113.0/25", "gw": "192.0.2.2"}]
STATIC = {
    "type": "static",
    "addresses": [
        {"address": "192.0.2.21/24", "gateway": "192.0.2.1"},
        {"address": "2001:db8:1::21/64", "gateway": "2001:db8:1::1"},
    ],
    "routes": [*ROUTES, {"dst": "2001:db8:2::/64"}],
}
TUNING = {
    "type": "tuning",
    "dataDir": "/run/cni/tuning",
    "mac": "02:00:00:00:00:42",
    "mtu": 1300,
    "promisc": True,
    "allmulti": True,
    "sysctl": {"net.ipv4.conf.IFNAME.arp_filter": "1"},
}
MACVLAN = {"type": "macvlan", "master": "shared0"}
NETWORKS = {
    "macvlan": [
        MACVLAN | {"mode": "private", "mtu": 1400, "ipam": STATE | ONE | {"routes": ROUTES}}
    ],
    "default": [MACVLAN | {"ipam": STATE | {"ranges": [[ONE]], "routes": [{"dst": "0.0.0.0/0"}]}}],
    "no-gateway": [MACVLAN | {"ipam": STATIC | {"addresses": [{"address": "192.0.2.22/24"}]}}],
    "tuned": [MACVLAN | {"ipam": STATIC}, TUNING],
    "sbr": [MACVLAN | {"ipam": STATE | ONE}, {"type": "sbr"}],
    "bridge": [{"type": "bridge", "bridge": "br0", "ipam": STATIC}],
    "host-device": [{"type": "host-device", "device": "data0", "ipam": STATIC}],
}
NETWORKS["no-gateway"][0]["ipam"]["routes"] = ROUTES
TARGETS = ("192.0.2.9", "198.51.100.9", "203.0.113.9", "203.0.113.200")


def convert(*objects):
    done = subprocess.run(
        [*NICBUS, "convert"], input=multus.text_of(*objects), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_plugins(command, pod, plugins):
    """As Multus does, for the pod's first attachment."""
    folder = (cache.bin_dir() / "macvlan").resolve().parent
    env = {"CNI_COMMAND": command, "CNI_CONTAINERID": pod.uid, "CNI_PATH": str(folder)}
    env |= {"CNI_NETNS": pod.net.path, "CNI_IFNAME": "net1"}
    earlier = {}
    for plugin in plugins if command == "ADD" else plugins[:1]:
        config = {"cniVersion": "1.0.0", "name": "compared", **plugin, **earlier}
        result = pod.node.run(folder / plugin["type"], stdin=json.dumps(config), env=env)
        earlier = {"prevResult": json.loads(result or "{}")}


def seen_by(pod, *, with_mac):
    link, addresses = pod.net.links()["net1"], sorted(pod.net.addresses("net1"))
    source = addresses[0].partition("/")[0]
    asked = [*TARGETS, *(f"{target} from {source}" for target in TARGETS)]
    asked += ["2001:db8:2::9"] * (len(addresses) > 1)
    ways = {target: pod.net.ip_json(f"route get {target}")[0] for target in asked}
    return {
        "kind": link["linkinfo"]["info_kind"],
        "mode": link["linkinfo"].get("info_data", {}).get("mode"),
        "flags": link["flags"],
        "mtu": link["mtu"],
        "addresses": addresses,
        "ways": {target: (way["dev"], way.get("gateway")) for target, way in ways.items()},
        "arp_filter": pod.net.read("/proc/sys/net/ipv4/conf/net1/arp_filter"),
        "tuned": link["address"] if with_mac else None,
    }


def test_each_converted_network_looks_as_its_plugins_made_it(cluster, node):
    node.add_nics(["shared0", "data0"])
    node.ip("link add br0 up type bridge")
    old, expected = cluster.start_pod(), {}
    for name, plugins in NETWORKS.items():
        run_plugins("ADD", old, plugins)
        expected[name] = seen_by(old, with_mac=TUNING in plugins)
        run_plugins("DEL", old, plugins)
        old.net.sh("ip rule flush; ip rule add priority 32766 table main")
    node.ip("link set data0 up")
    expected["sbr"]["ways"]["192.0.2.9"] = ("net1", None)  # The difference that convert warns of.
    definitions = [multus.definition(name, *plugins) for name, plugins in NETWORKS.items()]
    converted = convert(*definitions, *(multus.pod(name, name) for name in NETWORKS))
    comment = "".join(line[2:] for line in converted.splitlines(True)[1:] if line.startswith("#"))
    Driver(node, f"--share={yaml.safe_load(comment)['args']['share']}").start()
    objects = list(yaml.safe_load_all(converted))
    for found in (one for one in objects if one["kind"] != "Pod"):
        cluster.api.apply(found)

    for manifest in (one for one in objects if one["kind"] == "Pod"):
        name = cluster.api.create(manifest)["metadata"]["name"]
        pod = cluster.find_pod(name).wait_running()
        assert seen_by(pod, with_mac=TUNING in NETWORKS[name]) == expected.pop(name), name
        pod.delete()
    assert not expected


@pytest.mark.parametrize("sample", multus.SAMPLES, ids=lambda path: path.stem)
def test_the_api_server_accepts_what_is_converted(control_plane, sample):
    converted = convert(sample.read_text())
    made = control_plane.kubectl("create", "--dry-run=server", "-f", "-", stdin=converted)
    assert len(made.splitlines()) == len(list(yaml.safe_load_all(converted)))
