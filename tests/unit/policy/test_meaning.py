"""What policies come to, with no cluster and no kernel."""

import ipaddress
import json

import msgspec
import pytest

from nicbus.bus.policy_messages import Ports, Version
from nicbus.kube.claims import Claim, DeviceData
from nicbus.policy import plan as plans
from nicbus.policy.index import PeerIndex
from nicbus.policy.parse import parse
from nicbus.policy.peers import Peer, Place
from nicbus.policy.plan import links_of, plan_for, rules_of
from nicbus.policy.pods import PolicyPod
from nicbus.policy.verdict import Connection, verdict_on
from nicbus_lab.network_policy import POLICY_FOR
from tests.support.policy_worlds import Member, World

FROM_ALL_PODS = {"ingress": [{"from": [{"podSelector": {}}]}]}
MULTUS = "k8s.v1.cni.cncf.io"


def read(spec, networks="blue", namespace="team", name="rule"):
    return parse(namespace, name, networks, json.dumps(spec).encode())


def objects_of(member, device_class="blue", network=None, **pod_fields):
    pod, claim = member.pod() | pod_fields, member.claim(device_class)
    pod["metadata"]["uid"] = claim["metadata"]["uid"] = member.name
    claim["status"] = member.claim_status(member.name)
    if network:
        claim["status"]["devices"][0]["data"] = {"network": network, "ownAddressSpace": True}
    return msgspec.convert(pod, PolicyPod), msgspec.convert(claim, Claim)


def peer_of(member, *args, **options):
    pod, claim = objects_of(member, *args, **options)
    return Peer.of(pod, [claim])


def plan_of(member, policies, *args):
    pod, claim = objects_of(member, *args)
    return plan_for(pod, links_of(claim, {}), policies)


def rules_for(plan, peers, labels_of=lambda _: {}):
    index = PeerIndex(labels_of)
    index.ask_only(plan.queries)
    for peer in peers:
        index.put(peer.pod.metadata.uid, peer)
    return rules_of(plan, index.answer, Version("epoch", 0))


def admitted(peer, networks="blue", *own_class_and_network):
    """The addresses of `peer` that a policy for all of the namespace's pods lets in."""
    plan = plan_of(Member("team", 1, {}), [read(FROM_ALL_PODS, networks)], *own_class_and_network)
    [addresses] = rules_for(plan, [peer]).peer_sets.values()
    return sorted(addresses)


def passes(pod_rules, direction, address, protocol, port):
    """As the bus messages say that netagent judges."""
    rules = getattr(pod_rules.interfaces[0], direction) if pod_rules.interfaces else None
    return rules is None or any(
        (
            address in pod_rules.peer_sets.get(rule.peer_set, ())
            or any(ipaddress.ip_address(address) in ipaddress.ip_network(c) for c in rule.cidrs)
        )
        and (
            not rule.ports
            or any(p.protocol == protocol and p.first <= port <= p.last for p in rule.ports)
        )
        for rule in rules
    )


@pytest.mark.parametrize("seed", range(4))
def test_the_rules_and_the_explanations_agree_with_a_naive_reading_of_the_spec(seed):
    outcomes = set()
    for episode in range(25):
        world = World(f"{seed} {episode}", pods=4)
        for _ in range(4):
            world.put_policy()
        policies = [
            read(item["spec"], item["metadata"]["annotations"][POLICY_FOR], *key)
            for key, item in world.policies.items()
        ]
        assert not any(policy.faults for policy in policies)
        peers = {member.name: peer_of(member) for member in world.members}
        planned = {member.name: plan_of(member, policies) for member in world.members}
        rules = {n: rules_for(p, peers.values(), world.namespaces.get) for n, p in planned.items()}
        for sender, receiver, family, *port in world.connections():
            sides = ((sender, receiver, "egress"), (receiver, sender, "ingress"))
            enforced, explained = True, True
            for own, other, way in sides:
                address, labels = other.addresses[family], world.namespaces[other.namespace]
                enforced &= passes(rules[own.name], way, address, *port)
                seen = Connection(way, *port, peers[other.name], address, labels)
                explained &= verdict_on(planned[own.name], Place.of("blue", ""), seen).is_allowed
            expected = world.allows(sender, receiver, family, *port)
            assert enforced == explained == expected, (episode, sender, receiver, family, port)
            outcomes.add(expected)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("annotation", "device_class", "network", "is_bound"),
    [
        ("storage", "storage", None, True),
        ("storage", "fast", "storage", True),
        (" other ,\n storage,", "fast", "storage", True),
        ("san", "team.san", None, True),
        ("team/san", "team.san", None, True),
        ("team/san", "team.san.own-addresses", None, True),
        ("team/san", "team.san", "shared-pool", True),
        ("team/san", "san", None, True),
        ("default/san", "san", None, True),
        ("infra/san", "infra.san", None, True),
        ("san", "infra.san", None, False),
        ("infra/san", "san", None, False),
        ("storage", "storage2", None, False),
        ("", "storage", None, False),
        ("a/b/storage", "storage", None, False),
    ],
)
def test_policy_for_names_networks_and_converted_definitions(
    annotation, device_class, network, is_bound
):
    plan = plan_of(Member("team", 1, {}), [read({}, annotation)], device_class, network)
    assert bool(plan.links) == is_bound


