"""What the chart lets nicbus's service account do to pods, asked of the real API server."""

import json
from contextlib import ExitStack, closing

import pytest
import yaml

from nicbus_lab import image_chart
from nicbus_lab.api import Api, ApiError
from nicbus_lab.kube_config import API_ADDRESS
from tests.support import wait_for

KINDS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
POLICY_KINDS = ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")
WAKE = {"metadata": {"annotations": {"dra.net/woken-at": "2026-01-01T00:00:00Z"}}}
NETWORK_STATUS = {"metadata": {"annotations": {"k8s.v1.cni.cncf.io/network-status": "[]"}}}
FORBIDDEN = [
    ({"metadata": {"annotations": {"example.com/new": "x"}}}, "only a pod's dra.net/ annotations"),
    ({"metadata": {"annotations": {"dra.network/x": "x"}}}, "only a pod's dra.net/ annotations"),
    (NETWORK_STATUS, "only a pod's dra.net/ annotations"),
    ({"metadata": {"annotations": {"note": "changed"}}}, "only a pod's dra.net/ annotations"),
    ({"metadata": {"annotations": None}}, "only a pod's dra.net/ annotations"),
    ({"metadata": {"labels": {"dra.net/x": "x"}}}, "only a pod's dra.net/ annotations"),
    ({"metadata": {"finalizers": ["dra.net/x"]}}, "only a pod's dra.net/ annotations"),
    ({"status": {"phase": "Failed"}}, "may not change a pod's status"),
    (WAKE | {"status": {"podIP": "192.0.2.1"}}, "may not change a pod's status"),
]


class Account:
    """The chart's service account, installed with its role and policy."""

    def __init__(self, cluster, manifests, stack):
        self.cluster, self.api = cluster, cluster.api
        for manifest in yaml.safe_load_all(manifests):
            if manifest["kind"] in KINDS:
                self.api.apply(manifest)
            elif manifest["kind"] in POLICY_KINDS:
                plural = f"{manifest['kind'].lower()}s".replace("ys", "ies")
                path = f"/apis/{manifest['apiVersion']}/{plural}"
                self.api.request("POST", path, manifest)
                stack.callback(self.api.request, "DELETE", f"{path}/{manifest['metadata']['name']}")

    def pod(self, name, node, account="", **metadata):
        spec = {"nodeName": node, "containers": [{"name": "main", "image": "busybox:1"}]}
        manifest = {"kind": "Pod", "metadata": {"name": name, **metadata}}
        return self.api.create(manifest | {"spec": spec | {"serviceAccountName": account}})

    def token(self, node=""):
        """As the kubelet gets it for nicbus's pod on that node, or bound to nothing."""
        spec = {}
        if node:
            self.api.create({"kind": "Node", "metadata": {"name": node}})
            self.pod("nicbus", node, "nicbus", namespace="kube-system")
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": "nicbus"}
        path = self.api.path("ServiceAccount", "nicbus/token", "kube-system")
        return json.loads(self.api.request("POST", path, {"spec": spec}))["status"]["token"]

    def refusal(self, token, name, patch):
        """Empty if the patch is accepted."""
        plane = self.cluster.control_plane
        with closing(Api(API_ADDRESS, plane.folder / "api.crt", token, plane.entered)) as api:
            try:
                api.patch("Pod", name, patch, self.api.namespace, part="status")
            except ApiError as error:
                return str(error)
        return ""


@pytest.fixture
def account(control_plane, pytestconfig):
    manifests = image_chart.render(pytestconfig.rootpath / image_chart.CHART)
    with ExitStack() as stack:
        yield Account(control_plane, manifests, stack)


def test_nicbus_can_wake_its_own_nodes_pods_and_change_nothing_else(account):
    api, token = account.api, account.token("here")
    account.pod("bare", "here")
    account.pod("near", "here", annotations={"note": "mine"}, labels={"app": "a"})
    account.pod("far", "elsewhere")
    account.pod("unbound", "")
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    api.patch("Pod", "near", {"status": running}, part="status")
    again = {"metadata": {"annotations": {"dra.net/woken-at": "later"}}}
    wait_for(
        lambda: account.refusal(token, "far", again),
        until=lambda said: "token is bound to" in said,
    )

    assert "token is bound to" in account.refusal(token, "unbound", WAKE)
    assert "token is bound to" in account.refusal(account.token(), "unbound", WAKE)
    before = api.get("Pod", "near")
    for patch, message in FORBIDDEN:
        assert message in account.refusal(token, "near", patch), patch
    assert api.get("Pod", "near") == before

    for name in ("bare", "near"):
        for patch in (WAKE, again):
            assert account.refusal(token, name, patch) == ""
        assert api.get("Pod", name)["metadata"]["annotations"]["dra.net/woken-at"] == "later"
    api.patch("Pod", "far", {"status": running}, part="status")  # Others are not limited.
    assert api.get("Pod", "far")["status"]["phase"] == "Running"
