"""The guide's home lab: a pod on the node's uplink, with DHCP, mDNS and a probe."""

import re
import socket
from pathlib import Path

import yaml

from nicbus_lab import network
from tests.support import Driver, wait_for

GUIDE = Path(__file__).parents[2] / "docs/guides/home-lab.md"
MDNS, LEASED = ("224.0.0.251", 5353), f"{network.UPLINK_NETWORK}.200"


def test_the_guides_pod_is_on_the_lan_and_ready(cluster, node):
    values, manifests = re.findall(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[:2]
    router, lan = node.switch, network.UPLINK_BRIDGE
    router.add_address(f"{network.UPLINK_NETWORK}.250/24", lan)
    server = router.dnsmasq(f"--dhcp-range={LEASED},{LEASED}", bridge=lan)
    Driver(node, f"--share={yaml.safe_load(values)['args']['share']}").start()
    for manifest in yaml.safe_load_all(manifests):
        cluster.api.create(manifest)
    pod = cluster.find_pod("hub").wait_running()

    assert pod.net.addresses("lan0") == [f"{LEASED}/24"]
    assert f"{LEASED} 02:00:00:00:00:10 hub" in server.output()
    wait_for(lambda: pod.status()["containerStatuses"][0]["ready"], "the probe")
    # As a probe is sent where it comes from the node's own address.
    assert node.can_ping(pod.status()["podIP"], "-I", node.address)
    assert pod.net.can_ping(node.address)

    with router.entered():
        listener = socket.socket(type=socket.SOCK_DGRAM)
    with pod.net.entered():
        sender = socket.socket(type=socket.SOCK_DGRAM)
    with listener, sender:
        listener.bind(MDNS)
        group = socket.inet_aton(MDNS[0]) + socket.inet_aton(f"{network.UPLINK_NETWORK}.250")
        listener.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group)
        listener.settimeout(60)
        sender.sendto(b"question", MDNS)
        assert listener.recvfrom(64)[1][0] == LEASED
    pod.delete()
    router.ip(f"address delete {network.UPLINK_NETWORK}.250/24 dev {lan}")
