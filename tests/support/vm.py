"""A cluster whose one node is the guest. A module's tests share it: it starts in minutes."""

import pytest

from nicbus_lab.cluster import Cluster
from nicbus_lab.workloads import DRIVER
from tests.support import Driver

SLOW_S = 400
GATEWAY = "192.0.2.1"
SHARE = '--share=attributes["dra.net/ifName"].StringValue == "eth1"'
MAKE_VFS = '--sriov-vfs={}: attributes["dra.net/ifName"].StringValue == "eth0"'
# What a node's boot scripts would do.
HARDWARE = """
modprobe -a vfio-pci rdma_rxe rdma_ucm
echo 0 >/proc/sys/net/ipv6/conf/default/dad_transmits
ip link set eth1 up
"""
VFS = ["eth2", "eth3", "eth4"]


@pytest.fixture(scope="module")
def lab():
    with Cluster(nodes=0, vm_nodes=1, sync_frequency_s=10) as cluster:
        cluster.switch.add_address(f"{GATEWAY}/24")
        start_nicbus(cluster.nodes[0])
        yield cluster


def start_nicbus(node):
    node.sh(HARDWARE)
    Driver(node, SHARE, MAKE_VFS.format(3), "--v=4").start(wait=False).wait_ready(SLOW_S)


@pytest.fixture
def cluster(lab, show_logs):
    show_logs(lab)
    yield lab
    end(*(lab.find_pod(pod["metadata"]["name"]) for pod in lab.api.list("Pod")))
    # A class reserves its subnets, which the next test may use.
    for device_class in lab.api.list("DeviceClass"):
        if (name := device_class["metadata"]["name"]) != DRIVER:
            lab.api.delete("DeviceClass", name)


@pytest.fixture
def node(cluster):
    return cluster.nodes[0]


def running(*pods):
    return [pod.wait_running(SLOW_S) for pod in pods]


def end(*pods):
    for pod in pods:
        pod.delete(wait=False)
    for pod in pods:
        pod.wait_gone(SLOW_S)


def net1(address, **more):
    return {"interface": {"name": "net1", "addresses": [f"{address}/24"], **more}}
