"""A pod that names another host's address or MAC waits, and the network is none the wiser."""

import contextlib
import socket

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Prepare, ProbeEarly
from nicbus.bus.messages import Code, Refused
from nicbus_netagent.kernel import nft_expressions as nft
from nicbus_netagent.kernel import nftables
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.wire import probe
from tests.support import wait_for
from tests.support.agent import allocation

SHARE = '--share=attributes["dra.net/ifName"].StringValue.startsWith("shared")'
GATEWAY = "192.0.2.1"
OFF = {"ipam": {"conflictDetection": False}}


@pytest.fixture
def gateway_mac(host):
    host.add_nics(["shared0", "data0"])
    host.switch.add_address(f"{GATEWAY}/24")
    return host.switch.links()["br0"]["address"]


def net1(*addresses, **more):
    return {"interface": {"name": "net1", "addresses": list(addresses), **more}}


def refusal_of(agent, device, config, **fields):
    with pytest.raises(Refused) as refusal:
        agent.prepare(allocation(device, config, **fields))
    assert refusal.value.code != Code.INVALID  # The pod starts once the owner has left.
    return str(refusal.value)


def test_the_gateways_address_is_refused_to_every_kind(lab, host, gateway_mac, start_agent):
    bystander = lab.add_host()
    bystander.add_nic("data0", "192.0.2.7/24")
    assert bystander.can_ping(GATEWAY)
    host.add_nics(["port0", "port1", "down0"])
    host.ip("link set down0 down")
    for number, stp in enumerate((0, 1)):
        host.ip(f"link add shared-br{number} type bridge forward_delay 200")
        host.ip(f"link set port{number} master shared-br{number}", f"link set shared-br{number} up")
        host.ip(f"link set shared-br{number} type bridge stp_state {stp}")
    agent = start_agent(host, SHARE)
    owned = f"{GATEWAY} is in use by {gateway_mac}"

    for device in ("data0", "down0", "shared0"):
        assert owned in refusal_of(agent, device, net1(f"{GATEWAY}/24"))
    for device in ("shared-br0", "shared-br1"):
        assert owned in refusal_of(agent, device, net1(f"{GATEWAY}/24", type="Bridge"))
    host.ip(f"address add {GATEWAY}/24 dev down0")
    wait_for(lambda: GATEWAY in str(agent.devices()["down0"].attributes))
    assert owned in refusal_of(agent, "down0", {})

    [entry] = bystander.ip_json(f"neighbour show {GATEWAY}")
    assert entry["lladdr"] == gateway_mac
    assert "UP" not in host.links()["down0"]["flags"]


def test_a_link_that_is_down_still_brings_an_address_that_nobody_else_has(host, gateway_mac, agent):
    host.add_nic("down0", "192.0.2.8/24")
    host.ip("link set down0 down")
    assert agent.start_pod("down0").net.addresses("down0") == ["192.0.2.8/24"]


def test_a_leased_address_that_a_host_has_is_given_back(lab, host, gateway_mac, agent):
    owner = lab.add_host().add_nic("data0", "192.0.2.100/24").mac
    host.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.100", "--no-ping")
    message = refusal_of(agent, "data0", net1(dhcp=True))
    assert f"gave 192.0.2.100, which is in use by {owner}" in message
    wait_for(lambda: not host.switch.leases(), "the lease to be released")


def test_another_hosts_mac_is_refused_and_no_switch_learns_it(lab, host, gateway_mac, start_agent):
    other = lab.add_host()
    nic = other.add_nic("data0", "192.0.2.7/24")
    wait_for(lambda: other.ip_json("-6 address show dev data0 -tentative"), until=any)
    agent = start_agent(host, SHARE)

    message = refusal_of(agent, "shared0", net1("192.0.2.5/24", hardwareAddr=gateway_mac))
    assert f"{gateway_mac} is in use by the host at {GATEWAY}" in message
    leasing = net1(dhcp=True, hardwareAddr=gateway_mac)
    assert GATEWAY in refusal_of(agent, "data0", leasing, class_gateways=(GATEWAY,))
    assert "the host at fe80::" in refusal_of(agent, "shared0", net1(hardwareAddr=nic.mac))
    learnt = host.switch.run("bridge", "fdb", "show", "br", "br0")
    assert f"{nic.mac} dev {nic.port}" in learnt

    first = agent.start_pod("shared0", net1(), share_id="a")
    copied = net1(hardwareAddr=first.status.hardware_address)
    assert f"claim {first.claim}" in refusal_of(agent, "shared0", copied, share_id="b")
    free = agent.start_pod("data0", net1("192.0.2.5/24", hardwareAddr="02:00:5e:00:53:01"))
    assert free.net.can_ping(GATEWAY)