def test_a_peer_counts_on_the_policys_networks_but_not_from_another_address_space():
    peer = Member("team", 2, {})
    both = sorted(peer.addresses)
    assert admitted(peer_of(peer, "red"), "blue,red") == both
    assert admitted(peer_of(peer, "red"), "blue") == []
    assert admitted(peer_of(peer, "red", "red"), "blue,red") == []
    assert admitted(peer_of(peer, "other-class", "san"), "san", "blue", "san") == both
    assert admitted(peer_of(peer, "blue"), "blue", "blue", "san") == []


def test_a_pod_that_has_ended_or_waits_for_anothers_claim_is_no_peer():
    member = Member("team", 2, {})
    assert admitted(peer_of(member, status={"phase": "Succeeded"})) == []

    waiting, claim = objects_of(member)
    holder = msgspec.structs.replace(claim.status.reserved_for[0], uid="holder")
    claim.status.reserved_for += (holder,)
    assert admitted(Peer.of(waiting, [claim])) == []
    waiting.status.phase = "Running"
    assert admitted(Peer.of(waiting, [claim])) == sorted(member.addresses)
    claim.status.devices[0].data = DeviceData(pod_uid="holder")
    assert admitted(Peer.of(waiting, [claim])) == []


def test_an_address_that_the_workload_adds_is_no_peers():
    member = Member("team", 2, {})
    pod, claim = objects_of(member)
    claim.status.devices[0].data = DeviceData(pod_uid=member.name, added_ips=member.cidrs[:1])
    assert admitted(Peer.of(pod, [claim])) == member.addresses[1:]


def multus_peer(status, *, asks=True, **spec):
    text = status if isinstance(status, str) else json.dumps(status)
    annotations = {f"{MULTUS}/network-status": text} | (
        {f"{MULTUS}/networks": "san"} if asks else {}
    )
    metadata = {"name": "old", "namespace": "team", "uid": "old", "annotations": annotations}
    pod = {"metadata": metadata, "spec": {"nodeName": "node2", **spec}}
    return Peer.of(msgspec.convert(pod, PolicyPod), [])


def test_multuss_pods_are_peers_by_their_network_status():
    ours = {"name": "team/san", "ips": ["192.0.2.9", "2001:DB8::0:9", "bad", "224.0.0.1", "::"]}
    status = [
        {"name": "san", "default": True, "ips": ["10.0.0.9"]},
        {"name": "team/other", "ips": ["198.51.100.9"]},
        {"name": "team/san", "ips": ["192.0.2.66"], "dra.net/claim": "nic"},
        ours,
    ]
    assert admitted(multus_peer(status), "san", "team.san") == ["192.0.2.9", "2001:db8::9"]
    for forged in (
        multus_peer([ours], asks=False),
        multus_peer([ours], nodeName=""),
        multus_peer([ours], hostNetwork=True),
        multus_peer("[" * 100_000),
        multus_peer({"name": 7}),
    ):
        assert admitted(forged, "san", "team.san") == []


