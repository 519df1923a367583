"""A CNI plugin's pod beside the pod that `nicbus convert` makes of the same definition."""

import pytest
import yaml

from tests.support import Driver, multus, wait_for
from tests.support.cni import convert, plugins_folder, run_plugins, seen_by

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
SECOND = {"address": "198.18.7.21/24", "gateway": "198.18.7.1"}
TWO_GATEWAYS = {"type": "static", "addresses": [STATIC["addresses"][0], SECOND]}
NO_GATEWAY = {"type": "static", "addresses": [{"address": "192.0.2.23/24"}]}
LIMITS = {"ingressRate": 8_000_000, "ingressBurst": 800_000}
LIMITS |= {"egressRate": 16_000_000, "egressBurst": 800_000}
DHCP_SOCKET = "/run/cni/dhcp.sock"
HOST_NAME = [{"option": "host-name", "fromArg": "K8S_POD_NAME"}]
DHCP = {"type": "dhcp", "daemonSocketPath": DHCP_SOCKET, "provide": HOST_NAME}
NETWORKS |= {
    "two-gateways": [MACVLAN | {"ipam": TWO_GATEWAYS}, {"type": "sbr"}],
    "sbr-routes": [MACVLAN | {"ipam": STATE | ONE | {"routes": ROUTES}}, {"type": "sbr"}],
    "sbr-no-gateway": [MACVLAN | {"ipam": NO_GATEWAY | {"routes": ROUTES[1:]}}, {"type": "sbr"}],
    "on-link": [MACVLAN | {"ipam": NO_GATEWAY | {"routes": [{"dst": "0.0.0.0/0"}]}}],
    "alternative-name": [MACVLAN | {"master": "lan", "ipam": STATE | ONE}],
    "no-master": [{"type": "macvlan", "ipam": NO_GATEWAY}],
    "gateway": [{"type": "bridge", "bridge": "br1", "isDefaultGateway": True, "ipam": NO_GATEWAY}],
    "bandwidth": [
        {"type": "bridge", "bridge": "br0", "ipam": STATIC},
        {"type": "bandwidth"} | LIMITS,
    ],
    "dhcp": [MACVLAN | {"mac": "02:00:00:00:00:43", "ipam": DHCP}],
}
NETWORKS["no-gateway"][0]["ipam"]["routes"] = ROUTES


def test_each_converted_network_looks_as_its_plugins_made_it(cluster, node):
    node.add_nics(["shared0", "data0"])
    node.ip("link add br0 up type bridge", "link add br1 up type bridge")
    node.ip("link property add dev shared0 altname lan")
    node.switch.add_address("192.0.2.3/24")
    server = node.switch.dnsmasq("--dhcp-range=192.0.2.50,192.0.2.50")
    daemon = node.spawn(plugins_folder() / "dhcp", "daemon", "-socketpath", DHCP_SOCKET)
    wait_for(node.path(DHCP_SOCKET).exists, "the dhcp plugin's daemon")
    old, expected = cluster.start_pod(), {}
    for name, plugins in NETWORKS.items():
        run_plugins("ADD", node, old.net, plugins)
        expected[name] = seen_by(node, old.net, with_mac=TUNING in plugins)
        run_plugins("DEL", node, old.net, plugins)
        old.net.sh("ip rule flush; ip rule add priority 32766 table main")
    node.ip("link set data0 up")
    wait_for(lambda: not node.switch.leases(), "the plugin's release")
    daemon.stop()
    assert expected["bandwidth"]["rates"] == {1_000_000, 2_000_000}
    # The plugin needs bursts, which `convert` reports as a loss.
    rates = {key: value for key, value in LIMITS.items() if key.endswith("Rate")}
    given = NETWORKS | {"bandwidth": [NETWORKS["bandwidth"][0], {"type": "bandwidth"} | rates]}
    definitions = [multus.definition(name, *plugins) for name, plugins in given.items()]
    converted = convert(*definitions, *(multus.pod(name, name) for name in NETWORKS))
    comment = "".join(line[2:] for line in converted.splitlines(True)[1:] if line.startswith("#"))
    Driver(node, f"--share={yaml.safe_load(comment)['args']['share']}").start()
    objects = list(yaml.safe_load_all(converted))
    for found in (one for one in objects if one["kind"] != "Pod"):
        cluster.api.apply(found)

    for manifest in (one for one in objects if one["kind"] == "Pod"):
        acks = server.output().count("02:00:00:00:00:43 dhcp")
        name = cluster.api.create(manifest)["metadata"]["name"]
        pod = cluster.find_pod(name).wait_running()
        assert seen_by(node, pod.net, with_mac=TUNING in NETWORKS[name]) == expected.pop(name), name
        if name == "dhcp":  # Both sent the pod's name.
            assert 0 < acks < server.output().count("02:00:00:00:00:43 dhcp")
        pod.delete()
    assert not expected


@pytest.mark.parametrize("sample", multus.SAMPLES, ids=lambda path: path.stem)
def test_the_api_server_accepts_what_is_converted(control_plane, sample):
    converted = convert(sample.read_text())
    made = control_plane.kubectl("create", "--dry-run=server", "-f", "-", stdin=converted)
    assert len(made.splitlines()) == len(list(yaml.safe_load_all(converted)))
