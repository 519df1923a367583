"""From pods and claims to endpoints, and from endpoints to the writes of slices."""

import itertools
import json
import time
from ipaddress import ip_address

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nicbus.bus.messages import Ref
from nicbus.kube.claims import Claim
from nicbus.kube.endpoints import EndpointPort, PodEndpoint, Service, ServingPod, Target
from nicbus.kube.locks import Owner, address_lock
from nicbus.kube.nodes import DetailedNode
from nicbus.networks.endpoints import Judgement, judge
from nicbus.networks.ownership import Ownership
from nicbus.networks.services import selection_of
from nicbus_controller.endpoints import packing
from nicbus_controller.endpoints.members import Members
from nicbus_controller.endpoints.writer import BURST, WRITES_PER_S, Pace
from nicbus_lab.services import device_status, invented_pod, service

V4, V6 = "192.0.2.5", "2001:db8::5"
NET1 = device_status("n1", [f"{V4}/24", f"{V6}/64"])


def typed(value, kind):
    return msgspec.json.decode(json.dumps(value), type=kind)


def node(name, *addresses, **spec):
    metadata = {"name": name, "labels": {"topology.kubernetes.io/zone": "east"}}
    status = {"addresses": [{"type": "InternalIP", "address": ip} for ip in addresses]}
    return typed({"metadata": metadata, "spec": spec, "status": status}, DetailedNode)


NODE = node("n1", "198.18.1.11", "203.0.113.11", podCIDRs=["198.19.4.0/22"])
NOBODY = Ownership((), (), lambda _: None, lambda _: ())


def web(**options):
    manifest = service("web", "storage", "app=web", **options)
    manifest["metadata"] |= {"namespace": "ours", "uid": "web"}
    return typed(manifest, Service)


def judged(*devices, of=None, edit=lambda pod, claim: None, on=NODE, ownership=NOBODY, **spec):
    pod, claim = invented_pod("web-0", "storage", list(devices or [NET1]), labels={}, **spec)
    pod["metadata"] |= {"namespace": "ours", "uid": "p"}
    claim["status"]["reservedFor"] = [{"resource": "pods", "name": "web-0", "uid": "p"}]
    edit(pod, claim)
    of = of or web()
    return judge(of, selection_of(of), typed(pod, ServingPod), [typed(claim, Claim)], on, ownership)


def states(judgement):
    """Ready, serving and terminating, by address."""
    return {e.addresses[0]: msgspec.structs.astuple(e.conditions) for e in judgement.endpoints}


def test_a_pod_has_an_endpoint_for_each_address_with_its_node_and_zone():
    first, second = judged(hostname="web-0", subdomain="web").endpoints
    assert msgspec.to_builtins(first) == {
        "addresses": (V4,),
        "conditions": {"ready": True, "serving": True, "terminating": False},
        "hostname": "web-0",
        "nodeName": "n1",
        "zone": "east",
        "targetRef": {"kind": "Pod", "namespace": "ours", "name": "web-0", "uid": "p"},
    }
    assert second.addresses == (V6,)
    assert list(states(judged(of=web(ipFamilies=["IPv6"])))) == [V6]


def test_a_hostname_needs_the_services_subdomain_unless_the_service_names_an_interface():
    def hostname(**options):
        return judged(of=web(**options), hostname="job-0", subdomain="job").endpoints[0].hostname

    assert (hostname(), hostname(interface="net1")) == ("", "job-0")


