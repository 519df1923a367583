"""Switching a node from DraNet to nicbus while pods have its NICs."""

import sys
from pathlib import Path

import pytest

from tests.support import Driver, wait_for
from tests.support.dranet import record, state_file

DB_PATH = "/run/dranet/dranet.db"
GATEWAY = "192.0.2.1"
OWN = {
    "interface": {
        "name": "net1",
        "addresses": ["192.0.2.20/24"],
        "mtu": 1400,
        "hardwareAddr": "02:00:00:00:00:20",
    }
}


class StagedDraNet:
    """Leaves a node as DraNet does: a slice, prepared claims, moved links and a locked file."""

    def __init__(self, cluster, node):
        self.cluster, self.node, self.pods = cluster, node, {}
        self.db = node.path(DB_PATH)

    def start(self):
        self.db.parent.mkdir(exist_ok=True)
        script = Path(__file__).with_name("dranet_node.py")
        self.process = self.node.spawn(sys.executable, script, DB_PATH, name="dranet")
        self.process.wait_output("registered")
        devices = [
            {"name": link, "attributes": {"dra.net/ifName": {"string": link}}}
            for link in self.node.nics
        ]
        pool = {"name": self.node.name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": "dra.net", "nodeName": self.node.name, "pool": pool, "devices": devices}
        kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
        self.cluster.api.delete("ResourceSlice")
        self.cluster.api.create({**kind, "metadata": {"name": "by-dranet"}, "spec": spec})

    def start_pod(self, link, config=None):
        claim = self.cluster.claim(link, config)
        pod = self.cluster.start_pod(claim)
        found, addresses = self.node.links()[link], self.node.addresses(link)
        published = {
            "dra.net/ifName": link,
            "dra.net/mac": found["address"],
            "dra.net/mtu": found["mtu"],
            "dra.net/state": "up",
            "dra.net/type": "veth",
        } | ({"dra.net/ipv4": ",".join(addresses)} if addresses else {})
        wanted = {"name": link, "addresses": addresses} | (config or {}).get("interface", {})
        routes = [] if config else self._routes(link)
        stored = {"interface": wanted, "routes": routes}
        self.pods[pod.uid] = {
            link: record(claim.name, link, stored, namespace=pod.namespace, attributes=published)
        }
        self.db.write_bytes(state_file(self.pods))

        name, mtu = wanted["name"], wanted.get("mtu", found["mtu"])
        mac = wanted.get("hardwareAddr", found["address"])
        self.node.ip(f"link set {link} netns {pod.task().netns} name {name}")
        pod.net.ip(
            f"link set {name} mtu {mtu} address {mac} up",
            *(f"address add {address} dev {name}" for address in wanted["addresses"]),
            *(f"route add {r['destination']} via {r['gateway']}" for r in routes if "gateway" in r),
        )
        return pod

    def _routes(self, link):
        return [
            {"destination": route["dst"], "table": 254}
            | ({"gateway": route["gateway"]} if "gateway" in route else {"scope": 253})
            for route in self.node.ip_json(f"route show dev {link}")
        ]


@pytest.fixture
def dranet(cluster, node):
    yield StagedDraNet(cluster, node)
    node.run("rm", "-rf", Path(DB_PATH).parent)


@pytest.fixture
def nics(node):
    node.switch.add_address(f"{GATEWAY}/24")
    node.add_nic("data0", "192.0.2.10/24", mtu=9000)
    node.ip(f"route add 198.51.100.0/24 via {GATEWAY}")
    node.add_nic("data1", mtu=2000)
    return {link: outline(node, link) for link in ("data0", "data1")}


def outline(machine, link):
    found = machine.links().get(link)
    return found and {
        "mac": found["address"],
        "mtu": found["mtu"],
        "up": "UP" in found["flags"],
        "addresses": machine.addresses(link),
        "routes": {(r["dst"], r.get("gateway")) for r in machine.ip_json(f"route show dev {link}")},
    }


def wait_adopted(driver, *pods):
    def attached():
        return driver.cli("status").stdout

    wait_for(attached, "the pods", until=lambda shown: all(pod.name in shown for pod in pods))


def wait_home(node, link, before):
    wait_for(lambda: outline(node, link), f"{link} as it was", until=lambda now: now == before)


def test_pods_keep_their_nics_through_a_switch_and_give_them_back(cluster, node, dranet, nics):
    dranet.start()
    heir, own = dranet.start_pod("data0"), dranet.start_pod("data1", OWN)
    in_pods = heir.net.dump("data0"), own.net.dump("net1")
    slices, state = cluster.slices(), dranet.db.read_bytes()

    driver = Driver(node).start(wait=False)
    for sign in ("DraNet is running", "DraNet is still running"):  # The plugin's and netagent's.
        wait_for(lambda sign=sign: sign in driver.cli("status").stdout)
    assert cluster.slices() == slices

    dranet.process.stop()
    driver.wait_ready()
    wait_adopted(driver, heir, own)
    assert (heir.net.dump("data0"), own.net.dump("net1")) == in_pods
    assert heir.can_ping(GATEWAY)
    assert cluster.wait_published("data0", "data1")["data1"]["attributes"]["dra.net/mtu"] == {
        "int": 2000
    }
    assert not heir.events("NetworkDeviceAttachedLate")

    sandbox, as_claimed = own.task(), outline(own.net, "net1")
    node.run("ctr", "--namespace=k8s.io", "task", "kill", "--signal=KILL", sandbox.id)
    wait_for(lambda: own.task() != sandbox and own.task("main"), "a new sandbox")
    assert outline(own.net, "net1") == as_claimed

    for pod in (heir, own):
        pod.delete(wait=False)
    for link, before in nics.items():
        wait_home(node, link, before)
    assert cluster.start_pod(cluster.claim("data0")).can_ping(GATEWAY)
    assert dranet.db.read_bytes() == state


def test_a_dranet_that_starts_after_nicbus_keeps_its_sockets_and_is_waited_for(
    cluster, node, dranet, nics
):
    driver = Driver(node).start()

    dranet.start()

    assert driver["plugin"].wait() == 1
    assert "DraNet has started on this node" in driver["plugin"].output()
    driver.start("plugin", wait=False)
    wait_for(lambda: "DraNet is running" in driver.cli("status").stdout)
    pod = dranet.start_pod("data1", OWN)
    dranet.process.stop()
    wait_adopted(driver, pod)
    pod.delete()
    wait_home(node, "data1", nics["data1"])


def test_a_damaged_state_file_costs_no_pod_its_nic(cluster, node, dranet, nics):
    dranet.start()
    pod = dranet.start_pod("data1", OWN)
    dranet.process.stop()
    dranet.db.write_bytes(b"damaged" * 4096)

    driver = Driver(node).start()
    wait_adopted(driver, pod)
    assert pod.can_ping(GATEWAY)

    pod.delete()
    wait_for(lambda: "data1" in node.links(), "data1 to come back")