def test_an_address_stays_in_a_set_while_any_selected_pod_has_it():
    [query] = plan_of(Member("team", 1, {}), [read(FROM_ALL_PODS)]).queries
    index, peer = PeerIndex(lambda _: {}), peer_of(Member("team", 2, {}))
    index.ask_only([query])
    assert [change.is_added for change in index.put("first", peer)] == [True, True]
    assert index.put("second", peer) == index.put("first", None) == []
    assert [change.is_added for change in index.put("second", None)] == [False, False]


def test_what_multuss_enforcer_takes_is_taken():
    rule = {
        "ports": [{"protocol": "udp", "port": "53"}],
        "from": [{"ipBlock": {"cidr": "192.0.2.7/24", "except": ["198.51.100.0/24", "::/0"]}}],
    }
    policy = read({"podSelector": None, "policyTypes": ["ingress"], "ingress": [rule]})
    [parsed] = policy.rules["ingress"]
    assert (policy.faults, parsed.ports) == ((), (Ports("UDP", 53, 53),))
    assert list(map(str, parsed.cidrs)) == ["192.0.2.0/24"]


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"fromm": []}, "ingress[1]: Object contains unknown field `fromm`"),
        (None, "ingress[1]: it is empty"),
        ({"from": [{}]}, "ingress[1].from[0]: give either ipBlock"),
        ({"from": [{"podSelector": {}, "ipBlock": {"cidr": "::/0"}}]}, "give either ipBlock"),
        ({"from": [{"podSelector": {"app": "web"}}]}, "unknown field `app`"),
        ({"from": [{"podSelector": {"matchLabels": {"a": "b,c"}}}]}, "can't be a label's value"),
        ({"from": [{"podSelector": {"matchLabels": {"a=": "b"}}}]}, "can't be a label's key"),
        ({"from": [{"ipBlock": {"cidr": "192.0.2.0/33"}}]}, "ipBlock.cidr: '192.0.2.0/33' is not"),
        ({"from": [{"ipBlock": {"cidr": "::/0", "except": ["fe80::%1/64"]}}]}, "except[0]"),
        ({"ports": [{"port": 0}]}, "ports[0].port: it is 0: use 1 to 65535"),
        ({"ports": [{"port": True}]}, "got `bool`"),
        ({"ports": [{"port": "a_b"}]}, "not a port's number or name"),
        ({"ports": [{"port": 80, "endPort": 79}]}, "endPort: it is 79: use 80 to 65535"),
        ({"ports": [{"port": "http", "endPort": 90}]}, "needs a `port` that is a number"),
        ({"ports": [{"protocol": "ICMP"}]}, "not TCP, UDP or SCTP"),
        (
            {
                "from": [
                    {"ipBlock": {"cidr": "::/0", "except": [f"{n:x}::1/128" for n in range(99)]}}
                ]
            },
            "over 4096 CIDRs",
        ),
    ],
)
def test_an_invalid_rule_allows_nothing_and_spares_the_others(rule, words):
    policy = read({"ingress": [{"ports": [{"port": 22}]}, rule]})
    plan = plan_of(Member("team", 1, {}), [policy])
    assert words in plan.faults[0]
    assert [allowance.place for allowance in plan.allowances] == ["ingress[0]"]


@pytest.mark.parametrize(
    "spec",
    [
        {"podSelector": {"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]}},
        {"podSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
        {"policyTypes": ["Both"], "ingress": [{}]},
        {"ingress": {}},
        {"ingress": [{}] * 100_000},
        [],
    ],
)
def test_a_spec_that_cannot_be_read_closes_its_pods_and_only_on_its_networks(spec):
    member = Member("team", 1, {})
    [interface] = rules_for(plan := plan_of(member, [read(spec)]), []).interfaces
    assert (interface.ingress, interface.egress, len(plan.faults)) == ((), (), 1)
    assert plan_of(member, [read(spec)], "red") == plans.Plan({})


def test_a_pod_past_the_limit_is_closed_and_told_why():
    rules = [{"from": [{"podSelector": {"matchLabels": {"n": str(n)}}}]} for n in range(129)]
    plan = plan_of(Member("team", 1, {}), [read({"ingress": rules})])
    assert "129 different selections of peers, of at most 128" in plan.faults[0]
    assert rules_for(plan, []).interfaces[0].ingress == ()
