"""The chart, as rendered. test_node_pod.py installs it."""

import json
import re
import subprocess

import pytest
import yaml

from nicbus import __version__
from nicbus.base.cel import DEFAULT_FILTER
from nicbus.settings import flags
from nicbus.settings.model import Settings
from nicbus_lab import image_chart, programs
from nicbus_lab.errors import LabError

# The chart's mounts decide these; busPort goes to bus-init alone; the rest have no use in a pod.
NOT_VALUES = {"state_dir", "run_dir", "bus_dir", "bus_port", "sysfs_root", "kubeconfig"}
NOT_VALUES |= {"lease_namespace", "lease_duration", "retired_node_grace"}  # The controller's.


@pytest.fixture
def chart(pytestconfig):
    return pytestconfig.rootpath / image_chart.CHART


@pytest.fixture
def render(chart, tmp_path):
    def render(**values):
        values = {"controller": {"enabled": False}} | values  # It has tests of its own.
        (tmp_path / "values.json").write_text(json.dumps(values))
        text = image_chart.render(chart, f"--values={tmp_path}/values.json")
        return {found["kind"]: found for found in yaml.safe_load_all(text)}

    return render


def pod_of(objects):
    return objects["DaemonSet"]["spec"]["template"]


def containers(objects):
    spec = pod_of(objects)["spec"]
    return {entry["name"]: entry for entry in spec["initContainers"] + spec["containers"]}


def test_install_yaml_is_what_the_chart_renders(pytestconfig):
    top = pytestconfig.rootpath
    written = (top / image_chart.INSTALL_YAML).read_text()
    assert written == image_chart.install_yaml(top), "run `make install-yaml`"


def test_the_chart_and_its_default_image_have_the_packages_version(chart, render):
    about = yaml.safe_load((chart / "Chart.yaml").read_text())
    assert about["version"] == about["appVersion"] == __version__, "run `make install-yaml`"
    assert {entry["image"] for entry in containers(render()).values()} == {f"nicbus:{__version__}"}


def test_every_flag_has_a_value_and_every_documented_value_reaches_its_flag(chart, render):
    examples = re.findall(r"^#  (\w+: .*)", (chart / "values.yaml").read_text(), re.M)
    args = yaml.safe_load("\n".join(examples))
    words = containers(render(args=args))["plugin"]["args"]

    given = {word[2:].partition("=")[0].replace("-", "_") for word in words}
    assert given == set(Settings.__struct_fields__) - NOT_VALUES
    settings = flags.read(words, {})
    assert (settings.filter, settings.uplinks) == (args["filter"], ("bond0",))
    assert settings.metadata_endpoints == args["metadataEndpoints"]


def test_values_written_for_dranet_keep_their_meaning(render):
    objects = render(
        fullnameOverride="dranet",
        image={"repository": "registry.example/nicbus", "tag": "7", "pullPolicy": "Always"},
        imagePullSecrets=[{"name": "pull"}],
        podLabels={"team": "net"},
        podAnnotations={"note": "x"},
        nodeSelector={"rdma": "true"},
        tolerations=[],
        serviceAccount={"annotations": {"role": "r"}},
        rbac={"create": False},
        logVerbosity=0,
        metricsPort=9999,
        kubeletRootDir="/data/kubelet",
        resources={"requests": {"cpu": "100m", "memory": "50Mi"}, "limits": {}},
        args={"filter": "", "dbPath": "", "moveIBInterfaces": False, "inventoryPollBurst": 10**6},
        extraVolumes=[{"name": "hook", "hostPath": {"path": "/run/hook"}}],
        extraVolumeMounts=[{"name": "hook", "mountPath": "/run/hook"}],
    )
    assert {kind for kind in objects if "Policy" not in kind} == {"DaemonSet", "ServiceAccount"}
    assert objects["ServiceAccount"]["metadata"]["annotations"] == {"role": "r"}
    pod, plugin = pod_of(objects), containers(objects)["plugin"]
    assert pod["metadata"]["labels"].items() >= {"team": "net", "k8s-app": "dranet"}.items()
    assert (pod["spec"]["serviceAccountName"], pod["spec"]["nodeSelector"]) == (
        "dranet",
        {"rdma": "true"},
    )
    assert "tolerations" not in pod["spec"]
    assert plugin["image"] == "registry.example/nicbus:7"
    assert plugin["resources"]["requests"] == {"cpu": "100m", "memory": "64Mi"}
    mounts = {mount["mountPath"] for mount in plugin["volumeMounts"]}
    assert mounts >= {"/run/hook", "/data/kubelet/plugins_registry"}

    got = flags.read(plugin["args"], {})
    assert (got.filter, got.db_path, got.move_ib_interfaces) == (DEFAULT_FILTER, "", False)
    assert (got.v, got.bind_address, got.inventory_poll_burst) == (0, ":9999", 10**6)


