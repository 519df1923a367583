"""`nicbus convert`, as a user runs it."""

import copy
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nicbus.base import cel
from tests.support.multus import SAMPLES, definition, pod

MACVLAN = {"type": "macvlan", "master": "eth1"}
STATIC = {"type": "static", "addresses": [{"address": "192.0.2.5/24", "gateway": "192.0.2.1"}]}
DEFAULT = {"routes": [{"dst": "0.0.0.0/0"}]}
OPERATOR, SRIOV = (path.read_text() for path in SAMPLES)


def test_the_short_form_numbers_interfaces_and_finds_networks_by_namespace(convert):
    ours, theirs = definition("lan", MACVLAN), definition("lan", MACVLAN, namespace="team")
    done = convert(ours, theirs, pod("lan, team/lan@side ,lan"))

    classes = [one["exactly"]["deviceClassName"] for one in done.devices["requests"]]
    assert (done.code, classes) == (0, ["lan", "team.lan", "lan"])
    names = {request: config["interface"]["name"] for request, config in done.configs.items()}
    assert names == {"lan": "net1", "lan-2": "side", "lan-3": "net3"}
    [changed] = done.all("Pod")
    assert "annotations" not in changed["metadata"]
    assert changed["spec"]["containers"][0]["resources"] == {"claims": [{"name": "networks"}]}
    shares = cel.compile(done.values["args"]["share"])
    assert [bool(shares({"dra.net/ifName": name})) for name in ("eth1", "eth2")] == [True, False]


def test_a_pods_own_addresses_take_the_definitions_place_for_that_pod_alone(convert):
    asked = {"name": "lan", "ips": ["192.0.2.9/24"], "mac": "12:34:56:12:34:56"}
    network = MACVLAN | {"ipam": STATIC, "capabilities": {"ips": True}}
    done = convert(definition("lan", network), pod([asked], "a"), pod("lan", "b"))

    own, usual = (one["spec"]["spec"]["devices"] for one in done.all("ResourceClaimTemplate"))
    said = own["config"][0]["opaque"]["parameters"]["interface"]
    assert (said["addresses"], said["hardwareAddr"]) == (["192.0.2.9/24"], "12:34:56:12:34:56")
    of_own, of_usual = (
        done.of_class(one["requests"][0]["exactly"]["deviceClassName"])[1]["interface"]
        for one in (own, usual)
    )
    assert (of_own.get("addresses"), of_usual["addresses"]) == (None, ["192.0.2.5/24"])


@pytest.mark.parametrize("ipam", [STATIC, {"type": "host-local", "subnet": "192.0.2.0/24"}])
def test_a_class_is_the_same_whichever_workloads_are_converted_with_it(convert, ipam):
    network = definition("lan", MACVLAN | {"ipam": ipam})
    batches = ([], [pod("lan")], [pod([{"name": "lan", "ips": ["192.0.2.9/24"]}])])
    first, *others = (convert(network, *batch).of_class("lan") for batch in batches)
    assert others == [first, first]


def test_only_a_pod_whose_annotation_overrides_its_network_gets_a_class_that_allows_it(convert):
    leased = definition("lan", MACVLAN | {"ipam": {"type": "dhcp"}})
    asked = {"name": "lan", "default-route": ["192.0.2.1"]}
    done = convert(leased, pod([asked], "a"), pod("lan", "b"))

    templates = (made["spec"]["spec"]["devices"] for made in done.all("ResourceClaimTemplate"))
    classes = [devices["requests"][0]["exactly"]["deviceClassName"] for devices in templates]
    assert classes == ["lan.own-settings", "lan"]
    assert [done.of_class(name)[1].get("final") for name in classes] == [False, None]


