"""Policies on a real API server, and real packets between network namespaces."""

import os
import socket

import pytest

from nicbus.bus.policy_messages import ChangePeers
from nicbus_lab.network_policy import CRD, install_crd, policy
from nicbus_plugin.policy import gate
from nicbus_plugin.policy.views import MAX_WATCHES
from tests.support import wait_for
from tests.support.account import Account
from tests.support.policy_node import policy_node, start_policy_node  # noqa: F401
from tests.support.policy_worlds import NETWORK, PORTS, Member, World
from tests.support.probes import Probes

# ruff: noqa: F811 (the fixture)
SEEDS = os.environ.get("NICBUS_POLICY_SEEDS", "1").split(",")
STEPS = 30
WEB = {"podSelector": {"matchLabels": {"app": "web"}}}


@pytest.fixture
def probes():
    with Probes() as probes:
        yield probes


def change(world, node):
    pick, api = world.chance, node.api
    match pick.choice(["policy"] * 4 + ["pod"] * 3 + ["namespace"] * 2 + ["delete", "restart"]):
        case "pod":
            member = pick.choice(world.members)
            member.labels = world.labels()
            node.relabel("Pod", member.name, member.namespace, member.labels)
        case "namespace":
            name = pick.choice(list(world.namespaces))
            world.namespaces[name] = world.labels()
            node.relabel("Namespace", name, None, world.namespaces[name])
        case "delete" if world.policies:
            namespace, name = pick.choice(list(world.policies))
            del world.policies[namespace, name]
            api.delete("MultiNetworkPolicy", name, namespace)
        case "restart":
            node.restart()
        case _:
            api.apply(world.put_policy())


@pytest.mark.parametrize("seed", SEEDS)
def test_packets_agree_with_a_naive_reading_of_the_spec(policy_node, probes, seed):
    node = policy_node
    world = World(seed, [f"{node.api.namespace}-{colour}" for colour in ("red", "green")], pods=5)
    for name, labels in world.namespaces.items():
        node.add_namespace(name, labels)
    for _ in range(3):
        node.api.apply(world.put_policy())
    nets = {member.name: node.start(member) for member in world.members}
    for net in nets.values():
        probes.listen(net, PORTS)
    connections, pictures = world.connections(), set()
    wanted = [(nets[a.name], b.addresses[family], *port) for a, b, family, *port in connections]

    def disagreements():
        seen = zip(connections, probes.attempt(wanted), strict=True)
        return [(*what, got) for what, got in seen if got != (world.allows(*what),) * 2][:3]

    for step in range(STEPS):
        what = f"step {step} to hold: {world.namespaces} {list(world.policies.values())}"
        wait_for(disagreements, what, until=lambda wrong: not wrong)
        pictures.add(tuple(world.allows(*connection) for connection in connections))
        change(world, node)
    assert len(pictures) > 3


def test_a_node_watches_only_what_its_pods_policies_need(policy_node):
    node, api, own = policy_node, policy_node.api, policy_node.api.namespace

    def assert_watched(*watches):
        always = [
            ("customresourcedefinitions", ""),
            (f"namespaces/{own}/multi-networkpolicies", ""),
        ]
        wait_for(lambda: sorted(node.watches), until=lambda now: now == sorted([*always, *watches]))

    def allow(peer, selecting):
        spec = {"podSelector": {"matchLabels": {"app": selecting}}, "ingress": [{"from": [peer]}]}
        api.apply(policy("rule", NETWORK, spec))

    def peers_in(namespace):
        prefix = namespace and f"namespaces/{namespace}/"
        return (f"{prefix}pods", "app in (web)"), (f"{prefix}resourceclaims", "")

    node.start(Member(own, 1, {"app": "db"}))
    assert_watched()
    own_pods = ("pods", "")
    allow(WEB, selecting="nobody")
    assert_watched(own_pods)
    allow(WEB, selecting="db")
    assert_watched(own_pods, *peers_in(own))

    node.add_namespace(f"{own}-0", {"tier": own})
    allow(WEB | {"namespaceSelector": {"matchLabels": {"tier": own}}}, selecting="db")
    namespaces = ("namespaces", f"tier in ({own})")
    assert_watched(own_pods, namespaces, *peers_in(f"{own}-0"))
    for number in range(1, MAX_WATCHES + 1):
        node.add_namespace(f"{own}-{number}", {"tier": own})
    assert_watched(own_pods, namespaces, *peers_in(""))

    api.delete("MultiNetworkPolicy", "rule")
    assert_watched()


def test_an_address_that_passes_to_another_pod_brings_neither_permission_nor_connection(
    control_plane, policy_node, probes
):
    node, api, own = policy_node, policy_node.api, policy_node.api.namespace
    db, web = Member(own, 1, {"app": "db"}), Member(own, 2, {"app": "web"})
    api.apply(policy("rule", NETWORK, {"podSelector": {}, "ingress": [{"from": [WEB]}]}))
    probes.listen(db_net := node.start(db), [80])
    far = control_plane.switch  # It stands for whichever pod has the address on another node.
    far.add_address(web.cidrs[0])
    node.create(web, "node2")
    wait_for(lambda: probes.connects(far, db.addresses[0], 80))

    def udp_socket(net, address):
        with net.entered():
            opened = probes.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        opened.settimeout(30)
        opened.bind((address, 5000))
        return opened

    asking, answering = udp_socket(db_net, db.addresses[0]), udp_socket(far, web.addresses[0])
    asking.sendto(b"question", answering.getsockname())
    answering.sendto(b"answer", answering.recvfrom(100)[1])
    assert asking.recv(100) == b"answer"

    # The claim goes on showing the address, as it does until it is deallocated.
    node.requests.clear()
    api.patch("Pod", web.name, {"status": {"phase": "Succeeded"}}, part="status")
    [request] = wait_for(lambda: node.requests, "netagent to hear of it")
    assert isinstance(request, ChangePeers)
    assert [sorted(change.removed) for change in request.changes] == [sorted(web.addresses)]
    answering.sendto(b"from the next holder", asking.getsockname())
    assert not probes.connects(far, db.addresses[0], 80)
    asking.setblocking(False)
    with pytest.raises(BlockingIOError):
        asking.recv(100)


def test_a_namespace_with_too_much_policy_holds_its_pods_until_that_is_mended(policy_node):
    node, api = policy_node, policy_node.api
    node.start(Member(api.namespace, 1, {}))
    rules = [{"from": [WEB]}] * 4000
    for number in range(5):
        api.create(policy(f"large{number}", "other", {"ingress": rules}))
    wait_for(node.problems, until=lambda problems: "over 1048576 bytes" in str(problems))
    api.delete("MultiNetworkPolicy", "large0")
    wait_for(node.problems, until=lambda problems: not problems)


def test_a_role_that_may_not_list_policies_holds_pods_only_where_their_crd_exists(
    control_plane, start_policy_node, monkeypatch
):
    monkeypatch.setattr(gate, "RECHECK_S", 0.2)
    api = control_plane.api
    wait_for(lambda: not api.find(*CRD), "an earlier test's CRD to go")
    api.create({"kind": "Node", "metadata": {"name": "node1"}})
    account = Account(control_plane, "args.networkPolicy=false")
    node = start_policy_node(account.kubeconfig("node1"))
    assert "net1" in node.start(Member(api.namespace, 1, {})).links()

    install_crd(api)
    wait_for(node.problems, until=lambda problems: "set --network-policy=false" in str(problems))
