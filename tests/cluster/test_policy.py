"""Network policy as its guide tells it, with the chart's CRD and the chart's rights."""

import json
import re
from pathlib import Path

import pytest

from nicbus_lab.network_policy import install_crd, labelled_pod, policy, relabel
from tests.support import NICBUS, ApiError, Driver, request, wait_for
from tests.support.account import Account, make_account  # noqa: F401
from tests.support.probes import Probes

# ruff: noqa: F811 (the fixture)
GUIDE = Path(__file__).parents[2] / "docs/guides/network-policy.md"
CLASS, POLICY = re.findall(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[0].split("---\n")
SHARE = '--share=attributes["dra.net/ifName"].StringValue == "shared0"'
SQL = {"ports": [{"name": "sql", "containerPort": 5432}]}
MULTUS = "k8s.v1.cni.cncf.io"


def address_of(pod):
    return pod.net.addresses("net1")[0].partition("/")[0]


def test_a_policy_binds_whole_nics_and_children_from_their_first_packet(cluster, node):
    api = cluster.api
    node.add_nics(["shared0", "data0", "data1"])
    driver = Driver(node, SHARE, f"--kubeconfig={Account(cluster).kubeconfig(node.name)}").start()
    api.apply(CLASS)

    def pod(app, link, **options):
        claim = cluster.claim_devices([request(link, class_name="storage")])
        return labelled_pod(cluster, app, claim, **options)

    def explain(sender, target, *flags):
        words = ("explain", f"pod/{sender.name}", "--to", target, "-n", api.namespace, *flags)
        return cluster.control_plane.run(*NICBUS, *words)

    admin = {"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}}
    db = pod("db", "shared0", container=SQL | admin)
    web, stranger = pod("web", "data0"), pod("cache", "shared0")
    nets = {each: each.wait_running().net for each in (db, web, stranger)}
    db_address, stranger_address = address_of(db), address_of(stranger)
    with Probes() as probes:
        probes.listen(nets[db], [5432, 80])

        def wait_allowed(*allowed):
            tried = [(web, 5432), (web, 80), (stranger, 5432)]
            wait_for(
                lambda: [(a, n) for a, n in tried if probes.connects(nets[a], db_address, n)],
                until=lambda connected: connected == list(allowed),
            )

        wait_allowed((web, 5432), (web, 80), (stranger, 5432))
        install_crd(api)
        api.apply(POLICY)
        wait_allowed((web, 5432))
        db.wait_event("NetworkPolicyNotEnforced", "container main has NET_ADMIN")
        assert "allowed by ingress[0] of MultiNetworkPolicy db" in explain(
            web, f"pod/{db.name}:sql"
        )
        api.apply(policy("typo", "storge", {"podSelector": {"matchLabels": {"app": "web"}}}))
        note = f"typo selects pod {api.namespace}/{web.name}, but its policy-for names none"
        assert note in explain(stranger, f"pod/{web.name}:80")
        denied = json.loads(explain(stranger, f"pod/{api.namespace}/{db.name}:5432/tcp", "-ojson"))
        assert (denied["allowed"], denied["paths"][0]["ingress"]["isolatedBy"]) == (False, ["db"])

        # The rules stay while nicbus is away, and catch up with what changed meanwhile.
        driver.kill()
        relabel(stranger, "web")
        relabel(web, "cache")
        wait_allowed((web, 5432))
        driver.start()
        wait_allowed((stranger, 5432))

    # A pod waits while its policy is invalid, and then its init container is bound too.
    to_db = {"to": [{"ipBlock": {"cidr": f"{stranger_address}/32"}}]}
    spec = {"podSelector": {"matchLabels": {"app": "job"}}, "policyTypes": ["Egress"]}
    backwards = to_db | {"ports": [{"port": 90, "endPort": 80}]}
    api.apply(policy("job", "storage", spec | {"egress": [backwards]}))
    script = (
        f"! ping -c1 -W1 {address_of(web)} && until ping -c1 -W1 {stranger_address}; do :; done"
    )
    first = {"name": "first", "image": "busybox:1", "command": ["sh", "-c", script]}
    job = pod("job", "data1", initContainers=[first], restartPolicy="Never")
    job.wait_event("NetworkPolicyFailed", "spec.egress[0].ports[0].endPort: it is 80")
    api.apply(policy("job", "storage", spec | {"egress": [to_db]}))
    job.wait_running()
    api.delete("MultiNetworkPolicy", "job")
    assert job.can_ping(address_of(web), timeout_s=60)


def test_the_charts_crd_refuses_what_kubernetes_would(control_plane):
    install_crd(control_plane.api)
    for rule in (
        {"from": [{}]},
        {"from": [{"podSelector": {}, "ipBlock": {"cidr": "::/0"}}]},
        {"from": [{"ipBlock": {"cidr": "192.0.2.0/33"}}]},
        {"ports": [{"port": 65536}]},
        {"ports": [{"protocol": "ICMP"}]},
    ):
        with pytest.raises(ApiError, match=r"422.*spec\.ingress\[0\]"):
            control_plane.api.create(policy("bad", "storage", {"ingress": [rule]}))


def test_check_names_a_policy_that_binds_nothing(control_plane):
    api = control_plane.api
    install_crd(api)
    api.apply(CLASS)
    for name, networks in {"sound": "storage", "mistyped": "storage,storge", "bare": ""}.items():
        api.create(policy(name, networks, {"podSelector": {}}))

    done = control_plane.control_plane.attempt(*NICBUS, "check", "-o", "json")

    findings = json.loads(done.stdout)["findings"]
    bare, mistyped = (row["message"] for row in findings if row["check"] == "policy")
    assert bare.startswith(f"policy {api.namespace}/bare: it applies to no network")
    assert re.search(r"/mistyped: policy-for has \Wstorge\W.*did you mean \Wstorage", mistyped)
    assert done.returncode == 1


def test_a_tenant_cannot_write_the_addresses_of_a_pod_of_multuss(control_plane, make_account):
    account, api = make_account(), control_plane.api
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["create", "patch"]}]
    named, tenant = {"metadata": {"name": "tenant"}}, {"kind": "ServiceAccount", "name": "default"}
    api.create({"kind": "Role", "rules": rules} | named)
    role = {"kind": "Role", "name": "tenant"}
    api.create({"kind": "RoleBinding", "subjects": [tenant], "roleRef": role} | named)
    answer = api.request("POST", api.path("ServiceAccount", "default/token"), {"spec": {}})
    token = json.loads(answer)["status"]["token"]
    asks, status = {f"{MULTUS}/networks": "san"}, {f"{MULTUS}/network-status": "[]"}

    def create(annotations, **name):
        spec = {"containers": [{"name": "main", "image": "busybox:1"}]}
        manifest = {"kind": "Pod", "metadata": {"annotations": annotations, **name}, "spec": spec}
        return account.attempt(token, "create", manifest)

    def annotate(name, annotations):
        return account.attempt(
            token, "patch", "Pod", name, {"metadata": {"annotations": annotations}}
        )

    wait_for(
        lambda: create(asks | status, generateName="p"), until=lambda said: "only Multus" in said
    )
    assert create(asks, name="honest") == create(status, name="prepared") == ""
    assert "only Multus" in annotate("honest", status)
    assert "only Multus" in annotate("prepared", asks)
    api.patch("Pod", "honest", {"metadata": {"annotations": status}}, part="status")
    assert annotate("honest", {"note": "fine"}) == ""
    assert "only Multus" in annotate("honest", {f"{MULTUS}/network-status": "[{}]"})
