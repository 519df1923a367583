"""Devices that only a kernel of its own can show, through claims, a kubelet and containerd."""

import json
import subprocess

import pytest

from nicbus_lab.guest import SHARE_RDMA
from nicbus_lab.network_policy import CRD, install_crd, policy
from tests.support import NICBUS, device_class, examples, opaque, request, wait_for
from tests.support.vm import GATEWAY, SLOW_S, VFS, cluster, end, lab, net1, node, running  # noqa: F401

# ruff: noqa: F811 (the fixtures)
# The node's RDMA programs and their libraries, as the lab's one image is busybox.
TOOLS = {"/usr": "/usr", "/lib": "/usr/lib", "/lib64": "/usr/lib64", "/etc/libibverbs.d": ""}
VARIABLES = {"HCA": "{rdmaDevices}", "GID": "{gidIndex}"}


def vf_settings(node):
    return node.links()["eth0"]["vfinfo_list"]


def test_lab_exec_enters_a_node_with_cgroup_v2_and_a_kernel_of_its_own(cluster):
    script = "hostname; stat -fc %T /sys/fs/cgroup; uname -r; cat; echo oops >&2; exit 3"
    enter = (*NICBUS, "lab", "exec", f"--name={cluster.folder.name}", "--node=vm1")

    done = subprocess.run([*enter, "sh", "-c", script], input="in", capture_output=True, text=True)

    kernel = cluster.api.get("Node", "vm1")["status"]["nodeInfo"]["kernelVersion"]
    assert done.stdout.split() == ["vm1", "cgroup2fs", kernel, "in"]
    assert (done.returncode, done.stderr) == (3, "oops\n")


def test_vfs_on_a_vlan_reach_each_other_and_one_on_vfio_can_be_opened(cluster, node):
    before = vf_settings(node), node.dump(VFS[2])
    tagged = [
        cluster.pod(cluster.claim(name, net1(f"192.0.2.{n}"), class_config={"vf": {"vlan": 10}}))
        for n, name in enumerate(VFS[:2], start=11)
    ]
    dpdk = cluster.pod(cluster.claim(VFS[2], class_config={"vf": {"driver": "vfio-pci"}}))
    running(*tagged, dpdk)

    assert [one["vlan_list"] for one in vf_settings(node)[:2]] == [[{"vlan": 10}]] * 2
    assert tagged[0].can_ping("192.0.2.12", timeout_s=15)
    assert not tagged[0].can_ping(GATEWAY, timeout_s=1)
    opened = dpdk.exec("sh", "-ec", ": <>/dev/vfio/vfio; : <>$(ls /dev/vfio/[0-9]*); env")
    assert "PCIDEVICE_DRA_NET_NIC=0000:41:10.4" in opened.split()

    end(*tagged, dpdk)
    after = node.dump(VFS[2])
    after["link"].pop("permaddr", None)  # igbvf makes one up each time that it is bound.
    assert (vf_settings(node), after) == before


def test_an_ipvlan_child_and_a_vf_in_a_vrf_reach_the_switch(cluster):
    child = cluster.claim("eth1", net1("192.0.2.21", type="IPVLAN"))
    routed = cluster.claim(VFS[0], net1("192.0.2.22", vrf={"name": "blue", "table": 100}))
    on_ipvlan, in_vrf = running(cluster.pod(child), cluster.pod(routed))

    assert on_ipvlan.net.links()["net1"]["linkinfo"]["info_kind"] == "ipvlan"
    assert on_ipvlan.can_ping(GATEWAY, "-I", "net1", timeout_s=15)
    assert in_vrf.net.links()["net1"]["master"] == "blue"
    assert in_vrf.can_ping(GATEWAY, "-I", "blue", timeout_s=15)


@pytest.mark.example("vlan", "macvlan-on-vlan")
def test_the_vlan_examples_tag_their_traffic_and_leave_no_link(cluster, node):
    before, far = set(node.links()), node.add_netns("far")
    # A VF stands for the switch, whose kernel has no VLANs.
    node.ip(f"link set {VFS[2]} netns far")
    far.ip(f"link set {VFS[2]} up")
    for vlan_id, gateway in ((100, "198.51.100.1"), (200, "203.0.113.1")):
        far.ip(f"link add link {VFS[2]} name v{vlan_id} up type vlan id {vlan_id}")
        far.ip(f"address add {gateway}/24 dev v{vlan_id}")
    try:
        cluster.api.apply(examples.text_of("vlan"))
        cluster.api.apply(examples.text_of("macvlan-on-vlan"))
        alone, sharing = running(cluster.find_pod("vlan"), cluster.find_pod("macvlan-on-vlan"))

        assert alone.net.links()["net1"]["linkinfo"]["info_data"]["id"] == 100
        assert alone.can_ping("198.51.100.1", timeout_s=15)
        assert sharing.can_ping("203.0.113.1", timeout_s=15)
        end(alone, sharing)
    finally:
        far.ip("link delete v100", "link delete v200")
        far.delete()
    wait_for(lambda: set(node.links()), until=lambda names: names == before)


