"""nicbus against what the Go modules of Kubernetes 1.38 made of its output.

The lab can't run that version. tests/kubernetes/1.38.json has the results of its strict decoders
and of its admission plugins, given the chart and the writes of a node and the controller.
"""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from nicbus.bus.claim_messages import Attachment, DeviceStatus
from nicbus.bus.messages import Ref, Sandbox
from nicbus.settings.model import Settings
from nicbus_lab import cache, image_chart, start_guard
from nicbus_plugin.containers.metadata import MetadataFiles
from nicbus_plugin.folders import DiskFolder

RESULTS = json.loads((Path(__file__).parents[1] / "kubernetes/1.38.json").read_text())
COMPARED = ("name", "resources", "securityContext", "command")


@pytest.mark.parametrize("case", RESULTS["startGuard"])
def test_the_start_guard_does_here_what_it_did_there(control_plane, case):
    def compared(containers):
        return [{key: container.get(key) for key in COMPARED} for container in containers]

    recorded = RESULTS["startGuard"][case]
    pod = start_guard.admitted(control_plane.api, recorded["spec"])
    assert compared(pod["spec"].get("initContainers", ())) == compared(recorded["initContainers"])


@pytest.mark.parametrize("version", ["1.36.0", "1.37.0", "1.38.0"])
def test_the_chart_uses_only_api_versions_that_were_decoded(version):
    argv = [cache.bin_dir() / "helm", "template", image_chart.CHART, f"--kube-version={version}"]
    objects = filter(None, yaml.safe_load_all(subprocess.check_output(argv, text=True)))
    decoded = {name.split()[0] for name in RESULTS["decoded"]}
    assert {manifest["apiVersion"] for manifest in objects} <= decoded


def fields_of(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields_of(item, f"{path}.{'*' if path.endswith('attributes') else key}")
    elif isinstance(value, list):
        for item in value:
            yield from fields_of(item, path)
    else:
        yield path[1:]


def test_the_metadata_file_has_only_fields_that_were_decoded(tmp_path):
    claim = Ref(namespace="default", name="a", uid="1f")
    device = DeviceStatus(
        request="nic",
        pool="node1",
        device="data0",
        ips=("192.0.2.5/24",),
        attributes={"dra.net/ifName": "data0", "dra.net/mtu": 1500},
        pod_claim_name="nic",
    )
    sandbox = Sandbox(id="s", pod=claim, netns="/run/netns/cni-1")
    files = MetadataFiles(Settings(kubelet_root_dir=tmp_path), DiskFolder)
    files.write(Attachment(claim=claim, sandbox=sandbox, devices=(device,)))

    lines = Path(files.mount(claim, device)["hostPath"]).read_text().splitlines()
    written = {field for line in lines for field in fields_of(json.loads(line))}
    assert "requests.devices.networkData.ips" in written
    assert written <= set(RESULTS["metadataFields"])
