"""`nicbus convert` on manifests that leave something to kubectl or to NVIDIA's operator."""

import json

import pytest

from tests.support.multus import definition, pod

POOL = {"type": "whereabouts", "range": "192.0.2.0/24"}
MACVLAN = {"type": "macvlan", "master": "data0", "ipam": POOL}
RESOURCES = json.dumps(
    {
        "resourceList": [
            {
                "resourcePrefix": "nvidia.com",
                "resourceName": "rail",
                "selectors": {"vendors": ["15b3"]},
            }
        ]
    }
)


def in_namespace(namespace, manifest):
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}


def nvidias(kind, **spec):
    metadata = {"name": "lan"}
    return {"apiVersion": "mellanox.com/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}


@pytest.mark.parametrize(
    ("given", "lacking", "of_pod"),
    [
        ([definition("lan", MACVLAN, namespace="net"), pod("lan")], "the workload", "net"),
        (
            [definition("lan", MACVLAN), in_namespace("home", pod("net/lan"))],
            "its definition",
            "home",
        ),
    ],
)
def test_the_flag_that_the_error_names_gives_the_missing_namespace(convert, given, lacking, of_pod):
    refused = convert(*given)
    assert refused.code == 1
    assert refused.says("error", f"{lacking} has no namespace")
    assert refused.says("error", "--namespace net")

    result = convert(*given, flags=["--namespace", "net", "--strict"])
    assert result.code == 0
    assert result.devices["requests"][0]["exactly"]["deviceClassName"] == "net.lan"
    printed = result.all("Pod") + result.all("ResourceClaimTemplate")
    assert [one["metadata"]["namespace"] for one in printed] == [of_pod, of_pod]


def test_another_namespace_does_not_find_the_network(convert):
    result = convert(definition("lan", MACVLAN, namespace="net"), pod("lan"), flags=["-n", "home"])
    assert result.code == 1
    assert result.says("error", "its definition was not given")


@pytest.mark.parametrize("namespace", ["", "Net", "a.b"])
def test_a_namespace_that_kubernetes_refuses_is_a_usage_error(convert, capsys, namespace):
    with pytest.raises(SystemExit, match="2"):
        convert(definition("lan", MACVLAN), flags=["-n", namespace])
    assert "--namespace takes" in capsys.readouterr().err


def test_a_macvlan_network_means_the_definition_that_its_operator_writes(convert):
    link, chained = {"master": "data0", "mode": "private", "mtu": 9000}, {"type": "sbr"}
    texts = {"ipam": json.dumps(POOL), "metaPlugins": json.dumps(chained)}
    user = pod([{"name": "lan", "namespace": "net", "mac": "02:00:00:00:00:07"}])
    result = convert(nvidias("MacvlanNetwork", networkNamespace="net", **link, **texts), user)
    written = convert(definition("lan", MACVLAN | link, chained, namespace="net"), user)
    assert (result.code, result.text) == (0, written.text)


def test_a_macvlan_network_is_in_default_unless_it_says_otherwise(convert):
    result = convert(nvidias("MacvlanNetwork"), flags=["-n", "home"])
    assert [one["metadata"]["name"] for one in result.all("DeviceClass")] == ["lan"]


@pytest.mark.parametrize("name", ["rail", "nvidia.com/rail"])
def test_a_host_device_network_takes_its_devices_from_the_cluster_policy(convert, name):
    user = pod("lan", container={"resources": {"limits": {"nvidia.com/rail": 1}}})
    result = convert(
        nvidias("NicClusterPolicy", sriovDevicePlugin={"config": RESOURCES}),
        nvidias("HostDeviceNetwork", resourceName=name, ipam=json.dumps(POOL)),
        user,
    )
    written = convert(
        {"apiVersion": "v1", "kind": "ConfigMap", "data": {"config.json": RESOURCES}},
        definition("lan", {"type": "host-device", "ipam": POOL}, resource="nvidia.com/rail"),
        user,
    )
    assert (result.code, result.text) == (0, written.text)
    assert "15b3:" in result.of_class("lan")[0]


def test_a_host_device_network_with_no_resource_is_refused(convert):
    result = convert(nvidias("HostDeviceNetwork"))
    assert result.code == 1
    assert result.says("error", "resourceName is missing")