@pytest.mark.parametrize(("master", "reserves"), [("eth1", False), ("eth2", None)])
def test_a_pool_is_opened_only_to_a_static_network_on_its_own_link(convert, master, reserves):
    pooled = MACVLAN | {"ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}}
    static = MACVLAN | {"master": master, "ipam": {"type": "static"}}
    asked = {"name": "static", "ips": ["192.0.2.9/24"]}
    done = convert(definition("pool", pooled), definition("static", static), pod([asked]))
    assert (done.code, done.of_class("pool")[1].get("reserveSubnets")) == (0, reserves)


def test_a_workload_that_reads_network_status_gets_the_value_for_it(convert):
    path = "metadata.annotations['k8s.v1.cni.cncf.io/network-status']"
    env = [{"name": "NETWORKS", "valueFrom": {"fieldRef": {"fieldPath": path}}}]
    done = convert(definition("lan", MACVLAN), pod("lan", container={"env": env}))
    assert done.values["args"]["networkStatus"] is True


def test_the_annotations_default_route_goes_before_any_networks(convert):
    done = convert(
        definition("a", MACVLAN | {"ipam": {"type": "dhcp"}}),
        definition("b", MACVLAN | {"ipam": {"type": "whereabouts", "range": "198.51.100.0/24"}}),
        definition("c", MACVLAN | {"ipam": STATIC | DEFAULT}),
        pod([{"name": "a"}, {"name": "b", "default-route": ["198.51.100.1"]}, {"name": "c"}]),
    )

    assert done.of_class("c")[1]["defaultRoute"] == ["192.0.2.1"]
    assert [done.configs[name].get("defaultRoute") for name in "bc"] == [["198.51.100.1"], []]
    assert done.configs["a"]["interface"]["dhcpDefaultRoute"] is False


@pytest.mark.parametrize(
    ("plugins", "interface"),
    [
        ([{"type": "vlan", "master": "eth1", "vlanId": 5}], {"type": "VLAN", "vlan": {"id": 5}}),
        (
            [{"Type": "ipvlan", "MASTER": "eth1", "mode": "l3s", "mtu": "1400"}],
            {"type": "IPVLAN", "ipvlan": {"mode": "l3s"}, "mtu": 1400},
        ),
        (
            [
                {"type": "bridge", "bridge": "br1", "vlan": 7, "hairpinMode": True},
                {"type": "bandwidth", "ingressRate": 8000, "egressRate": 9000},
            ],
            {
                "type": "Bridge",
                "vlan": {"id": 7},
                "mtu": 1500,
                "bridge": {"hairpin": True, "ingressRate": 8000, "egressRate": 9000},
            },
        ),
        (
            [{"type": "host-device", "device": "eth2"}],
            {"addressing": "Unnumbered", "acceptRA": True},
        ),
        (
            [{"type": "bond", "links": [{"name": "a"}, {"name": "b"}], "ipam": STATIC}],
            {"bond": {"name": "bond0", "mode": "balance-rr"}, "addresses": ["192.0.2.5/24"]},
        ),
    ],
)
def test_each_plugin_keeps_its_settings(convert, plugins, interface):
    done = convert(definition("lan", *plugins), pod("lan"))
    # Another pod's `ips` may replace a static address.
    opening = {"reserveSubnets": False} if "addresses" in interface else {}
    assert (done.code, done.of_class("lan")[1]) == (0, {"interface": interface} | opening)


def test_vfs_a_bond_over_them_and_bare_resources_become_one_claim(convert):
    done = convert(SRIOV, flags=["--strict", "--values", "values.yaml"])

    selector, config = done.of_class("left")
    assert '.?pfName.orValue("") == "ens1f0"' in selector
    assert ".?vfIndex.orValue(-1) in [0, 1, 2, 5]" in selector
    assert config["vf"] == {"vlan": 30, "spoofCheck": False, "trust": True, "maxTxRate": 900}
    assert config["env"] == {"PCIDEVICE_INTEL_COM_LEFT": "{pciAddresses}"}
    assert done.of_class("sriov.fast-path")[1]["vf"] == {"driver": "vfio-pci"}
    counts = {one["name"]: one["exactly"].get("count", 1) for one in done.devices["requests"]}
    assert counts == {"left": 1, "right": 1, "sriov-fast-path": 2}
    bond = {"name": "net3", "mode": "active-backup", "miimon": 50, "failOverMac": "active"}
    assert done.configs["left right"]["interface"]["bond"] == bond
    assert done.configs["left right"]["ipam"]["ranges"] == [
        {"subnet": "192.0.2.0/24", "rangeStart": "192.0.2.10", "rangeEnd": "192.0.2.19"}
    ]
    spec = done.all("StatefulSet")[0]["spec"]["template"]["spec"]
    claims = {"claims": [{"name": "networks"}]}
    assert spec["containers"][0]["resources"] == {"limits": {"memory": "1Gi"}, **claims}
    assert spec["initContainers"][0]["resources"] == claims
    assert 'value: "y"' in done.text  # kubectl would read it bare as true.
    assert done.code == 0
    assert yaml.safe_load(Path("values.yaml").read_text()) == {"args": {"publishVFIO": True}}


def test_the_operators_objects_give_a_class_and_the_count_of_vfs(convert):
    done = convert(OPERATOR)

    config = done.of_class("storage")[1]
    first, second = config["ipam"]["ranges"]
    assert (first["gateway"], first["exclude"]) == ("198.51.100.1", ["198.51.100.20-198.51.100.29"])
    assert second == {"subnet": "2001:db8:4::/64", "gateway": "2001:db8:4::1"}
    assert config["routes"] == [{"destination": "0.0.0.0/0", "gateway": "198.51.100.1"}]
    assert (config["interface"]["vrf"], config["ipam"]["allowRequests"]) == ({"name": "blue"}, True)
    assert done.configs["storage"] == {
        "interface": {"name": "data", "addresses": ["198.51.100.12/24"]}
    }
    [rule] = done.values["args"]["sriovVFs"]
    assert rule.startswith('8: attributes["dra.net/ifName"].StringValue in ["ens2f0"]')


def test_what_has_no_counterpart_is_named_by_its_line_and_stays_with_multus(convert):
    ovs = "kind: NetworkAttachmentDefinition\nmetadata: {name: ovs}\nspec:\n  config: '{\n"
    ovs += """    "bridge": "br1",\n\n    "type": "ovs"}'\n"""
    objects = ovs, definition("lan", MACVLAN), pod("lan,ovs"), pod("lan", "other")
    done = convert(*objects, flags=["--values", "values.yaml"])

    assert (done.code, done.text, Path("values.yaml").exists()) == (1, "", False)
    assert done.notes[0].startswith('in:7: error: NetworkAttachmentDefinition ovs: type is "ovs"')
    assert "stays with Multus" in done.notes[1]
    assert done.notes[2].startswith("not whole")
    assert "--partial" in done.notes[3]
    rest = convert(*objects, flags=["--partial", "--allow-guesses"])
    assert (rest.code, [each["metadata"]["name"] for each in rest.all("Pod")]) == (1, ["other"])


WHEREABOUTS = {"type": "whereabouts", "range": "192.0.2.0/24"}
POOLED = definition("a", MACVLAN | {"ipam": WHEREABOUTS})
NAMED_SYSCTL = {"type": "tuning", "sysctl": {"net.ipv4.conf.net1.arp_filter": "1"}}
PORTMAP = {"type": "portmap", "capabilities": {"portMappings": True}}


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([definition("a", MACVLAN | {"vlan": 5})], "vlan is 5: left out"),
        ([definition("a", MACVLAN), pod("a", nodeName="n1")], "now a node affinity"),
        ([definition("a", MACVLAN), pod("a", hostNetwork=True)], "left as it is"),
        ([definition("a", MACVLAN), definition("b", MACVLAN | {"type": "ipvlan"})], "of both"),
        ([definition("a", MACVLAN | {"ipam": {"type": "dhcp"}}), pod("a,a")], "one default"),
        ([definition("a", MACVLAN), pod([{"name": "a", "ips": ["192.0.2.9/24"]}])], "no effect"),
    ],
)
def test_a_warning_lets_the_output_through_unless_it_is_strict(convert, objects, words):
    done, strict = convert(*objects), convert(*objects, flags=["--strict"])
    assert (done.code, done.says("warning", words), bool(done.text)) == (0, True, True)
    assert (strict.code, strict.text) == (1, "")


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([definition("a", {"type": "sriov"}, resource="x.com/y")], "selects any VF"),
        ([pod("elsewhere/lan")], "names the class elsewhere.lan unseen"),
        ([definition("a", MACVLAN, namespace="b"), pod("a")], "taken to be in b:"),
        ([definition("a", MACVLAN, {"type": "firewall"})], "firewall"),
        ([definition("a", MACVLAN, {"type": "tuning", "sysctl": {"net.core.x": "1"}})], "core"),
        ([definition("a", {"type": "bridge", "ipMasq": True, "ipam": STATIC})], "no NAT"),
        ([POOLED, pod([{"name": "a", "ips": ["192.0.2.9/24"]}])], "whereabouts adds these"),
        ([definition("a", MACVLAN, NAMED_SYSCTL), pod("a@x")], "sysctls for net1"),
        ([definition("a", MACVLAN, resource="rdma/shared"), pod("a")], "add that to a container"),
        (
            [definition("a", MACVLAN, PORTMAP), pod("a", container={"ports": [{"hostPort": 80}]})],
            "a hostPort",
        ),
        (
            [
                definition("a", MACVLAN | {"ipam": STATIC}),
                pod([{"name": "a", "default-route": []}]),
            ],
            "leaves the pod no default route",
        ),
    ],
)
def test_a_guess_or_a_loss_is_an_error_unless_it_is_allowed(convert, objects, words):
    refused, allowed = convert(*objects), convert(*objects, flags=["--allow-guesses"])
    assert (refused.code, refused.text, refused.says("error", words)) == (1, "", True)
    assert "--allow-guesses" in refused.notes[-1]
    assert (allowed.code, bool(allowed.text), allowed.says("warning", words)) == (0, True, True)


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([definition("a", MACVLAN | {"ipam": STATIC}), pod("a,a")], "on another interface"),
        ([*(definition("a", MACVLAN, namespace=one) for one in "bc"), pod("a")], "in b, c"),
        ([definition("a", MACVLAN), pod("a@x,a@x")], "another interface x"),
        ([definition("a", MACVLAN), pod("a@eth0")], "another interface eth0"),
        ([definition("a", MACVLAN | {"mode": "passthru"})], "passthru"),
        ([definition("a", MACVLAN | {"ipam": {"type": "nv-ipam"}})], "nv-ipam's IPPool a"),
        ([definition("a", MACVLAN | {"ipam": {"type": "calico-ipam"}})], "calico-ipam"),
        ([definition("a", {"type": "vlan", "vlanId": 5})], "name the VLAN's parent"),
        ([definition("a", MACVLAN), definition("a", MACVLAN | {"mtu": 99})], "otherwise"),
        (
            [definition("a", MACVLAN | {"ipam": STATIC}), pod([{"name": "a", "ips": ["1.2"]}])],
            "1.2",
        ),
        ([POOLED, pod([{"name": "a", "default-route": ["192.0.2.1"]}] * 2)], "takes one gateway"),
        ([definition("a", MACVLAN), pod('[{"name": "a",}]')], "not valid JSON"),
        ([definition("a", MACVLAN), pod("a b")], "use a network's name"),
        ([definition("a", MACVLAN) | {"spec": {}}], "in a file on the nodes"),
        ([definition("a", MACVLAN) | {"spec": {"config": "{}"}}], "name a plugin"),
        ([{"kind": "CephCluster", "spec": {"network": {"provider": "multus"}}}], "its operator"),
        ([{"kind": "OVSNetwork", "metadata": {"name": "a"}}], "this kind has no counterpart"),
        (["a:\n\tb: 1\n"], "not valid YAML"),
    ],
)
def test_what_no_guess_can_mend_is_always_an_error(convert, objects, words):
    done = convert(*objects, flags=["--allow-guesses"])
    assert (done.code, done.text, done.says("error", words)) == (1, "", True), done.notes


