"""What `get`, `check` and `explain` say of pools, classes and workloads, with invented nodes."""

import json
import re

import pytest

from nicbus_lab.workloads import pod_spec
from tests.support import NICBUS, device_class, request, wait_for
from tests.support.invented import add_claim, claim_manifest, lock_manifest, pooled_class

EXHAUSTED = "the IPAM pool 192.0.2.1-192.0.2.2 of 192.0.2.0/30 is exhausted"


@pytest.fixture
def nicbus(control_plane):
    def run(*args):
        return control_plane.control_plane.attempt(
            *NICBUS, *args, "-n", control_plane.api.namespace
        )

    return run


def rows(done, *keys, under="items"):
    return [tuple(row[key] for key in keys) for row in json.loads(done.stdout)[under]]


def add_node_with_a_shared_link(api, name):
    api.create({"kind": "Node", "metadata": {"name": name, "labels": {"name": name}}})
    capacity = {
        "interfaces": {"value": "256", "requestPolicy": {"default": "1", "validValues": ["1"]}},
        "bandwidth": {
            "value": "10G",
            "requestPolicy": {"default": "0", "validRange": {"min": "0"}},
        },
    }
    device = {"name": "data0", "allowMultipleAllocations": True, "capacity": capacity}
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "dra.net", "nodeName": name, "pool": pool, "devices": [device]}
    api.create({"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})


def test_two_networks_of_one_subnet_are_shown_apart_and_a_full_one_is_a_finding(
    control_plane, nicbus
):
    api = control_plane.api
    add_node_with_a_shared_link(api, "node1")
    for name in ("red", "blue"):
        config = api.create(pooled_class(name, "192.0.2.0/30", network=name))["spec"]["config"]
        claim = add_claim(api, f"{name}-1", name, "node1", "192.0.2.1/30", config=config)
        api.create(lock_manifest("192.0.2.1/30", claim, "node1", space=name, class_name=name))
    assert nicbus("check").returncode == 0
    gone = claim | {"name": "gone", "uid": "gone"}
    api.create(lock_manifest("192.0.2.2/30", gone, "retired", space="blue", class_name="blue"))
    add_claim(api, "late", "blue", "node1", fault=EXHAUSTED, reason="PoolFull", config=config)
    api.apply(pooled_class("red", "192.0.2.0/29", network="red"))

    assert [line.split() for line in nicbus("get", "pools").stdout.splitlines()] == [
        ["NETWORK", "RANGE", "SIZE", "USED", "KEPT", "ORPHANED", "FREE", "WAITING", "STATE"],
        ["blue", "192.0.2.1-192.0.2.2", "2", "1", "0", "1", "0", "1", "Full"],
        ["red", "192.0.2.1-192.0.2.6", "6", "1", "0", "0", "5", "0", "Open"],
    ]
    assert rows(nicbus("get", "addresses", "-ojson"), "name", "network", "source", "state") == [
        ("192.0.2.1", "blue", "pool", "InUse"),
        ("192.0.2.1", "red", "pool", "InUse"),
        ("192.0.2.2", "blue", "pool", "Orphaned"),
    ]
    assert rows(nicbus("get", "claims", "-ojson"), "name", "networks", "classChanged") == [
        ("blue-1", ["blue"], False),
        ("late", ["blue"], False),
        ("red-1", ["red"], True),
    ]
    full, orphaned = rows(nicbus("check", "-ojson"), "node", "check", "message", under="findings")
    assert re.match(r" pool .* of class blue is full, with 1 pod waiting", " ".join(full))
    assert re.match(r"retired orphaned it locks 192.0.2.2 .* Node has gone", " ".join(orphaned))


def test_a_namespace_at_its_limit_and_a_full_block_are_told_from_a_full_pool(control_plane, nicbus):
    def limited_class(limit, **more):
        ipam = {"ranges": [{"subnet": "192.0.2.0/24"}], "perNamespace": limit}
        return device_class("lan", {"ipam": ipam, **more})

    api = control_plane.api
    add_node_with_a_shared_link(api, "node1")
    config = api.create(limited_class(2))["spec"]["config"]
    add_claim(api, "runs", "lan", "node1", "192.0.2.1/24", config=config)
    add_claim(api, "waits", "lan", "node1", fault="over", reason="NamespaceLimit", config=config)
    api.apply(limited_class(1, namespaces=[api.namespace]))
    api.create(pooled_class("rail", {"subnet": "198.51.100.0/24", "perNodePrefix": 30}))
    add_claim(api, "third", "rail", "node1", fault="198.51.100.4/30", reason="PoolFull")

    assert rows(nicbus("get", "pools", "-ojson"), "name", "state", "waitingPods") == [
        ("lan", "Limited", [f"{api.namespace}/waits"]),
        ("rail", "Full", [f"{api.namespace}/third"]),
    ]
    assert rows(nicbus("get", "claims", "-ojson"), "classChanged") == [(False,)] * 3
    (block,), (limit,) = rows(nicbus("check", "-ojson"), "message", under="findings")
    assert re.match("a node's block of .* class rail is full.*lower perNodePrefix", block)
    assert re.match(f"namespace {api.namespace} is at .* class lan, with 1 pod waiting", limit)


def test_check_names_a_controller_that_is_down_and_the_nodes_that_the_daemon_set_misses(
    control_plane, nicbus
):
    def findings():
        return rows(nicbus("check", "-ojson"), "node", "check", under="findings")

    api, name = control_plane.api, "app.kubernetes.io/name"
    add_node_with_a_shared_link(api, "node1")
    for node in ("meant", "other"):
        api.create({"kind": "Node", "metadata": {"name": node, "labels": {"name": node}}})
    idle = {"containers": [{"name": "a", "image": "a"}]}
    labels = {"labels": {name: "nicbus"}}
    template = {"metadata": labels, "spec": idle | {"nodeSelector": {"name": "meant"}}}
    spec = {"selector": {"matchLabels": labels["labels"]}, "template": template}
    api.create({"kind": "DaemonSet", "metadata": {"name": "nicbus", **labels}, "spec": spec})
    metadata = {"name": "controller", "labels": {name: "nicbus-controller"}}
    api.create({"kind": "Pod", "metadata": metadata, "spec": idle})
    assert sorted(findings()) == [("", "controller"), ("meant", "driver")]

    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    api.patch("Pod", "controller", {"status": ready}, part="status")
    assert findings() == [("meant", "driver")]


def test_check_and_explain_name_a_bad_class_a_node_with_no_driver_and_too_much_capacity(
    control_plane, nicbus
):
    api = control_plane.api
    add_node_with_a_shared_link(api, "node1")
    api.create({"kind": "Node", "metadata": {"name": "bare", "labels": {"name": "bare"}}})
    master = {"taints": [{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]}
    api.create({"kind": "Node", "metadata": {"name": "master"}, "spec": master})
    api.create(device_class("mistyped", {"interface": {"mtu": "big"}}))
    api.create(claim_manifest("configured", "mistyped"))
    for name, amounts in {"fast": {"bandwidth": "40G"}, "wide": {"interfaces": "2"}}.items():
        api.create(claim_manifest(name, "dra.net", capacity={"requests": amounts}))
    most = {"requests": {"bandwidth": "6G"}}
    control_plane.claim_devices([request(None, name, capacity=most) for name in "ab"], name="both")
    control_plane.pod(
        control_plane.claim(name="plain"), name="astray", nodeSelector={"name": "bare"}
    )

    done = nicbus("check", "-ojson")

    expected = [
        ' class .* mistyped is invalid: interface.mtu .* "big"',
        " request .*/both .* requests a, b together ask for more capacity",
        " request .*/fast .* 40G of bandwidth, and the most that a matching device has is 10G",
        " request .*/wide .* 2 of interfaces, and one request may take at most 1",
        "bare driver .* no pod of nicbus's",
    ]
    findings = rows(done, "node", "check", "message", under="findings")
    for pattern, finding in zip(expected, findings, strict=True):
        assert re.match(pattern, " ".join(finding))
    assert rows(nicbus("get", "nodes", "--unhealthy", "-ojson"), "name") == [("bare",)]
    for what, words in (
        ("claim/configured", "its config is refused"),
        ("claim/wide", "at most 1"),
        ("pod/astray", "no pod or device on bare"),
    ):
        answer = nicbus("explain", what).stdout
        assert words in answer
        assert "has devices" not in answer


def test_a_workload_is_explained_by_its_pods_and_each_trouble_once(cluster, node):
    template = cluster.claim("data0", template=True)
    pods = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec([template], True, None, {})}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "web"}}, "template": pods}
    cluster.api.create({"kind": "Deployment", "metadata": {"name": "web"}, "spec": spec})
    agents = pods | {"metadata": {"labels": {"app": "agent"}}}
    on_each_node = {"selector": {"matchLabels": {"app": "agent"}}, "template": agents}
    cluster.api.create({"kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": on_each_node})
    quota = {"hard": {"pods": "0"}, "scopes": ["Terminating"]}
    cluster.api.create({"kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": quota})
    wait_for(lambda: cluster.api.get("ResourceQuota", "none")["status"]["used"])
    brief = pods["spec"] | {"restartPolicy": "Never", "activeDeadlineSeconds": 60}
    job = {"template": {"spec": brief}}
    cluster.api.create({"kind": "Job", "metadata": {"name": "train"}, "spec": job})

    def explained(what, pattern):
        command = (*NICBUS, "explain", what, "-n", cluster.api.namespace)
        wait_for(
            lambda: cluster.control_plane.run(*command), until=re.compile(pattern, re.S).search
        )

    explained("deployment.apps/web", r"0 of 2 pods running.*no node publishes.*So too for web-")
    explained("daemonset/agent", r"0 of 1 pods? running.*/agent-.*no node publishes")
    explained("job/train", r"has no pod.*FailedCreate: .*exceeded quota")
