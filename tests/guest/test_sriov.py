"""VF settings, vfio, private flags and the stock kernel's qdiscs, on the guest's igb NICs.

netagent starts slowly under emulation, so these tests share one, and each ends its pods.
"""

import pytest

from nicbus.bus.messages import Refused
from tests.support import tc, wait_for
from tests.support.agent import Agent, allocation

PF = "eth0"
VFS = ["eth2", "eth3", "eth4"]
ADDRESSES = ["0000:41:10.0", "0000:41:10.2", "0000:41:10.4"]
DEVICES = ["pci-0000-41-10-0", "pci-0000-41-10-2", "pci-0000-41-10-4"]
OTHER_NIC, OTHER_DEVICE, OTHER_ADDRESS = "eth1", "pci-0000-81-00-0", "0000:81:00.0"

QUEUES = """
    qdisc root handle 1: hfsc default 2
    class parent 1: classid 1:2 hfsc sc rate 100mbit
    class parent 1: classid 1:3 hfsc sc rate 10mbit ul rate 20mbit
    qdisc parent 1:2 handle 2: prio bands 4
    qdisc parent 1:3 handle 3: netem delay 10ms 2ms loss 1%
    qdisc parent 2:1 handle 4: fq_codel target 1ms
    qdisc parent 2:2 handle 5: fq maxrate 1gbit
    filter parent 1: prio 1 handle 6 fw flowid 1:3
    qdisc clsact
    filter ingress prio 1 protocol ip flower ip_proto tcp dst_port 80 action drop
    filter ingress prio 2 matchall action police rate 1mbit burst 10k drop
    filter ingress prio 3 u32 match u8 0 0 police rate 2mbit burst 10k peakrate 3mbit mtu 2k drop
    filter egress prio 1 matchall action skbedit priority 3 action csum ip
"""


@pytest.fixture(scope="module")
def shared_agent(booted_guest):
    booted_guest.sh(f"""
        modprobe vfio-pci
        echo 0 >/proc/sys/net/ipv6/conf/default/dad_transmits
        echo 0 >/proc/sys/net/ipv6/conf/{OTHER_NIC}/dad_transmits
        ip link set {PF} up; ip link set {OTHER_NIC} up
        echo 3 >/sys/class/net/{PF}/device/sriov_numvfs
    """)
    # Up to Linux 6.1 igb makes VFs before it can answer them, and they learn nothing until reset.
    wait_for(lambda: "LOWER_UP" in booted_guest.links()[PF]["flags"])
    booted_guest.sh("""
        cd /sys/bus/pci/drivers/igbvf
        for vf in 0000:*; do echo $vf >unbind; echo $vf >bind; done
    """)
    agent = Agent(booted_guest)
    yield agent
    agent.close()
    booted_guest.reset()


@pytest.fixture
def agent(shared_agent, show_logs):
    show_logs(shared_agent.machine)
    yield shared_agent
    for state in shared_agent.claims():
        shared_agent.unprepare(state.claim)


@pytest.fixture
def node(agent):
    return agent.machine


def settings(node, index=0):
    return node.links()[PF]["vfinfo_list"][index]


def net1(*addresses, vf=None, **interface):
    said = {"name": "net1", "addresses": list(addresses), **interface}
    return {"interface": said} | ({"vf": vf} if vf else {})


def test_a_mac_that_the_workload_set_is_undone_and_the_next_may_set_one_too(node, agent):
    before, mac = settings(node), node.links()[VFS[0]]["address"]

    for _ in range(2):
        pod = agent.start_pod(DEVICES[0], net1())
        assert pod.status.hardware_address == mac
        pod.net.ip("link set net1 address 02:00:00:00:00:26")
        assert settings(node)["address"] == "02:00:00:00:00:26"
        agent.end_pod(pod)

    assert (settings(node), node.links()[VFS[0]]["address"]) == (before, mac)