def test_a_class_can_let_two_hosts_have_one_address(gateway_mac, agent):
    pod = agent.start_pod("data0", net1(f"{GATEWAY}/24") | OFF, allows_duplicates=True)
    assert pod.net.addresses("net1") == [f"{GATEWAY}/24"]


def test_a_dead_link_is_no_proof_that_an_address_is_free(host, gateway_mac, start_agent):
    host.ip("link set data0 down")
    host.switch.ip(f"link set {host.nics['data0'].port} down")
    agent = start_agent(host, "--link-ready-timeout=100ms")
    assert "data0 has no carrier" in refusal_of(agent, "data0", net1(f"{GATEWAY}/24"))


def first_answer(agent, request):
    with pytest.raises(Refused) as refusal:
        agent.ask(claim_subjects.PREPARE, request, 60)
    return refusal.value


def test_an_address_looks_free_only_if_no_owner_answers_at_once(gateway_mac, agent):
    taken = Prepare(agent.new_claim(), (allocation("data0", net1(f"{GATEWAY}/24")),))
    assert first_answer(agent, taken).code == Code.ADDRESS_IN_USE

    free = Prepare(agent.new_claim(), (allocation("data0", net1("192.0.2.5/24")),))
    answer = first_answer(agent, free)
    assert (answer.code, answer.obstacle.looks_free) == (Code.PENDING, True)
    [attached] = agent.attach(agent.sandbox(), free.claim)
    assert attached.devices[0].ips == ("192.0.2.5/24",)


def lose_first_question(switch, address):
    """The first ARP frame for the address fits a token bucket, and only what does not passes."""
    asks = nft.load(nft.NETWORK_HEADER, 24, 4) + nft.equals(socket.inet_aton(address))
    rules = [asks + nft.faster_than(1, 45) + nft.ACCEPT, asks + nft.DROP]
    hooks = {"ingress": nftables.Hook(0, 0, "br0")}
    transaction = nftables.Transaction()
    transaction.write(nftables.Table(nftables.NETDEV, "lossy", {"ingress": rules}, hooks), None)
    with switch.entered(), Netlink(nftables.NETLINK_NETFILTER) as netfilter:
        transaction.commit(netfilter)


def test_an_owner_that_misses_the_first_frame_still_keeps_its_address(host, gateway_mac, agent):
    lose_first_question(host.switch, GATEWAY)
    request = Prepare(agent.new_claim(), (allocation("data0", net1(f"{GATEWAY}/24")),))
    sandbox = agent.sandbox()
    assert first_answer(agent, request).obstacle.looks_free

    with pytest.raises(Refused) as refusal:
        agent.attach(sandbox, request.claim)
    assert refusal.value.code == Code.NOT_PREPARED
    assert "data0" in host.links()
    assert f"{GATEWAY} is in use by {gateway_mac}" in str(first_answer(agent, request))


@contextlib.contextmanager
def questions_for(switch, address):
    """Yields a function that counts the probes for the address which the switch has had."""
    with switch.entered():
        listener = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK)
        listener.bind(("br0", 0x0806))
    frames = []

    def count():
        with contextlib.suppress(BlockingIOError):
            while True:
                frames.append(listener.recv(2048))
        return sum(frame[38:42] == socket.inet_aton(address) for frame in frames)

    with listener:
        yield count


def hint(agent, claim, device, *ips):
    agent.run(agent.bus.publish(claim_subjects.PROBE_EARLY, ProbeEarly(claim, device, ips)))


