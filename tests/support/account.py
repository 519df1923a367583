"""The chart's service account on a real API server, with its role and its admission policies."""

import json
from contextlib import closing
from functools import partial

import pytest
import yaml

from nicbus_lab import image_chart
from nicbus_lab.api import Api, ApiError
from nicbus_lab.kube_config import API_ADDRESS


class Account:
    def __init__(self, cluster, *settings):
        """Takes settings as for Helm's --set."""
        self.cluster, self.api = cluster, cluster.api
        for manifest in image_chart.objects(image_chart.CHART, *settings):
            if manifest["kind"] not in ("DaemonSet", "Deployment"):
                self.api.apply(manifest)

    def pod(self, name, node, account="", **metadata):
        spec = {"nodeName": node, "containers": [{"name": "main", "image": "busybox:1"}]}
        manifest = {"kind": "Pod", "metadata": {"name": name, **metadata}}
        return self.api.create(manifest | {"spec": spec | {"serviceAccountName": account}})

    def token(self, node=""):
        """As the kubelet gets it for nicbus's pod on that node, or bound to nothing."""
        spec = {}
        if node:
            self.api.create({"kind": "Node", "metadata": {"name": node}})
            self.pod(f"nicbus-{node}", node, "nicbus", namespace="kube-system")
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": f"nicbus-{node}"}
        return self._request_token(spec)

    def kubeconfig(self, node):
        """The path of a kubeconfig whose token is bound to the Node of that name."""
        config = yaml.safe_load(self.cluster.kubeconfig.read_text())
        bound = {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}}
        for user in config["users"]:
            user["user"] = {"token": self._request_token(bound)}
        path = self.cluster.kubeconfig.with_name(f"nicbus-{node}.kubeconfig")
        path.write_text(json.dumps(config))
        return path

    def _request_token(self, spec):
        path = self.api.path("ServiceAccount", "nicbus/token", "kube-system")
        return json.loads(self.api.request("POST", path, {"spec": spec}))["status"]["token"]

    def attempt(self, token, method, *args, **options):
        """The refusal of that call of `Api`, or nothing."""
        plane = self.cluster.control_plane
        with closing(Api(API_ADDRESS, plane.folder / "api.crt", token, plane.entered)) as api:
            api.namespace = self.api.namespace
            try:
                getattr(api, method)(*args, **options)
            except ApiError as error:
                return str(error)
            finally:
                self.api.created += api.created
        return ""

    def refusal(self, token, name, patch):
        return self.attempt(token, "patch", "Pod", name, patch, part="status")


@pytest.fixture
def make_account(control_plane):
    return partial(Account, control_plane)