def test_the_output_depends_only_on_the_input_and_needs_no_second_conversion(convert):
    first = convert(SRIOV)
    assert convert(SRIOV.replace("\n", "\r\n")).text == first.text
    again = convert(first.text)
    assert (again.code, again.text) == (0, "")


def test_a_pod_from_a_cluster_loses_what_the_server_wrote_and_an_owned_one_is_left(convert):
    live = pod("lan") | {"status": {"phase": "Running"}}
    live["metadata"] |= {"uid": "1", "resourceVersion": "2"}
    owned = pod("lan", "owned")
    owned["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": "app"}]

    replica = pod("lan", "replica")
    replica["metadata"]["ownerReferences"] = [{"kind": "Job", "name": "x", "controller": True}]
    items = [definition("lan", MACVLAN), live, owned, replica]

    [changed] = convert({"kind": "List", "items": items}).all("Pod")

    assert (changed["metadata"], "status" in changed) == ({"name": "app"}, False)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
@given(st.data())
def test_a_damaged_config_gives_a_message_or_manifests_that_are_valid(convert, data):
    pool = {"type": "host-local", "subnet": "192.0.2.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    if data.draw(st.booleans()):
        pool = copy.deepcopy(STATIC | DEFAULT)
    more = data.draw(st.sampled_from([[], [{"type": "sbr"}], [{"type": "vrf", "vrfname": "v"}]]))
    bridge = {"type": "bridge", "vlan": 3, "isDefaultGateway": True, "ipam": pool}
    tuning = {"type": "tuning", "mtu": 1400, "sysctl": {"net.ipv4.conf.IFNAME.rp_filter": "1"}}
    asked = {"name": "a", "ips": ["192.0.2.7"], "interface": "x", "default-route": ["192.0.2.1"]}
    parts = [[bridge, tuning, *copy.deepcopy(more)], [asked, {"name": "a"}]]
    junk = st.sampled_from([None, True, 0, -1, 1.5, "", "x", "::/0", [], ["x"], [{}], {}, {"a": 1}])
    for holder, key in data.draw(st.lists(st.sampled_from(list(places(parts))[1:]), max_size=3)):
        holder[key] = data.draw(junk)

    flags = ["--partial", "--allow-guesses"]
    done = convert(definition("a", {"plugins": parts[0]}), pod(parts[1]), flags=flags)

    assert done.code == any(": error: " in note for note in done.notes)


@pytest.mark.parametrize("name", ["intel.com/fast", "fast path", "d\u00e9bit"])
@pytest.mark.parametrize(
    ("text", "old"),
    [(OPERATOR, "resourceName: storage"), (SRIOV, '"resourceName": "left"')],
    ids=["policy", "ConfigMap"],
)
def test_a_resource_name_that_no_pod_could_ask_for_is_an_error(convert, text, old, name):
    result = convert(text.replace(old, f'"resourceName": "{name}"', 1))
    assert result.code == 1
    assert any(f'resourceName is "{name}": use letters' in note for note in result.notes)
