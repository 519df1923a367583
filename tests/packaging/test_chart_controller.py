"""The controller's part of the chart, as rendered. test_node_pod.py installs it."""

import pytest

from nicbus.settings import flags
from nicbus.settings.model import Settings
from nicbus_lab import image_chart
from nicbus_lab.errors import LabError


def render(*settings):
    objects = image_chart.objects(image_chart.CHART, *settings)
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def pod_of(objects, kind="Deployment", name="nicbus-controller"):
    return objects[kind, name]["spec"]["template"]


def test_its_values_reach_its_flags_and_their_defaults_agree():
    def settings(*values):
        return flags.read(pod_of(render(*values))["spec"]["containers"][0]["args"], {})

    usual = settings()
    assert usual == Settings(v=4, lease_namespace="kube-system")
    changed = settings("controller.leaseDuration=1m", "controller.retiredNodeGrace=2h")
    assert (changed.lease_duration, changed.retired_node_grace) == (60, 7200)


def test_its_pods_are_confined_and_are_taken_for_no_nodes_pod():
    objects = render("monitoring.podMonitor=true", "podLabels.k8s-app=mine", "podLabels.team=net")
    own, nodes = pod_of(objects), pod_of(objects, "DaemonSet", "nicbus")
    labels = own["metadata"]["labels"]
    shared = {name for name, _ in labels.items() & nodes["metadata"]["labels"].items()}
    assert shared == {"app.kubernetes.io/instance", "app.kubernetes.io/version", "team"}
    watched = objects["PodMonitor", "nicbus-controller"]["spec"]["selector"]["matchLabels"]
    assert watched.items() <= labels.items()
    assert not own["spec"].keys() & {"hostNetwork", "volumes"}
    assert own["spec"]["containers"][0]["securityContext"]["runAsNonRoot"]


def test_it_can_be_left_out_with_its_rights_and_its_alerts():
    objects = render("controller.enabled=false", "monitoring.alerts=true")
    assert not [name for _, name in objects if "controller" in name]


def test_it_may_have_any_account_but_the_nodes():
    objects = render("controller.serviceAccount=mine")
    assert pod_of(objects)["spec"]["serviceAccountName"] == "mine"
    assert objects["RoleBinding", "nicbus-controller"]["subjects"][0]["name"] == "mine"
    assert [name for kind, name in objects if kind == "ServiceAccount"] == ["nicbus"]
    with pytest.raises(LabError):
        render("controller.serviceAccount=nicbus")
