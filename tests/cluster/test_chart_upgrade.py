"""The upgrade guide's commands, from the release's chart, on an API server with no node."""

import json

import pytest

from nicbus import __version__
from nicbus_lab import image_chart
from tests.support import release

SYSTEM = "kube-system"
UPGRADE = release.documented("helm upgrade")
GONE = "--set=admissionPolicy.listRequestsOf=null,admissionPolicy.onUnknownClaim=null"


@pytest.fixture
def install_release(control_plane):
    old_chart = release.unpack(control_plane.folder / "release") / "k8s/nicbus"
    helm = ("helm", "-n", SYSTEM)

    def install(*settings):
        options = [f"--set={setting}" for setting in settings]
        control_plane.control_plane.run(*helm, "install", "nicbus", old_chart, *options)

    yield install
    control_plane.control_plane.run(*helm, "uninstall", "nicbus", "--no-hooks")


def names(api, kind):
    found = api.list(kind, labels="app.kubernetes.io/instance=nicbus")
    return {item["metadata"]["name"] for item in found} - {"lab-start-guard"}


def test_the_upgrade_keeps_the_installs_values_and_takes_the_new_defaults(
    control_plane, install_release
):
    api, shell = control_plane.api, control_plane.control_plane
    install_release("image.repository=registry.example/nicbus", "args.uplinks={bond0}")
    with_old_defaults = ("helm", "upgrade", "nicbus", image_chart.CHART, "--reuse-values")
    assert "--reset-then-reuse-values" in shell.attempt(*with_old_defaults, "-n", SYSTEM).stderr

    shell.run(*UPGRADE)

    pod = api.get("DaemonSet", "nicbus", SYSTEM)["spec"]["template"]["spec"]
    assert pod["containers"][0]["image"] == f"registry.example/nicbus:{__version__}"
    assert "--uplinks=bond0" in pod["containers"][0]["args"]
    assert pod["tolerations"] == [{"operator": "Exists"}]
    assert "nicbus-slices" in names(api, "ValidatingAdmissionPolicy")
    assert names(api, "MutatingAdmissionPolicy") == {"nicbus-start-guard"}


def test_each_value_that_stops_the_upgrade_names_a_step_that_works(control_plane, install_release):
    api, shell = control_plane.api, control_plane.control_plane
    gone = ("admissionPolicy.listRequestsOf={dra.net}", "admissionPolicy.onUnknownClaim=Warn")
    install_release(*gone, "image.tag=0.1.0")

    assert GONE.replace("=", " ", 1) in shell.attempt(*UPGRADE).stderr
    assert "--set image.tag= " in shell.attempt(*UPGRADE, GONE).stderr
    shell.run(*UPGRADE, GONE, "--set=image.tag=")
    shell.run(*UPGRADE)  # The step is needed only once.
    assert len(names(api, "MutatingAdmissionPolicy")) == 3
    shell.run(*release.documented("-cache", "CHANGELOG.md"))

    for kind in ("MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"):
        assert names(api, kind) == {"nicbus-start-guard"}


def test_the_metrics_token_is_kept_across_upgrades(control_plane, install_release):
    api, shell = control_plane.api, control_plane.control_plane
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "podmonitors.monitoring.coreos.com"},
        "spec": {
            "group": "monitoring.coreos.com",
            "scope": "Namespaced",
            "names": {"kind": "PodMonitor", "plural": "podmonitors"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    control_plane.kubectl("apply", "-f-", stdin=json.dumps(definition))
    control_plane.kubectl(
        "wait", "--for=condition=Established", "-f-", stdin=json.dumps(definition)
    )
    install_release("monitoring.podMonitor=true")

    shell.run(*UPGRADE)
    first = api.get("Secret", "nicbus-metrics", SYSTEM)["data"]
    shell.run(*UPGRADE)

    assert len(first["token"]) > 40
    assert api.get("Secret", "nicbus-metrics", SYSTEM)["data"] == first


def test_the_charts_class_is_valid_on_a_cluster_that_cannot_share_links(make_cluster):
    cluster = make_cluster(nodes=0, feature_gates=False)
    settings = ("deviceClass.create=true", "deviceClass.name=whole")
    objects = image_chart.objects(image_chart.CHART, *settings)
    (manifest,) = (item for item in objects if item["kind"] == "DeviceClass")
    assert cluster.api.create(manifest)["spec"] == manifest["spec"]