@pytest.mark.parametrize("publishes", [False, True])
@pytest.mark.parametrize("is_ending", [False, True])
@pytest.mark.parametrize(("pod_ready", "fault"), [("True", ""), ("False", ""), ("True", "Down")])
def test_an_endpoint_serves_while_its_pod_and_link_are_ready(
    pod_ready, fault, is_ending, publishes
):
    def edit(pod, _):
        pod["status"]["conditions"][0]["status"] = pod_ready
        pod["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z" if is_ending else None

    device = device_status("n1", [f"{V4}/24"], fault=fault)
    judgement = judged(device, of=web(publishNotReadyAddresses=publishes), edit=edit)
    serves = pod_ready == "True" and not fault
    assert states(judgement) == {V4: (publishes or (serves and not is_ending), serves, is_ending)}


def test_a_pod_that_its_gate_keeps_unready_says_so():
    def edit(pod, _):
        kinds = ("Ready", "dra.net/NetworkReady")
        pod["status"]["conditions"] = [{"type": kind, "status": "False"} for kind in kinds]

    assert judged(edit=edit).notes == ("the pod is not ready, by its gate dra.net/NetworkReady",)


def test_each_rail_is_judged_by_its_own_link_and_can_have_its_own_service():
    rails = [
        device_status("n1", ["192.0.2.5/24"], device="rail0", fault="NoCarrier"),
        device_status("n1", ["198.51.100.5/24"], device="rail1"),
    ]
    ready = {ip: state[0] for ip, state in states(judged(*rails)).items()}
    assert ready == {"192.0.2.5": False, "198.51.100.5": True}
    assert list(states(judged(*rails, of=web(interface="rail1")))) == ["198.51.100.5"]
    assert judged(*rails, of=web(interface="rail2")).notes == (
        "it has no rail2 on network storage, only rail0, rail1",
    )


@pytest.mark.parametrize(
    ("faults", "is_ready"),
    [(("NoCarrier", ""), True), (("NoCarrier", "NoCarrier"), False), (("Unreachable", ""), False)],
)
def test_a_bond_is_ready_while_one_port_is_and_its_network_answers(faults, is_ready):
    ports = [
        device_status("n1", ips, device="bond0", fault=fault) | {"device": name}
        for name, ips, fault in zip("ab", ([f"{V4}/24"], []), faults, strict=True)
    ]
    assert states(judged(*ports))[V4][0] == is_ready


def test_a_named_port_is_looked_up_in_containers_and_sidecars_by_protocol():
    def container(name, number, protocol="TCP", **more):
        return {"ports": [{"name": name, "containerPort": number, "protocol": protocol}], **more}

    wanted = [{"name": name, "port": 1, "targetPort": name} for name in ("a", "b", "c", "d")]
    judgement = judged(
        of=web(ports=[*wanted, {"name": "e", "port": 5, "appProtocol": "http"}]),
        containers=[container("a", 8080), container("b", 53, "UDP")],
        initContainers=[container("c", 9090, restartPolicy="Always"), container("d", 7)],
    )
    assert judgement.ports == (
        EndpointPort(name="a", port=8080),
        EndpointPort(name="c", port=9090),
        EndpointPort(name="e", port=5, app_protocol="http"),
    )
    assert judgement.endpoints
    assert judgement.notes == ("it has no TCP port named b", "it has no TCP port named d")


def another_user(claim):
    claim["status"]["reservedFor"].append({"resource": "pods", "name": "other", "uid": "o"})


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (lambda pod, _: pod["status"].update(phase="Succeeded"), "it has ended"),
        (lambda pod, _: pod["status"].update(podIP=""), "it has not started"),
        (lambda pod, _: pod["metadata"].update(namespace="theirs"), "another namespace"),
        (lambda pod, _: pod["metadata"].update(uid="namesake"), "no device on network"),
        (lambda pod, _: pod["spec"].update(nodeName="n2"), "no device on network"),
        (lambda _, claim: claim["status"].update(devices=[]), "has no interface in the pod"),
        (
            lambda pod, claim: (another_user(claim), pod["status"].update(phase="Pending")),
            "no device on network",
        ),
    ],
)
def test_a_pod_that_does_not_have_the_device_now_is_no_endpoint(edit, why):
    judgement = judged(of=web(publishNotReadyAddresses=True), edit=edit)
    assert not judgement.endpoints
    assert why in judgement.notes[0]


def test_a_running_pod_stays_while_its_successor_waits_for_the_same_claim():
    assert judged(edit=lambda _, claim: another_user(claim)).endpoints


@pytest.mark.parametrize(("holder", "count"), [("p", 2), ("predecessor", 0)])
def test_the_node_says_which_pod_has_a_claims_device(holder, count):
    assert len(judged(NET1 | {"data": {"podUID": holder}}).endpoints) == count


def test_a_deleted_nodes_pod_is_left_out_unless_all_addresses_are_published():
    assert judged(on=None).notes == ("its node, n1, has been deleted",)
    assert judged(on=None, of=web(publishNotReadyAddresses=True)).endpoints


@pytest.mark.parametrize(
    ("address", "why"),
    [
        ("127.0.0.1", "loopback"),
        ("169.254.1.1", "link-local"),
        ("::ffff:198.19.4.9", "loopback, link-local"),
        ("198.19.4.9", "198.19.4.0/22 is kept for the pods' eth0"),
        ("198.18.0.1", "198.18.0.0/24 is kept for Services"),
        ("198.18.1.11", "a node's address"),
        ("203.0.113.12", "a node's address"),
        ("10.1.0.1", "another namespace has it on eth0"),
        ("192.0.2.7", "given it to another namespace"),
        ("192.0.2.66", "the pod gave it to itself"),
        ("203.0.113.11", ""),  # Of a spare NIC of its own node.
        ("10.1.0.2", ""),
        ("192.0.2.8", ""),
        ("192.0.2.9", ""),
    ],
)
def test_an_address_that_is_somebody_elses_is_withheld(address, why):
    def lock(ip, namespace, device_class):
        owner = Owner(Ref(namespace, "claim", "c"), "slot", "n2")
        return address_lock(ip_address(ip), "192.0.2.0/24", owner, device_class=device_class)

    locks = [
        lock("192.0.2.7", "theirs", "storage"),
        lock("192.0.2.8", "ours", "storage"),
        lock("192.0.2.9", "theirs", "elsewhere"),
    ]
    ownership = Ownership(
        [NODE, node("n2", "198.18.1.12", "203.0.113.12")],
        ["198.18.0.0/24"],
        {lock.metadata.name: lock for lock in locks}.get,
        lambda ip: {"10.1.0.1": ["theirs"], "10.1.0.2": ["ours"]}.get(ip, []),
    )
    data = {"addedIPs": ["192.0.2.66/24"]}
    device = device_status("n1", [f"{V4}/24", f"{address}/24"], data=data)
    judgement = judged(device, ownership=ownership)
    assert list(states(judgement)) == ([V4] if why else [V4, address])
    assert [why in reason for _, reason in judgement.withheld] == [True] * bool(why)