@pytest.mark.parametrize(
    "values",
    [
        {"logVerbosty": 1},
        {"args": {"filtre": "true"}},
        {"args": {"dbPath": "/var/run/dranet/../x"}},
        {"args": {"profileProvider": "webhook"}},
        {"args": {"linkReadyTimeout": "10"}},
        {"metricsPort": 70000},
        {"image": {"digest": "latest"}},
        {"updateStrategy": {"rollingUpdate": {"maxSurge": 1}}},
        {"netnsDir": "netns"},
        {"controller": {"retiredNodeGrace": "soon"}},
        {"cniResultsDir": "results"},
        {"monitoring": {"tokenSecret": "a b"}},
        {"monitoring": {"podMonitor": True}, "args": {"metricsTokenFile": "/token"}},
        {"dnsPolicy": "Cluster"},
        {"pluginSELinuxType": "system_u:spc_t"},
    ],
)
def test_a_bad_value_is_refused(render, values):
    with pytest.raises(LabError):
        render(**values)


def selinux_options(objects):
    contexts = {name: entry["securityContext"] for name, entry in containers(objects).items()}
    return {name: c["seLinuxOptions"] for name, c in contexts.items() if "seLinuxOptions" in c}


def test_the_plugins_selinux_type_and_the_dns_policy_are_values(render):
    usual, changed = render(), render(pluginSELinuxType="", dnsPolicy="ClusterFirstWithHostNet")
    assert selinux_options(usual) == {"plugin": {"type": "spc_t", "level": "s0"}}
    assert selinux_options(changed) == {}
    assert pod_of(usual)["spec"]["dnsPolicy"] == "Default"
    assert pod_of(changed)["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"


@pytest.mark.parametrize(
    ("value", "on_node", "also_at"),
    [
        (None, "/var/run/netns", []),
        ("/run/netns/", "/run/netns", []),
        ("/run/runtime/netns", "/run/runtime/netns", ["/run/runtime/netns"]),
    ],
)
def test_netagent_sees_the_runtimes_namespaces_at_the_runtimes_path(
    render, value, on_node, also_at
):
    objects = render(netnsDir=value)
    volumes = {volume["name"]: volume for volume in pod_of(objects)["spec"]["volumes"]}
    assert volumes["netns"]["hostPath"]["path"] == on_node
    mounts = [m for m in containers(objects)["netagent"]["volumeMounts"] if m["name"] == "netns"]
    assert [mount["mountPath"] for mount in mounts] == ["/run/netns", *also_at]
    assert {mount["mountPropagation"] for mount in mounts} == {"HostToContainer"}


def test_only_netagent_is_privileged_and_it_has_no_token(render):
    objects = render()
    assert pod_of(objects)["spec"]["automountServiceAccountToken"] is False
    for name, container in containers(objects).items():
        context = container["securityContext"]
        mounts = {mount["name"] for mount in container["volumeMounts"]}
        assert ("token" in mounts) == (name in ("plugin", "publisher", "events"))
        assert context.get("privileged", False) == (name == "netagent")
        assert (context["runAsUser"] == 0) == (name in ("netagent", "plugin"))
        assert context["readOnlyRootFilesystem"]
        assert name == "netagent" or context["capabilities"] == {"drop": ["ALL"]}
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({"requests": {"memory": "1Gi"}}, "1Gi"),
        ({"requests": {"memory": 50_000_000}}, "64Mi"),
        ({"requests": {"memory": "0.05G"}, "limits": {"memory": "1G"}}, "64Mi"),
        ({"limits": {"memory": "60Mi"}}, "60Mi"),
    ],
)
def test_a_memory_request_is_lowered_only_to_a_limit(render, resources, expected):
    plugin = containers(render(resources=resources))["plugin"]
    assert plugin["resources"]["requests"]["memory"] == expected


def test_the_rollout_the_account_the_digest_and_the_extended_resource_are_values(render):
    digest = "sha256:" + "0" * 64
    objects = render(
        image={"digest": digest},
        minReadySeconds=30,
        updateStrategy={"rollingUpdate": {"maxUnavailable": "10%"}},
        serviceAccount={"name": "network", "create": False},
        deviceClass={"create": True, "extendedResourceName": "example.com/nic"},
    )
    spec = objects["DaemonSet"]["spec"]
    assert spec["minReadySeconds"] == 30
    assert spec["updateStrategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": "10%"}
    assert all(one["image"].endswith(f"@{digest}") for one in containers(objects).values())
    assert "ServiceAccount" not in objects
    assert pod_of(objects)["spec"]["serviceAccountName"] == "network"
    assert objects["ClusterRoleBinding"]["subjects"][0]["name"] == "network"
    assert "kube-system:network" in json.dumps(objects["ValidatingAdmissionPolicy"])
    assert objects["DeviceClass"]["spec"]["extendedResourceName"] == "example.com/nic"

    on_delete = render(updateStrategy={"type": "OnDelete"})["DaemonSet"]["spec"]
    assert on_delete["updateStrategy"] == {"type": "OnDelete"}


