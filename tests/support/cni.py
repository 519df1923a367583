"""The real CNI plugins, and what a pod sees of the link that they or nicbus gave it."""

import json
import subprocess

from nicbus_lab import cache
from tests.support import NICBUS, multus

TARGETS = ("192.0.2.9", "198.51.100.9", "203.0.113.9", "203.0.113.200")


def plugins_folder():
    return (cache.bin_dir() / "macvlan").resolve().parent


def convert(*objects):
    done = subprocess.run(
        [*NICBUS, "convert"], input=multus.text_of(*objects), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_plugins(command, node, net, plugins):
    """As Multus does, for the pod's first attachment."""
    folder = plugins_folder()
    env = {"CNI_COMMAND": command, "CNI_CONTAINERID": "compared", "CNI_PATH": str(folder)}
    env |= {"CNI_NETNS": net.path, "CNI_IFNAME": "net1"}
    env["CNI_ARGS"] = "IgnoreUnknown=1;K8S_POD_NAME=dhcp"
    earlier = {}
    for plugin in plugins if command == "ADD" else reversed(plugins):
        config = {"cniVersion": "1.0.0", "name": "compared", **plugin, **earlier}
        result = node.run(folder / plugin["type"], stdin=json.dumps(config), env=env)
        earlier = {"prevResult": json.loads(result)} if result else {}


def seen_by(node, net, *, with_mac):
    link, addresses = net.links()["net1"], sorted(net.addresses("net1"))
    sources = [address.partition("/")[0] for address in addresses if ":" not in address]
    asked = [*TARGETS, *(f"{target} from {source}" for target in TARGETS for source in sources)]
    asked += ["2001:db8:2::9"] * (len(addresses) > len(sources))
    ways = {target: net.ip_json(f"route get {target}")[0] for target in asked}
    return {
        "kind": link["linkinfo"]["info_kind"],
        "mode": link["linkinfo"].get("info_data", {}).get("mode"),
        "flags": link["flags"],
        "mtu": link["mtu"],
        "addresses": addresses,
        "ways": {target: (way["dev"], way.get("gateway")) for target, way in ways.items()},
        "arp_filter": net.read("/proc/sys/net/ipv4/conf/net1/arp_filter"),
        "tuned": link["address"] if with_mac else None,
        "rates": rates_in(node) | rates_in(net),
    }


def rates_in(place):
    """In bytes a second. The plugin and nicbus keep their queues on different links."""
    queues = json.loads(place.run("tc", "-json", "qdisc"))
    return {queue["options"]["rate"] for queue in queues if queue["kind"] == "tbf"}