def test_a_policy_binds_an_ipvlan_child_and_a_vlan(cluster, node):
    api, far = cluster.api, node.add_netns("far")
    # A VF stands for the switch, whose kernel has no VLANs.
    node.ip(f"link set {VFS[2]} netns far")
    far.ip(f"link set {VFS[2]} up", f"link add link {VFS[2]} name v100 up type vlan id 100")
    far.ip("address add 198.51.100.1/24 dev v100")
    to_gateways = [{"ipBlock": {"cidr": f"{address}/32"}} for address in (GATEWAY, "198.51.100.1")]
    try:
        install_crd(api)
        api.create(device_class("guarded"))
        api.create(device_class("tagged", {"interface": {"type": "VLAN", "vlan": {"id": 100}}}))
        api.apply(policy("closed", "guarded,tagged", {"egress": [{"to": to_gateways}]}))
        requests = [request("eth1", "child", "guarded"), request("eth1", "vlan", "tagged")]
        configs = [
            opaque(net1("192.0.2.31", type="IPVLAN"), "child"),
            opaque(net1("198.51.100.31", name="net2"), "vlan"),
        ]
        [pod] = running(cluster.pod(cluster.claim_devices(requests, configs)))
        ends = [(cluster.switch, "192.0.2.31", GATEWAY), (far, "198.51.100.31", "198.51.100.1")]
        for outside, own_address, gateway in ends:
            assert pod.can_ping(gateway, timeout_s=15)
            assert not outside.can_ping(own_address, timeout_s=1)

        api.apply(policy("closed", "guarded,tagged", {"policyTypes": ["Egress"]}))
        for outside, own_address, gateway in ends:
            assert outside.can_ping(own_address, timeout_s=120)
            assert not pod.can_ping(gateway, timeout_s=1)
        end(pod)
    finally:
        api.delete(*CRD)
        far.ip("link delete v100")
        far.delete()
    wait_for(lambda: VFS[2] in node.links(), "the VF to come back")


@pytest.mark.example("bond")
def test_the_bond_example_carries_traffic_over_either_vf(cluster, node):
    before = [node.dump(name) for name in VFS[:2]]
    cluster.api.apply(examples.text_of("bond"))
    [pod] = running(cluster.find_pod("bond"))

    def active():
        return pod.net.links()["bond0"]["linkinfo"]["info_data"]["active_slave"]

    assert len(pod.net.addresses("bond0")) == 1
    assert pod.can_ping(GATEWAY, "-I", "bond0", timeout_s=15)
    pod.net.ip(f"link set {(failed := active())} down")
    assert pod.can_ping(GATEWAY, "-I", "bond0", timeout_s=15)
    assert {active(), failed} == {"port0", "port1"}
    end(pod)
    assert [node.dump(name) for name in VFS[:2]] == before


def rdma_pod(cluster, link, address):
    folders = list(enumerate(TOOLS.items()))
    return cluster.pod(
        cluster.claim(link, net1(address) | {"env": VARIABLES}),
        container={
            "volumeMounts": [{"name": f"v{n}", "mountPath": path} for n, (path, _) in folders],
            "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
        },
        volumes=[{"name": f"v{n}", "hostPath": {"path": at or to}} for n, (to, at) in folders],
    )


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
def test_two_pods_exchange_verbs_traffic_knowing_only_their_variables(cluster, node, mode):
    wait_for(lambda: node.run("rdma", "system", "set", "netns", mode) == "", "the RDMA mode")
    node.sh("""
        ip link add roce0 type veth peer name roce1
        for n in 0 1; do ip link set roce$n up; rdma link add rxe$n type rxe netdev roce$n; done
    """)
    wait_for(lambda: json.dumps(cluster.published()).count('"rxe') == 2, timeout_s=SLOW_S)
    server, client = running(
        rdma_pod(cluster, "roce0", "198.51.100.1"), rdma_pod(cluster, "roce1", "198.51.100.2")
    )

    seen = server.exec("ls", "/sys/class/infiniband").split()
    assert seen == (["rxe0"] if mode == "exclusive" else ["rxe0", "rxe1"])
    ping_pong = '/usr/bin/ibv_rc_pingpong --ib-dev="$HCA" --gid-idx="$GID" --iters=20'
    server.exec("sh", "-c", f"{ping_pong} >/tmp/out 2>&1 &")
    wait_for(lambda: server.net.run("ss", "-Hltn"), "the server to listen")
    said = client.exec("sh", "-c", f"{ping_pong} 198.51.100.1")
    assert "20 iters" in said
    assert "GID ::ffff:198.51.100.2" in said

    end(server, client)
    assert "netdev roce0" in node.run("rdma", "link", "show", "rxe0/1")
    node.sh("rdma link delete rxe0; rdma link delete rxe1; ip link delete roce0")
    wait_for(lambda: "roce0" not in cluster.published(), timeout_s=SLOW_S)
    wait_for(lambda: node.sh(SHARE_RDMA) == "", "RDMA's shared mode")
