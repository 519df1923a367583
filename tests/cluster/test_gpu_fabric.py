"""The job of docs/guides/gpu-clusters.md, on two nodes with eight routed rails each."""

import json
import re

import pytest
import yaml

from nicbus_lab.cluster import Cluster
from nicbus_lab.workloads import Claim
from tests.support import NICBUS, Driver, examples, wait_for

pytestmark = pytest.mark.example("gpu-rails")

RAILS = range(8)
MANIFESTS = examples.text_of("gpu-rails")
METADATA = "/var/run/kubernetes.io/dra-device-attributes/resourceclaimtemplates/{}/rails"


def gateway(rail, index):
    return f"10.{100 + rail}.0.{2 * index}"


def address(rail, index):
    return f"10.{100 + rail}.0.{2 * index + 1}"


def port(node, rail):
    return node.nics[f"fabric{rail}"].port


@pytest.fixture(scope="module")
def fabric():
    with Cluster(nodes=2) as cluster:  # The kubelets retry after their usual minute.
        cluster.switch.sh("echo 1 >/proc/sys/net/ipv4/ip_forward")
        # node1 is given index 1, so the lowest free one for node2 is 0.
        cluster.api.patch("Node", "node1", {"metadata": {"labels": {"dra.net/node-index": "1"}}})
        for node, index in zip(cluster.nodes, (1, 0), strict=True):
            node.add_nics([f"fabric{rail}" for rail in reversed(RAILS)], bridge=None)
            node.switch.ip(
                *(f"address add {gateway(r, index)}/31 dev {port(node, r)}" for r in RAILS)
            )
            Driver(node).start()
        cluster.api.apply(MANIFESTS.rpartition("---")[0])
        yield cluster


@pytest.fixture
def cluster(fabric, show_logs):
    show_logs(fabric)
    wait_for(lambda: not any(tainted(fabric, node) for node in fabric.nodes), "no taint")
    yield fabric
    fabric.kubectl("delete", "jobs,pods", "--all")


def tainted(cluster, node):
    return sorted(name for name, one in cluster.published(node.name).items() if one.get("taints"))


def pod_on(cluster, node):
    template = Claim(cluster, cluster.api.get("ResourceClaimTemplate", "rails"))
    return cluster.pod(template, node=node, restartPolicy="Never")


def reachable(cluster, pod):
    [entry] = pod.status()["resourceClaimStatuses"]
    return {
        device["networkData"]["interfaceName"]: condition["status"] == "True"
        for device in cluster.find_claim(entry["resourceClaimName"]).devices()
        for condition in device["conditions"]
        if condition["type"] == "Reachable"
    }


def fragments_made(pod):
    names, counts = pod.net.read("/proc/net/snmp").splitlines()[:2]
    return int(counts.split()[names.split().index("FragCreates")])


def test_the_guide_shows_only_manifests_that_are_run_here(pytestconfig):
    guide = (pytestconfig.rootpath / "docs/guides/gpu-clusters.md").read_text()
    shown = [yaml.safe_load(text) for text in re.findall(r"```yaml\n(.*?)```", guide, re.DOTALL)]
    assert shown == list(
        yaml.safe_load_all(f"{MANIFESTS}---\n{examples.text_of('gpu-leaf-group')}")
    )
    assert len(MANIFESTS.split("---\n")[1].splitlines()) <= 25


def test_an_indexed_job_sends_full_size_pings_on_each_rail_from_its_own_address(cluster):
    cluster.api.apply(MANIFESTS)
    names = wait_for(lambda: cluster.api.list("Pod"), until=lambda pods: len(pods) == 2)
    pods = [cluster.find_pod(one["metadata"]["name"]).wait_running() for one in names]
    pods.sort(key=lambda pod: pod.node.name, reverse=True)

    for index, pod in enumerate(pods):
        _, rails, addresses = wait_for(pod.logs).split()
        assert rails.split(",") == [f"rail{rail}" for rail in RAILS]
        assert addresses.split(",") == [address(rail, index) for rail in RAILS]
        for rail in RAILS:
            own, peer = address(rail, index), address(rail, 1 - index)
            assert pod.net.links()[f"rail{rail}"]["address"] == pod.node.nics[f"fabric{rail}"].mac
            assert pod.net.can_ping(peer, "-I", own, "-s", 8972)
            [across] = pod.net.ip_json(f"route get {address(7 - rail, 1 - index)} from {own}")
            assert across["dev"] == f"rail{rail}"
        assert fragments_made(pod) == 0
        assert pod.net.ip_json("route get 203.0.113.1")[0]["dev"] == "eth0"
        wait_for(lambda pod=pod: sum(reachable(cluster, pod).values()) == 8)

    seen = json.loads(
        pods[0].exec("head", "-n1", f"{METADATA.format('rails')}/dra.net-metadata.json")
    )
    assert (seen["kind"], seen["podClaimName"]) == ("DeviceMetadata", "rails")
    third = seen["requests"][0]["devices"][2]
    assert (third["name"], third["attributes"]["dra.net/speed"]) == ("fabric2", {"int": 10000})
    assert third["networkData"]["ips"] == [f"{address(2, 0)}/31"]


def test_nicbus_test_names_swapped_cables_and_passes_the_other_routed_rails(cluster):
    breaking, mending = swapped_cables(node := cluster.nodes[0])
    node.switch.ip(*breaking)
    try:
        done = cluster.control_plane.attempt(*NICBUS, "test", "rails", "-o", "json", timeout_s=240)
    finally:
        node.switch.ip(*mending)

    report = json.loads(done.stdout)
    [finding] = report["findings"]
    assert (finding["kind"], finding["where"]) == ("cables", "node1/fabric2 and node1/fabric5")
    assert [pair["passed"] for pair in report["pairs"]] == [["ipv4", "loss", "mtu"]] * 6


def small_mtu(node):
    return [f"link set {port(node, 3)} mtu 1500"], [f"link set {port(node, 3)} mtu 9216"]


def swapped_cables(node):
    def wire(*rails):
        return [
            command
            for rail, at in zip((2, 5), rails, strict=True)
            for command in (
                f"address flush dev {port(node, at)}",
                f"address add {gateway(rail, 1)}/31 dev {port(node, at)}",
            )
        ]

    return wire(5, 2), wire(2, 5)


def dead_gateway(node):
    where = f"{gateway(6, 1)}/31 dev {port(node, 6)}"
    return [f"address delete {where}"], [f"address add {where}"]


@pytest.mark.parametrize(
    ("fault", "rails", "words"),
    [
        (
            small_mtu,
            [3],
            "gateway 10.103.0.2 and back. The largest that does has 1500 bytes",
        ),
        (swapped_cables, [2, 5], "is found on rail5: their cables or switch ports are swapped"),
        (dead_gateway, [6], "gateway 10.106.0.2 does not answer: check that it is up"),
    ],
)
def test_no_container_starts_on_a_broken_rail_until_it_is_mended(cluster, fault, rails, words):
    node = cluster.nodes[0]
    breaking, mending = fault(node)
    node.switch.ip(*breaking)
    try:
        pod = pod_on(cluster, node)
        event = pod.wait_event("NetworkUnreachable", words)
        assert event["message"].startswith(f"rail{rails[0]} (device fabric{rails[0]})")
        wait_for(lambda: tainted(cluster, node) == [f"fabric{rail}" for rail in rails])
        wait_for(lambda: reachable(cluster, pod) == {f"rail{r}": r not in rails for r in RAILS})
        assert not pod.has_started()
    finally:
        node.switch.ip(*mending)

    pod.wait_running()
    wait_for(lambda: not tainted(cluster, node), "the taint to lift")