@pytest.mark.parametrize(("device", "share_id"), [("data0", ""), ("shared0", "a")])
def test_a_prepare_joins_the_early_probe_of_its_address(
    host, gateway_mac, start_agent, device, share_id
):
    agent = start_agent(host, SHARE)
    claim, wanted = agent.new_claim(), allocation(device, net1("192.0.2.5/24"), share_id=share_id)
    with questions_for(host.switch, "192.0.2.5") as count:
        hint(agent, claim, wanted, "192.0.2.5")
        wait_for(count, "the probe to begin before any prepare")
        agent.prepare(wanted, claim=claim)
        assert count() == probe.ROUNDS


@pytest.mark.parametrize("loses_a_frame", [False, True])
def test_an_owner_that_answers_an_early_probe_keeps_its_address(
    host, gateway_mac, agent, loses_a_frame
):
    if loses_a_frame:
        lose_first_question(host.switch, GATEWAY)
    claim, wanted = agent.new_claim(), allocation("data0", net1(f"{GATEWAY}/24"))
    hint(agent, claim, wanted, GATEWAY)
    with pytest.raises(Refused, match=f"{GATEWAY} is in use by {gateway_mac}"):
        agent.prepare(wanted, claim=claim)


def test_an_early_probe_passes_no_other_address_claim_or_link(host, gateway_mac, agent):
    host.add_nics(["apart0"], bridge=None)
    wait_for(lambda: not agent.devices()["apart0"].unhealthy)
    claim, both = agent.new_claim(), allocation("data0", net1("192.0.2.5/24", f"{GATEWAY}/24"))
    hint(agent, claim, both, "192.0.2.5")
    hint(agent, claim, allocation("apart0", net1()), GATEWAY)
    with pytest.raises(Refused, match=f"{GATEWAY} is in use"):
        agent.prepare(both, claim=claim)

    with questions_for(host.switch, "192.0.2.6") as count:
        wanted = allocation("data0", net1("192.0.2.6/24"))
        hint(agent, agent.new_claim(), wanted, "192.0.2.6")
        agent.prepare(wanted)
        wait_for(lambda: count() == 2 * probe.ROUNDS, "each claim to make its own probe")


def test_no_early_probe_is_sent_by_a_nic_that_another_claim_still_has(host, gateway_mac, agent):
    earlier = agent.prepare(allocation("data0"))
    claim, wanted = agent.new_claim(), allocation("data0", net1("192.0.2.5/24"))
    with questions_for(host.switch, "192.0.2.5") as count:
        hint(agent, claim, wanted, "192.0.2.5")
        agent.prepare(allocation("shared0", net1("192.0.2.6/24")))  # It lasts as long as a probe.
        assert count() == 0
        agent.unprepare(earlier)
        agent.prepare(wanted, claim=claim)
        assert count() == probe.ROUNDS


def test_a_repeated_prepare_still_sees_that_its_nic_has_died(host, gateway_mac, agent):
    wanted = allocation("data0", net1("192.0.2.5/24"))
    claim = agent.prepare(wanted)
    agent.prepare(wanted, claim=claim)
    host.switch.ip(f"link set {host.nics['data0'].port} down")
    with pytest.raises(Refused, match="data0 has no carrier"):
        agent.prepare(wanted, claim=claim)


def test_an_owner_that_came_after_the_probe_is_an_event(host, gateway_mac, agent):
    claim = agent.prepare(allocation("data0", net1("192.0.2.5/24")))
    host.switch.add_address("192.0.2.5/24")
    agent.attach(agent.sandbox(), claim)
    agent.wait_failure("DuplicateAddress", f"{gateway_mac} also answers for 192.0.2.5")


@pytest.mark.parametrize(("allowed", "answers"), [({}, False), ({"arpIgnore": 0}, True)])
@pytest.mark.parametrize(("device", "share_id"), [("shared0", "a"), ("whole0", "")])
def test_a_link_answers_for_its_pods_other_link_only_where_allowed(
    host, gateway_mac, start_agent, device, share_id, allowed, answers
):
    host.add_nic("whole0")
    host.add_nic("apart0", bridge=None)
    agent = start_agent(host, SHARE)
    apart = allocation("apart0", {"interface": {"addresses": ["192.0.2.9/32"]}}, request="apart")
    joined = allocation(device, net1("192.0.2.5/24", **allowed), share_id=share_id)
    agent.attach(agent.sandbox(), agent.prepare(apart, joined))

    assert host.switch.can_ping("192.0.2.5")
    assert host.switch.can_ping("192.0.2.9", timeout_s=1) is answers