def test_vfs_reach_each_other_only_within_their_vlan_and_come_back_as_they_were(node, agent):
    before = [(settings(node, at), node.links()[VFS[at]]["address"]) for at in range(3)]
    mac = "02:00:00:00:00:10"
    every = {"vlan": 10, "qos": 3, "spoofCheck": False, "trust": True, "maxTxRate": 500}
    configs = [
        net1("192.0.2.1/24", vf=every | {"linkState": "auto"}, hardwareAddr=mac),
        net1("192.0.2.2/24", vf={"vlan": 10}),
        net1("192.0.2.3/24", vf={"vlan": 20}),
    ]

    pods = [agent.start_pod(*pair) for pair in zip(DEVICES, configs, strict=True)]

    now = settings(node)
    assert (now["address"], now["vlan_list"]) == (mac, [{"vlan": 10, "qos": 3}])
    assert (now["spoofchk"], now["trust"], now["rate"]["max_tx"]) == (False, True, 500)
    assert pods[0].net.links()["net1"]["address"] == mac
    assert pods[0].net.can_ping("192.0.2.2", timeout_s=15)
    assert not pods[0].net.can_ping("192.0.2.3", timeout_s=2)
    node.ip(f"link set {PF} vf 2 vlan 10")  # It was the VLAN that kept them apart.
    assert pods[0].net.can_ping("192.0.2.3", timeout_s=15)

    for pod in pods:
        agent.end_pod(pod)
    assert [(settings(node, at), node.links()[VFS[at]]["address"]) for at in range(3)] == before


def test_a_rate_that_the_nic_rejects_is_named_and_the_rest_is_rolled_back(node, agent):
    before = settings(node)
    config = net1(vf={"vlan": 310, "trust": True, "minTxRate": 100})
    claim, pod = agent.prepare(allocation(DEVICES[0], config)), agent.sandbox()

    for _ in range(2):
        with pytest.raises(Refused, match=r"vf\.minTxRate is 100: the PF's driver refused it"):
            agent.attach(pod, claim)
        assert settings(node) == before
        agent.prepare(allocation(DEVICES[0], config), claim=claim)

    agent.unprepare(claim)
    assert settings(node) == before
    assert VFS[0] in node.links()


def test_a_vf_leases_its_address_on_its_own_vlan_and_under_its_own_mac(node, agent):
    server = agent.start_pod(DEVICES[1], net1("192.0.2.1/24", vf={"vlan": 30}))
    dnsmasq = server.net.spawn(
        *("dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping"),
        *("--leasefile-ro", "--dhcp-range=192.0.2.100,192.0.2.100,2m"),
    )
    dnsmasq.wait_output("IP range")
    before, mac = settings(node), "02:00:00:00:00:30"

    pod = agent.start_pod(DEVICES[0], net1(vf={"vlan": 30}, dhcp=True, hardwareAddr=mac))

    assert pod.status.ips == ("192.0.2.100/24",)
    assert pod.net.can_ping("192.0.2.1", timeout_s=15)
    agent.end_pod(pod)
    dnsmasq.wait_output(f"DHCPRELEASE(net1) 192.0.2.100 {mac}")
    dnsmasq.stop()
    assert settings(node) == before


def test_a_vf_is_bound_to_vfio_for_its_pod_and_bound_back_afterwards(node, agent):
    function = f"/sys/bus/pci/devices/{ADDRESSES[2]}"
    node.ip(f"link set {VFS[2]} name spare mtu 1400", "address add 192.0.2.44/24 dev spare")
    wait_for(lambda: agent.devices()[DEVICES[2]].if_name == "spare")
    before = settings(node, 2), node.dump("spare")
    mac = "02:00:00:00:00:44"
    config = {"vf": {"driver": "vfio-pci", "vlan": 44}, "interface": {"hardwareAddr": mac}}

    pod = agent.start_pod(DEVICES[2], config)

    assert node.run("readlink", f"{function}/driver").strip().endswith("/vfio-pci")
    assert (settings(node, 2)["address"], settings(node, 2)["vlan_list"]) == (mac, [{"vlan": 44}])
    assert pod.status.env == {"PCIDEVICE_DRA_NET_NIC": ADDRESSES[2]}
    group = node.run("readlink", f"{function}/iommu_group").strip().rpartition("/")[2]
    assert {one.path for one in pod.status.nodes} >= {"/dev/vfio/vfio", f"/dev/vfio/{group}"}
    for one in pod.status.nodes:
        node.sh(f"mknod /run/node c {one.major} {one.minor}; : <>/run/node; rm /run/node")
        assert node.run("stat", "-c", "%Hr:%Lr", one.path).strip() == f"{one.major}:{one.minor}"

    agent.end_pod(pod)

    assert node.run("readlink", f"{function}/driver").strip().endswith("/igbvf")
    assert node.read(f"{function}/driver_override").strip() == "(null)"
    assert (settings(node, 2), node.dump("spare")) == before
    node.ip("address flush dev spare", f"link set spare name {VFS[2]} mtu 1500")


