"""Multus's manifests, for `nicbus convert` to read."""

import json
from pathlib import Path

import yaml

from nicbus_lab import workloads

NETWORKS = "k8s.v1.cni.cncf.io/networks"
SAMPLES = sorted((Path(__file__).parents[1] / "multus").glob("*.yaml"))


def definition(name, *plugins, resource="", **metadata):
    config = {"cniVersion": "1.0.0", **(plugins[0] if len(plugins) == 1 else {"plugins": plugins})}
    if resource:
        metadata["annotations"] = {"k8s.v1.cni.cncf.io/resourceName": resource}
    return {
        "apiVersion": "k8s.cni.cncf.io/v1",
        "kind": "NetworkAttachmentDefinition",
        "metadata": {"name": name, **metadata},
        "spec": {"config": json.dumps(config, indent=2)},
    }


def pod(networks, name="app", container=None, **spec):
    text = networks if isinstance(networks, str) else json.dumps(networks)
    usual = workloads.pod_spec((), False, None, container or {})
    del usual["resourceClaims"]
    metadata = {"name": name, "annotations": {NETWORKS: text}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": usual | spec}


def text_of(*objects):
    return "---\n".join(one if isinstance(one, str) else yaml.safe_dump(one) for one in objects)