class Slices:
    """An API server's slices of one Service."""

    def __init__(self):
        self.stored, self._numbers = {}, itertools.count()

    def sync(self, pods, of=None):
        """Returns the numbers of creates, updates and deletes."""
        of = of or web(ipFamilies=["IPv4"])
        writes = packing.plan(of, pods.values(), list(self.stored.values()))
        for manifest in writes.create:
            manifest.metadata.name = str(next(self._numbers))
        self.stored |= {m.metadata.name: m for m in writes.create + writes.update}
        for manifest in writes.delete:
            del self.stored[manifest.metadata.name]
        return tuple(map(len, writes))

    @property
    def sizes(self):
        return sorted(len(stored.endpoints) for stored in self.stored.values())


def pod(number, addresses=1, port=80, zone=""):
    target = Target(uid=str(number))
    endpoints = tuple(
        PodEndpoint(addresses=(f"10.{rail}.0.{number}",), zone=zone, target_ref=target)
        for rail in range(addresses)
    )
    return Judgement(endpoints, (EndpointPort(port=port),))


def test_slices_are_bounded_and_each_change_to_one_pod_is_one_write():
    slices, pods = Slices(), {}
    assert (slices.sync(pods), slices.sizes) == ((1, 0, 0), [0])
    pods = {number: pod(number) for number in range(250)}
    assert (slices.sync(pods), slices.sizes) == ((2, 1, 0), [50, 100, 100])
    assert slices.sync(pods) == (0, 0, 0)
    pods[7] = pod(7, zone="east")
    assert slices.sync(pods) == (0, 1, 0)
    del pods[8]
    assert slices.sync(pods) == (0, 1, 0)
    pods[250] = pod(250)
    assert (slices.sync(pods), slices.sizes) == ((0, 1, 0), [50, 100, 100])
    assert (slices.sync({}), slices.sizes) == ((0, 1, 2), [0])


def test_a_pods_rails_share_a_slice():
    slices, pods = Slices(), {number: pod(number, 8) for number in range(13)}
    assert (slices.sync(pods), slices.sizes) == ((2, 0, 0), [8, 96])


def test_slices_follow_their_services_labels_and_uid_and_none_is_made_for_one_that_is_going():
    slices, pods, of = Slices(), {1: pod(1)}, web()
    assert slices.sync(pods, of) == (2, 0, 0)
    of.metadata.labels |= {"team": "a", "kubernetes.io/service-name": "another"}
    assert slices.sync(pods, of) == (0, 2, 0)
    assert slices.stored["0"].metadata.labels == {
        "dra.net/network": "storage",
        "team": "a",
        "kubernetes.io/service-name": "web",
        "service.kubernetes.io/headless": "",
        "endpointslice.kubernetes.io/managed-by": "endpoints.dra.net",
    }
    of.metadata.uid = "namesake"
    assert slices.sync(pods, of) == (2, 0, 2)
    of.metadata.deletion_timestamp = "2026-01-01T00:00:00Z"
    assert slices.sync(pods | {2: pod(2, port=81)}, of) == (0, 0, 0)


SHAPES = st.tuples(st.sampled_from([1, 2, 30, 100]), st.sampled_from([80, 81]))


@settings(max_examples=50)
@given(st.lists(st.dictionaries(st.integers(0, 12), SHAPES), min_size=1, max_size=5))
def test_after_any_changes_the_slices_have_each_endpoint_once_and_need_no_more_writes(history):
    slices = Slices()
    for shapes in history:
        pods = {number: pod(number, *shape) for number, shape in shapes.items()}
        slices.sync(pods)
        stored = [(e.addresses, s.ports) for s in slices.stored.values() for e in s.endpoints]
        wanted = [(e.addresses, p.ports) for p in pods.values() for e in p.endpoints]
        assert sorted(stored) == sorted(wanted)
        assert slices.sizes[-1] <= 100
        assert slices.sync(pods) == (0, 0, 0)


def test_a_service_keeps_no_more_than_it_has_room_for_and_counts_sets_of_ports():
    members = Members(web())
    for number in range(5):
        members.put(str(number), pod(number, 2, port=80 + number % 2), most=9)
    assert (list(members.by_uid), members.size, members.is_cut_short) == (["0", "1", "2"], 8, True)
    for uid in "012":
        members.put(uid, Judgement(), most=9)
    assert (members.by_uid, members.size) == ({}, 0)


async def test_a_namespaces_writes_are_spaced_once_its_burst_is_spent():
    pace, began = Pace(), time.monotonic()
    for _ in range(BURST + 5):
        async with pace:
            pass
    assert time.monotonic() - began > 4 / WRITES_PER_S
