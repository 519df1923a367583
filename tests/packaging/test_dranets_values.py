"""The values that DraNet's chart has had since its release 1.6.0."""

import json
import subprocess
from pathlib import Path

import yaml

from nicbus.settings import flags
from nicbus_lab import cache

CHART = Path(__file__).parents[2] / "k8s/nicbus"
VALUES = {
    "prometheus": {"monitor": {"enabled": True, "labels": {"release": "a"}, "interval": "30s"}},
    "args": {
        "cloudProviderHint": "CKS",
        "cloudProviderOptions": {"oke": {"rdma-child-ipv4-cidr": "10.192.0.0/14"}},
    },
}


def test_its_monitor_and_its_provider_options_are_taken():
    argv = [cache.bin_dir() / "helm", "template", CHART, "--kube-version=1.37.0", "--values=-"]
    argv.append("--api-versions=monitoring.coreos.com/v1/PodMonitor")
    text = subprocess.check_output(argv, input=json.dumps(VALUES), text=True)
    objects = list(filter(None, yaml.safe_load_all(text)))
    by_kind = {
        item["kind"]: item for item in objects if "controller" not in item["metadata"]["name"]
    }

    monitor = by_kind["PodMonitor"]
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert (monitor["metadata"]["labels"]["release"], endpoint["interval"]) == ("a", "30s")
    args = by_kind["DaemonSet"]["spec"]["template"]["spec"]["containers"][-1]["args"]
    settings = flags.read([arg for arg in args if arg.startswith("--cloud")], {})
    assert settings.cloud_provider_options == {"oke.rdma-child-ipv4-cidr": "10.192.0.0/14"}
    assert by_kind["MutatingAdmissionPolicy"]["apiVersion"] == "admissionregistration.k8s.io/v1"
