"""A small synchronous client for the lab's API server. Objects are plain dicts."""

import http.client
import json
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import yaml

from nicbus_lab.errors import LabError

Object = dict[str, Any]
Objects = list[Object]

# Each API version's kinds, namespaced and not.
KINDS = {
    "v1": (
        "Pod Event ConfigMap LimitRange ResourceQuota Secret Service ServiceAccount",
        "Node Namespace",
    ),
    "admissionregistration.k8s.io/v1": (
        "",
        "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
    ),
    "admissionregistration.k8s.io/v1beta1": (
        "",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding",
    ),
    "apiextensions.k8s.io/v1": ("", "CustomResourceDefinition"),
    "apps/v1": ("DaemonSet Deployment ReplicaSet StatefulSet", ""),
    "batch/v1": ("CronJob Job", ""),
    "coordination.k8s.io/v1": ("Lease", ""),
    "discovery.k8s.io/v1": ("EndpointSlice", ""),
    "k8s.cni.cncf.io/v1beta1": ("MultiNetworkPolicy", ""),
    "networking.k8s.io/v1": ("", "IPAddress ServiceCIDR"),
    "node.k8s.io/v1": ("", "RuntimeClass"),
    "rbac.authorization.k8s.io/v1": ("Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    "resource.k8s.io/v1": ("ResourceClaim ResourceClaimTemplate", "DeviceClass ResourceSlice"),
    "resource.k8s.io/v1alpha3": ("", "DeviceTaintRule"),
    "scheduling.k8s.io/v1": ("", "PriorityClass"),
}
_ODD_PLURALS = {"MultiNetworkPolicy": "multi-networkpolicies"}
HOMES = {
    kind: (version, kind in namespaced.split())
    for version, (namespaced, others) in KINDS.items()
    for kind in f"{namespaced} {others}".split()
}


class ApiError(LabError):
    def __init__(self, request: str, status: int, body: str) -> None:
        super().__init__(f"{request} gave {status}: {body[:2000]}")
        self.status = status


class Api:
    """`namespace=None` means `self.namespace`, and `namespace=""` all of them."""

    def __init__(
        self,
        address: str,
        ca: Path,
        token: str,
        entered: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.namespace = "default"
        # Kind, name and namespace of all that was made through this client.
        self.created: list[tuple[str, str, str | None]] = []
        self._token, self._entered = token, entered
        self._lock = threading.Lock()
        self._connection = http.client.HTTPSConnection(
            address, timeout=60, context=ssl.create_default_context(cafile=ca)
        )

    def close(self) -> None:
        self._connection.close()

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> str:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        # As kubectl sends it: the server keeps the bytes of a claim's opaque parameters.
        payload = None if body is None else json.dumps(body, sort_keys=True, separators=(",", ":"))
        with self._lock:
            reused = self._connection.sock is not None
            try:
                status, text = self._exchange(method, path, payload, headers)
            except ConnectionError:
                if not reused:
                    raise
                status, text = self._exchange(method, path, payload, headers)
        if status >= 400:
            raise ApiError(f"{method} {path}", status, text)
        return text

    def _exchange(
        self, method: str, path: str, payload: str | None, headers: dict[str, str]
    ) -> tuple[int, str]:
        try:
            if self._connection.sock is None:
                with self._entered():
                    self._connection.connect()
            self._connection.request(method, path, payload, headers)
            response = self._connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        except BaseException as error:
            self._connection.close()
            if isinstance(error, ssl.SSLError | http.client.HTTPException):
                raise ConnectionError(f"the API server hung up: {error!r}") from error
            raise

    def path(self, kind: str, name: str = "", namespace: str | None = None) -> str:
        version, namespaced = HOMES[kind]
        namespace = self.namespace if namespace is None else namespace
        parts = [
            "/api/v1" if version == "v1" else f"/apis/{version}",
            f"namespaces/{namespace}" if namespaced and namespace else "",
            _ODD_PLURALS.get(kind)
            or re.sub("ys$", "ies", kind.lower() + ("es" if kind.endswith("s") else "s")),
            name,
        ]
        return "/".join(filter(None, parts))

    def get(self, kind: str, name: str, namespace: str | None = None) -> Object:
        return dict(json.loads(self.request("GET", self.path(kind, name, namespace))))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Object | None:
        try:
            return self.get(kind, name, namespace)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> Objects:
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        answer = json.loads(self.request("GET", f"{self.path(kind, '', namespace)}?{query}"))
        return list(answer["items"])

    def create(self, manifest: Object) -> Object:
        """`apiVersion` may be left out."""
        kind, namespace = manifest["kind"], manifest["metadata"].get("namespace")
        body = {"apiVersion": HOMES[kind][0]} | manifest
        return self._note(self.request("POST", self.path(kind, "", namespace), body))

    def apply(self, manifests: Object | str) -> Objects:
        """Server-side apply of an object, or of each document in YAML text."""
        applied = []
        documents = yaml.safe_load_all(manifests) if isinstance(manifests, str) else [manifests]
        for manifest in filter(None, documents):
            kind, metadata = manifest["kind"], manifest["metadata"]
            path = self.path(kind, metadata["name"], metadata.get("namespace"))
            body = {"apiVersion": HOMES[kind][0]} | manifest
            answer = self.request(
                "PATCH", f"{path}?fieldManager=lab&force=true", body, "application/apply-patch+yaml"
            )
            applied.append(self._note(answer))
        return applied

    def _note(self, answer: str) -> Object:
        made: Object = json.loads(answer)
        metadata = made["metadata"]
        self.created.append((made["kind"], metadata["name"], metadata.get("namespace")))
        return made

    def patch(
        self, kind: str, name: str, patch: Object, namespace: str | None = None, *, part: str = ""
    ) -> Object:
        """A JSON merge patch of the object, or of a `part` such as "status"."""
        path = self.path(kind, f"{name}/{part}" if part else name, namespace)
        return dict(json.loads(self.request("PATCH", path, patch, "application/merge-patch+json")))

    def delete(
        self, kind: str, name: str = "", namespace: str | None = None, *, force: bool = False
    ) -> None:
        """Ask for the deletion of an object, if it exists, or with no name of all of a kind."""
        options = {"propagationPolicy": "Background"} | ({"gracePeriodSeconds": 0} if force else {})
        try:
            self.request("DELETE", self.path(kind, name, namespace), options)
        except ApiError as error:
            if error.status != 404:
                raise

    def events(self, kind: str, name: str, reason: str = "", namespace: str = "") -> Objects:
        """The Events about an object, or only those with that reason."""
        fields = f"involvedObject.kind={kind},involvedObject.name={name}"
        where = (namespace or None) if HOMES[kind][1] else ""
        return self.list("Event", where, fields=fields + (f",reason={reason}" if reason else ""))