def test_private_flags_take_effect_and_the_nics_tuning_and_qdiscs_come_back(node, agent):
    def picture():
        shown = node.sh(
            f"for what in -k --show-priv-flags -g -c; do ethtool $what {OTHER_NIC}; done"
        )
        return shown, tc.picture(node, OTHER_NIC)

    tc.configure(node, OTHER_NIC, QUEUES)
    before = picture()
    slip = {"ethtool": {"privateFlags": {"legacy_rx": True}}}
    with pytest.raises(Refused, match="unknown flag, did you mean legacy-rx"):
        agent.prepare(allocation(OTHER_DEVICE, slip))
    config = {"ethtool": {"privateFlags": {"legacy-rx": True}, "features": {"tso": False}}}

    pod = agent.start_pod(OTHER_DEVICE, net1() | config)

    assert "legacy-rx: on" in pod.net.run("ethtool", "--show-priv-flags", "net1")
    pod.net.sh("ethtool -G net1 rx 512; ethtool -C net1 rx-usecs 50; ethtool -K net1 rxvlan off")
    agent.end_pod(pod)
    assert picture() == before


@pytest.mark.parametrize("where", ["pod", "nested namespace", "namespace that ended"])
def test_a_vf_whose_name_was_taken_returns_under_another_as_the_same_device(node, agent, where):
    name, spare = VFS[2], f"{VFS[2]}-r1"
    node.ip(f"link set {name} alias mine", f"address replace 192.0.2.10/24 dev {name}")
    before = settings(node, 2)
    pod = agent.start_pod(DEVICES[2], net1(vf={"vlan": 10}))
    node.ip(f"link add {name} type dummy")
    nested = node.add_netns("nested")
    if where != "pod":
        pod.net.ip("link set net1 netns nested")
    if where == "namespace that ended":
        nested.delete()

    agent.end_pod(pod)

    wait_for(lambda: not agent.claims(), "the restore")
    assert "192.0.2.10/24" in node.addresses(spare)
    assert (node.links()[spare]["ifalias"], settings(node, 2)) == ("mine", before)
    wait_for(lambda: agent.devices()[DEVICES[2]].if_name == spare, "the device to be offered")
    node.ip(f"link delete {name}", f"link set {spare} down", f"link set {spare} name {name}")
    if where != "namespace that ended":
        nested.delete()


def test_a_vfs_settings_follow_its_pf_through_renames(node, agent):
    def rename(old, new):
        node.ip(f"link set {old} down", f"link set {old} name {new}", f"link set {new} up")

    before = settings(node)
    claim, pod = agent.prepare(allocation(DEVICES[0], net1(vf={"vlan": 10}))), agent.sandbox()
    rename(PF, "uplink")
    wait_for(lambda: "LOWER_UP" in node.links()["uplink"]["flags"])

    agent.attach(pod, claim)

    assert node.links()["uplink"]["vfinfo_list"][0]["vlan_list"] == [{"vlan": 10}]
    # A running VF resets after its PF, and igbvf deadlocks the kernel if it is closed meanwhile.
    pod.net.ip("link set net1 down")
    rename("uplink", PF)
    agent.detach(pod)
    agent.unprepare(claim)
    assert settings(node) == before


def test_vfs_are_made_and_their_count_changes_only_once_none_is_in_use(agent):
    def restart(count):
        rule = f'{count}: attributes["dra.net/pciAddress"].StringValue == "{OTHER_ADDRESS}"'
        agent.driver.kill("netagent")
        agent.driver.start("netagent", flags=[f"--sriov-vfs={rule}"], wait=False)
        agent.wait_ready()

    def made():
        found = agent.devices().values()
        return [one for one in found if one.attributes.get("dra.net/pfPciAddress") == OTHER_ADDRESS]

    restart(2)
    vfs = wait_for(made, until=lambda found: [one.use for one in found] == ["move"] * 2)
    assert {one.attributes["dra.net/pciId"] for one in vfs} == {"8086:10ca"}
    pod = agent.start_pod(vfs[1].name)

    restart(1)
    agent.wait_failure("VFCountNotChanged", f"{vfs[1].name} is held by claim {pod.claim}")
    assert len(made()) == 2
    agent.end_pod(pod)
    wait_for(made, until=lambda found: len(found) == 1)