def test_the_driver_tolerates_every_taint(render):
    assert pod_of(render())["spec"]["tolerations"] == [{"operator": "Exists"}]


def test_the_token_is_limited_whoever_makes_its_role(chart):
    def policies(*settings):
        objects = image_chart.objects(chart, *settings)
        return [item for item in objects if item["kind"].startswith("Validating")]

    assert policies("rbac.create=false") == policies() != []
    each_off = (f"admissionPolicy.{key}=false" for key in ("create", "nodeScope", "networkStatus"))
    assert policies(*each_off) == []


def test_a_value_gives_the_class_every_device_again(render):
    spec = render(deviceClass={"create": True, "sharedLinks": True})["DeviceClass"]["spec"]
    assert spec["selectors"] == [{"cel": {"expression": 'device.driver == "dra.net"'}}]


@pytest.mark.parametrize("own_secret", ["", "mine"])
def test_the_pod_monitor_sends_the_token_that_only_events_mounts(render, own_secret):
    objects = render(monitoring={"podMonitor": True, "tokenSecret": own_secret})
    name = own_secret or objects["Secret"]["metadata"]["name"]
    assert ("Secret" in objects) == (not own_secret)
    (endpoint,) = objects["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert endpoint["authorization"] == {"credentials": {"name": name, "key": "token"}}
    (volume,) = (entry for entry in pod_of(objects)["spec"]["volumes"] if "secret" in entry)
    assert volume["secret"] == {"secretName": name, "optional": True}
    mounts = {
        container: mount["mountPath"]
        for container, entry in containers(objects).items()
        for mount in entry["volumeMounts"]
        if mount["name"] == volume["name"]
    }
    assert list(mounts) == ["events"]
    variables = {
        entry["name"]: entry.get("value") for entry in containers(objects)["events"]["env"]
    }
    assert flags.read([], variables).metrics_token_file == f"{mounts['events']}/token"


def test_a_token_is_made_only_where_it_is_needed_and_is_never_the_same(render):
    assert "Secret" not in render()
    public = render(monitoring={"podMonitor": True}, args={"publicPodMetrics": True})
    assert "Secret" not in public
    assert "authorization" not in json.dumps(public["PodMonitor"])
    first, second = (render(monitoring={"podMonitor": True})["Secret"] for _ in range(2))
    assert first["data"] != second["data"]


def template(chart, *options):
    """`helm template` as a user runs it: with hooks, and with no API version given."""
    command = (programs.require([programs.HELM]) / "helm", "template", "nicbus", chart, *options)
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise LabError(done.stderr)
    return {item["kind"]: item for item in yaml.safe_load_all(done.stdout) if item}


@pytest.mark.parametrize(
    ("options", "version"),
    [
        (["--kube-version=1.35.0", f"--api-versions={image_chart.POLICIES}"], "v1beta1"),
        (["--kube-version=1.36.0"], "v1"),
        (["--kube-version=1.37.0"], "v1"),
    ],
)
def test_the_start_guard_has_the_clusters_api_version(chart, options, version):
    objects = template(chart, *options)
    for kind in ("MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"):
        assert objects[kind]["apiVersion"] == f"admissionregistration.k8s.io/{version}"


@pytest.mark.parametrize(
    "options",
    [["--kube-version=1.34.0"], ["--kube-version=1.36.0", "--set=startGuard.create=false"]],
)
def test_with_no_start_guard_the_chart_asks_what_becomes_of_unlisted_claims(chart, options):
    with pytest.raises(LabError, match=r"args\.unlistedClaims=allow"):
        template(chart, *options)
    for setting in ("args.unlistedClaims=refuse", "args.unlistedClaims=allow", "cleanup=true"):
        assert "MutatingAdmissionPolicy" not in template(chart, *options, f"--set={setting}")


def test_the_removal_hook_runs_the_drivers_image_and_is_not_taken_for_the_driver(chart):
    objects = template(chart, "--kube-version=1.36.0", "--set=image.repository=registry.example/n")
    pod = objects["Job"]["spec"]["template"]
    assert pod["spec"]["containers"][0]["image"] == containers(objects)["plugin"]["image"]
    assert not pod["metadata"]["labels"].keys() & pod_of(objects)["metadata"]["labels"].keys()
