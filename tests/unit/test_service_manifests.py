"""What `validate` and `convert` make of Services."""

import copy
import re

import pytest
import yaml

from nicbus_cli.manifests import convert, validate
from nicbus_lab.services import service
from nicbus_lab.workloads import device_class
from tests.support.multus import definition, pod, text_of

CLASSES = [device_class("fast", {"network": "storage"}), device_class("rails")]
NAD = definition("blue", {"type": "macvlan", "master": "eth1"}, namespace="team")
MULTUS = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {
        "name": "web",
        "namespace": "team",
        "labels": {"service.kubernetes.io/service-proxy-name": "multus-proxy", "tier": "front"},
        "annotations": {"k8s.v1.cni.cncf.io/service-network": "blue"},
    },
    "spec": {"selector": {"app": "web", "v": "1"}, "ports": [{"protocol": "TCP", "port": 80}]},
}


@pytest.fixture
def run(tmp_path, capfd):
    def run(command, *objects, flags=()):
        (tmp_path / "in.yaml").write_text(text_of(*objects))
        code = command.main([str(tmp_path / "in.yaml"), *flags])
        return code, *capfd.readouterr()

    return run


def with_metadata(**metadata):
    return service("web", "storage", "app=web") | {"metadata": {"name": "web", **metadata}}


@pytest.mark.parametrize(
    ("manifest", "remedy"),
    [
        (service("web", "storage", "", selector={"app": "web"}), 'dra.net/selector: "app=web"'),
        (service("web", "storage", "app=web", clusterIP=None), "write clusterIP: None"),
        (service("web", "storage", "app=web", type="NodePort"), "remove spec.type"),
        (service("web", "storage", "app: web"), "Write it as for kubectl -l"),
        (service("web", "storage", ""), "it selects no pods"),
        (service("web", "storage", "a," * 32 + "a"), "more than 32 terms"),
        (service("web", "storage", "a", ports=[{"port": 1}] * 101), "more than 100 ports"),
        (service("web", "storage", "a", interface="rail0,rail1"), "one interface's name"),
        (service("web", "team/blue", "a"), "write a network's name"),
        (service("web", "storage", {"app": "web"}), "Kubernetes would refuse it"),
        (with_metadata(annotations={"dra.net/network": "storage"}), "make it a label"),
        (with_metadata(annotations={"dra.net/selector": "a"}), "add the label dra.net/network"),
        (pod("", readinessGates=[{"conditionType": "dra.net/Ready"}]), "dra.net/NetworkReady"),
    ],
)
def test_validate_says_what_to_write(run, manifest, remedy):
    code, printed, _ = run(validate, manifest)
    assert code == 1
    assert remedy in printed


@pytest.mark.parametrize(
    ("network", "remedy"),
    [
        ("storge", "did you mean dra.net/network: storage?"),
        ("fast", "class fast names its network, so write dra.net/network: storage"),
        ("zzz", "such as dra.net, rails, storage"),
    ],
)
def test_validate_warns_of_a_network_that_no_given_class_is_on(run, network, remedy):
    code, printed, _ = run(validate, *CLASSES, service("web", network, "app=web"))
    assert (code, printed.count("warning: Service web")) == (0, 1)
    assert remedy in printed


@pytest.mark.parametrize(
    ("part", "typo", "key"),
    [("annotations", "interfaces", "interface"), ("labels", "Network", "network")],
)
def test_validate_warns_of_a_mistyped_key(run, part, typo, key):
    code, printed, _ = run(validate, with_metadata(**{part: {f"dra.net/{typo}": "a"}}))
    assert code == 0
    assert f"did you mean dra.net/{key}?" in printed


def test_validate_passes_sound_services_and_those_that_are_not_nicbuss(run):
    sound = [service(name, name, "app in (a,b)", interface="net1") for name in ("storage", "rails")]
    plain = {"kind": "Service", "metadata": {"name": "a"}, "spec": {"selector": {"app": 1}}}
    assert run(validate, *CLASSES, *sound, plain, flags=["--strict"])[0] == 0
    assert run(validate, *sound, flags=["--strict"])[0] == 0


def test_the_guides_services_are_valid(run, pytestconfig):
    guide = (pytestconfig.rootpath / "docs/guides/services.md").read_text()
    web, rail = re.findall(r"(?s)```yaml\n(.*?)```", guide)
    classes = [device_class("storage"), device_class("rail0", {"network": "fabric"})]
    assert run(validate, *classes, web, rail, flags=["--strict"])[0] == 0


def multus(**spec):
    return copy.deepcopy(MULTUS) | {"spec": MULTUS["spec"] | spec}


def test_convert_makes_a_headless_service_on_the_converted_network(run):
    code, printed, notes = run(convert, MULTUS, NAD, flags=["--allow-guesses"])
    assert code == 0, notes
    assert "it becomes headless" in notes
    [converted] = (body for body in yaml.safe_load_all(printed) if body["kind"] == "Service")
    assert converted["metadata"] == {
        "name": "web",
        "namespace": "team",
        "labels": {"tier": "front", "dra.net/network": "team.blue"},
        "annotations": {"dra.net/selector": "app=web,v=1"},
    }
    assert converted["spec"] == {"clusterIP": "None", "ports": MULTUS["spec"]["ports"]}
    assert run(validate, printed, flags=["--strict"])[0] == 0


@pytest.mark.parametrize(
    ("objects", "why", "can_be_allowed"),
    [
        ([multus(ports=[{"port": 80, "targetPort": 8080}]), NAD], "must use 8080, not 80", True),
        ([multus(ports=[{"port": 80, "targetPort": "http"}]), NAD], "no given pod has", True),
        ([multus(clusterIP="10.96.0.9"), NAD], "its clients must use its name", True),
        ([multus(type="LoadBalancer"), NAD], "from outside", True),
        ([multus(sessionAffinity="ClientIP"), NAD], "each client chooses", True),
        ([MULTUS, NAD], "there is no cluster IP", True),
        ([MULTUS], 'network "blue" was not given', True),
        ([multus(selector=None), NAD], "it has no selector", False),
        ([multus(selector={"app": "a,b=c"}), NAD], "that is no label", False),
        ([MULTUS, definition("blue", {"type": "ovs"}, namespace="team")], "with Multus", False),
    ],
)
def test_convert_says_why_a_service_would_not_mean_the_same(run, objects, why, can_be_allowed):
    code, printed, notes = run(convert, *objects)
    assert (code, printed) == (1, "")
    assert why in notes
    assert (run(convert, *objects, flags=["--allow-guesses"])[0] == 0) == can_be_allowed


@pytest.mark.parametrize(("number", "code"), [(80, 0), (8080, 1)])
def test_convert_looks_a_named_port_up_in_the_given_pods(run, number, code):
    behind = pod("blue", container={"ports": [{"name": "http", "containerPort": number}]})
    behind["metadata"] |= {"namespace": "team", "labels": MULTUS["spec"]["selector"]}
    named = multus(clusterIP="None", ports=[{"port": 80, "targetPort": "http"}])
    assert run(convert, named, NAD, behind)[0] == code
