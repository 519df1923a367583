"""The chart's start guard policy on a lab's cluster, where nicbus runs without the chart."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import yaml

from nicbus_lab import image_chart
from nicbus_lab.api import Api, Object
from nicbus_lab.image import IMAGE
from nicbus_lab.wait import wait_for

CONTAINER = "nicbus-start-guard"
# Not the chart's usual name, so that the chart can be installed too.
POLICY = "lab-start-guard"


def install(api: Api, *settings: str) -> None:
    """Returns once the policy is in force. Each setting is as for Helm's --set."""
    options = [f"--set={setting}" for setting in ("fullnameOverride=lab", *settings)]
    text = image_chart.render(image_chart.CHART, "--show-only=templates/startguard.yaml", *options)
    created = list(api.created)
    for manifest in filter(None, yaml.safe_load_all(text)):
        api.apply(manifest)
    api.created[:] = created  # It belongs to the cluster, and not to a test.
    wait_for(lambda: is_in_force(api), "the start guard policy")


@contextmanager
def removed(api: Api) -> Iterator[None]:
    api.delete("MutatingAdmissionPolicyBinding", POLICY)
    try:
        wait_for(lambda: not is_in_force(api), "the start guard policy to go")
        yield
    finally:
        install(api)


def admitted(api: Api, spec: Object) -> Object:
    """A pod with that spec, as the API server would store it."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "p"}, "spec": spec}
    return dict(json.loads(api.request("POST", api.path("Pod") + "?dryRun=All", pod)))


def is_in_force(api: Api) -> bool:
    spec = {
        "containers": [{"name": "main", "image": IMAGE}],
        "resourceClaims": [{"name": "nic", "resourceClaimName": "nic"}],
    }
    return "initContainers" in admitted(api, spec)["spec"]
