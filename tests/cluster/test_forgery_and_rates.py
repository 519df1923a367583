"""The class of the guide to forgery and rates, from the API server to the node's metrics."""

import re
import socket
from pathlib import Path

from tests.support import Driver, request, wait_for

GUIDE = Path(__file__).parents[2] / "docs/guides/forgery-and-rates.md"
CLASS = re.findall(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[0]
SHARE = '--share=attributes["dra.net/ifName"].StringValue == "shared0"'
FAR, BORROWED = "192.0.2.200", "192.0.2.201"


def test_the_guides_class_binds_and_limits_its_pod_and_counts_its_drops(cluster, node):
    node.add_nic("shared0")
    driver = Driver(node, SHARE).start()
    cluster.api.apply(CLASS)
    claim = cluster.claim_devices([request("shared0", class_name="tenants")])
    pod = cluster.start_pod(claim)
    assert pod.net.run("tc", "qdisc").count("rate 100Mbit") == 2

    # With its neighbour known, the pod sends the datagram itself and no ARP request.
    pod.net.ip(f"neighbour add {FAR} lladdr 02:00:00:00:00:01 dev net1")
    pod.net.ip(f"address add {BORROWED}/32 dev net1")
    with pod.net.entered(), socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.bind((BORROWED, 0))
        sock.sendto(b"forged", (FAR, 9))
    labels = f'namespace="{pod.namespace}",pod="{pod.name}",cause="forgery"'
    counted = re.compile(rf"nicbus_firewall_dropped_packets_total{{.*{labels}}} [1-9]")
    wait_for(lambda: counted.search(driver.http_get("/metrics")[1]), "the drop to be counted")
