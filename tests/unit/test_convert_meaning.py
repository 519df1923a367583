"""What `nicbus convert` prints with exit status 0 means the same as what it was given."""

import json

import pytest

from nicbus.base import cel
from nicbus.config.sections.class_options import network_of_class
from nicbus.kube.resource_slice import Entry, Value
from nicbus.kube.selectors import Selector
from nicbus.settings import vf_rules
from tests.support.multus import NETWORKS, definition, pod

MACVLAN = {"type": "macvlan", "master": "lan"}
WHEREABOUTS = {"type": "whereabouts", "range": "192.0.2.0/24"}
DEFAULT = {"routes": [{"dst": "0.0.0.0/0"}]}
FIRST = {"address": "192.0.2.70/24", "gateway": "192.0.2.1"}
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def operators(kind, name="rail", **spec):
    return {"kind": kind, "metadata": {"name": name}, "spec": {"resourceName": "rail", **spec}}


POLICY = operators("SriovNetworkNodePolicy", numVfs=4, nicSelector={"pfNames": ["eth1"]})
RAIL = operators("SriovNetwork", ipam=json.dumps(WHEREABOUTS))


def asking(amount, name="nvidia.com/rail"):
    return {"resources": {"limits": {name: amount}}}


def nv_pool(kind, **spec):
    version = "nv-ipam.nvidia.com/v1alpha1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "p"}, "spec": spec}


def tuned(**sysctls):
    names = {f"net.ipv4.conf.all.{name}": str(value) for name, value in sysctls.items()}
    return {"type": "tuning", "sysctl": names}


def selects(done, **attributes):
    """Whether the class `lan`, and --share, select a link with these attributes."""
    named = {f"dra.net/{name}": value for name, value in attributes.items()}
    values = {
        name: Value(flag=value) if value is True else Value(text=value)
        for name, value in named.items()
    }
    by_class = Selector(done.of_class("lan")[0])(Entry(name="x", attributes=values))
    by_share = cel.compile(done.values["args"]["share"])(named)
    assert (by_class.error, by_share.error, by_class.matched) == ("", "", by_share.matched)
    return by_class.matched


def terms(done):
    return done.all("Pod")[0]["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]


@pytest.mark.parametrize("kind", ["macvlan", "ipvlan"])
def test_with_no_master_the_default_routes_link_is_selected(convert, kind):
    done = convert(definition("lan", {"type": kind}), flags=["--strict"])
    assert selects(done, ifName="enp3s0", defaultRoute=True)
    assert not selects(done, ifName="eth0")


def test_a_master_is_found_by_its_alternative_name(convert):
    done = convert(definition("lan", MACVLAN))
    assert selects(done, ifName="lan")
    assert selects(done, ifName="data0", altNames="lan,storage")
    assert not selects(done, ifName="data0", altNames="lan2,vlan")
    assert not selects(done, ifName="data0")


def test_each_address_leaves_by_its_own_gateway(convert):
    second = {"address": "198.51.100.70/24", "gateway": "198.51.100.1"}
    network = MACVLAN | {"ipam": {"type": "static", "addresses": [FIRST, second]}}
    config = convert(definition("lan", network, {"type": "sbr"})).of_class("lan")[1]
    gateways = {route["table"]: route.get("gateway") for route in config["routes"]}
    assert {rule["source"]: gateways[rule["table"]] for rule in config["rules"]} == {
        "192.0.2.70/32": "192.0.2.1",
        "198.51.100.70/32": "198.51.100.1",
    }


@pytest.mark.parametrize(
    ("ipam", "falls_back"),
    [
        (WHEREABOUTS, True),
        ({"type": "static"}, True),
        ({"type": "dhcp"}, True),
        (WHEREABOUTS | {"gateway": "192.0.2.1"}, None),
    ],
)
def test_where_sbr_may_have_no_gateway_other_traffic_follows_the_main_table(
    convert, ipam, falls_back
):
    done = convert(definition("lan", MACVLAN | {"ipam": ipam}, {"type": "sbr"}))
    assert done.of_class("lan")[1].get("sourceFallback") == falls_back


def deployment(**spec):
    template = {key: value for key, value in pod("lan").items() if key in ("metadata", "spec")}
    spec |= {"selector": {}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec}


FIXED = {"type": "static", "addresses": [FIRST]}
MDNS = {"dst": "224.0.0.0/4"}
BURST = {"type": "bandwidth", "ingressRate": 8000, "ingressBurst": 8000}
VFIO = POLICY | {"spec": POLICY["spec"] | {"deviceType": "vfio-pci"}}
BLOCKS = {"cidr": "10.100.0.0/16", "perNodeNetworkPrefix": 28, "gatewayIndex": 1}
DIFFERENCES = {
    "burst": [definition("lan", MACVLAN, BURST)],
    "only the router": [definition("lan", MACVLAN | {"ipam": FIXED | {"routes": [MDNS]}})],
    "route to all of": [nv_pool("CIDRPool", **BLOCKS)],
    "gets no address": [VFIO, RAIL],
    "only the first starts": [definition("lan", MACVLAN | {"ipam": FIXED}), deployment(replicas=2)],
    "Recreate": [definition("lan", MACVLAN | {"ipam": FIXED}), deployment()],
}


@pytest.mark.parametrize("words", DIFFERENCES)
def test_a_known_difference_is_an_error_until_it_is_allowed(convert, words):
    refused = convert(*DIFFERENCES[words])
    allowed = convert(*DIFFERENCES[words], flags=["--allow-guesses"])
    assert (refused.code, refused.text, refused.says("error", words)) == (1, "", True)
    assert (allowed.code, allowed.says("warning", words)) == (0, True)


@pytest.mark.parametrize(
    "ipam", [WHEREABOUTS | {"routes": [MDNS]}, FIXED | {"routes": [MDNS | {"scope": 253}]}]
)
def test_a_multicast_route_that_was_on_the_link_is_no_guess(convert, ipam):
    done = convert(definition("lan", MACVLAN | {"ipam": ipam}), flags=["--strict"])
    assert done.of_class("lan")[1]["routes"] == [{"destination": "224.0.0.0/4", "scope": 253}]


@pytest.mark.parametrize("kind", ["networkattachmentdefinition", "NetworkAttachmentDefinition."])
def test_a_misspelt_kind_does_not_pass_for_an_object_that_needs_no_change(convert, kind):
    done = convert(definition("lan", MACVLAN) | {"kind": kind})
    assert done.says("error", "write NetworkAttachmentDefinition")


def test_an_empty_input_is_pointed_out(convert):
    assert convert("").says("warning", "it has no objects")


def device_plugin(*resources):
    config = json.dumps({"resourceList": resources})
    return {"kind": "ConfigMap", "metadata": {"name": "dp"}, "data": {"config.json": config}}


def test_a_vf_belongs_to_the_first_resource_and_the_first_entry_that_names_its_pf(convert):
    selectors = {
        "a": {"pfNames": ["eth1#0-1", "eth1#4"]},
        "b": {"pfNames": ["eth1#2"]},
        "c": {"rootDevices": ["0000:3B:00.0"]},
    }
    done = convert(
        device_plugin(*({"resourceName": k, "selectors": v} for k, v in selectors.items())),
        *(definition(name, {"type": "sriov"}, resource=f"intel.com/{name}") for name in selectors),
    )

    def classes_of(index):
        values = {"pfName": Value(text="eth1"), "pfPciAddress": Value(text="0000:3b:00.0")}
        values["vfIndex"] = Value(number=index)
        vf = Entry(name="x", attributes={f"dra.net/{key}": value for key, value in values.items()})
        return "".join(name for name in selectors if Selector(done.of_class(name)[0])(vf))

    assert list(map(classes_of, range(5))) == ["a", "a", "b", "c", "c"]
    assert "!(" not in done.of_class("b")[0]


def test_one_name_under_two_prefixes_is_not_taken_for_one_resource(convert):
    resources = (
        {"resourceName": "vf", "resourcePrefix": prefix, "selectors": {"pfNames": [prefix]}}
        for prefix in ("a.test", "b.test")
    )
    assert convert(device_plugin(*resources)).says("error", "another prefix has this name")


def test_a_workloads_text_keeps_its_unusual_line_breaks(convert):
    args = ["a\x85b", "a\u2028b\nc", "a\u2029 b"]
    done = convert(definition("lan", MACVLAN), pod("lan", container={"args": args}))
    assert done.all("Pod")[0]["spec"]["containers"][0]["args"] == args


@pytest.mark.parametrize("prefix", ["openshift.io", "nvidia.com"])
def test_a_vf_is_claimed_once_whatever_the_operators_prefix(convert, prefix):
    done = convert(POLICY, RAIL, pod("rail", container=asking(1, f"{prefix}/rail")))
    assert [request["exactly"] for request in done.devices["requests"]] == [
        {"deviceClassName": "rail"}
    ]
    variables = done.of_class("rail")[1]["env"] | done.configs["rail"].get("env", {})
    assert f"PCIDEVICE_{prefix.upper().replace('.', '_')}_RAIL" in variables
    assert "limits" not in done.all("Pod")[0]["spec"]["containers"][0]["resources"]


@pytest.mark.parametrize(("policy", "vfs"), [({}, 1), ({"restartPolicy": "Always"}, 2)])
def test_an_init_containers_vf_is_the_one_that_the_next_container_gets(convert, policy, vfs):
    init = {"name": "init", "image": "busybox:1"} | asking(1) | policy
    done = convert(POLICY, RAIL, pod("rail", container=asking(1), initContainers=[init]))
    assert len(done.devices["requests"]) == vfs


def test_a_pods_own_affinity_holds_beside_its_node_name(convert):
    racks = [
        {"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}
        for rack in ("r7", "r8")
    ]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": racks}}}
    done = convert(definition("lan", MACVLAN), pod("lan", nodeName="n1", affinity=affinity))
    name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
    assert terms(done) == [rack | name for rack in racks]


def test_a_pod_whose_network_stays_with_multus_keeps_its_resource_and_gets_no_claim(convert):
    network = operators("SriovNetwork", ipam='{"type": "nv-ipam", "poolName": "pool1"}')
    objects = POLICY, network, pod("rail", container=asking(1))
    done = convert(*objects, flags=["--partial", "--allow-guesses"])
    assert (done.code, done.all("Pod"), done.all("ResourceClaimTemplate")) == (1, [], [])


def test_a_policys_vfs_are_made_and_used_only_on_its_nodes(convert):
    policy = POLICY | {"spec": POLICY["spec"] | {"nodeSelector": {"rack": "r7"}}}
    done = convert(policy, RAIL, pod("rail", container=asking(1)), flags=["--strict"])
    [rule] = vf_rules.parse("; ".join(done.values["args"]["sriovVFs"]))
    nodes = ({"rack": "r7"}, {"rack": "r8"}, {})
    outcomes = [rule.selects({"dra.net/ifName": "eth1"}, "n1", labels) for labels in nodes]
    assert list(map(bool, outcomes)) == [True, False, False]
    in_rack = {"key": "rack", "operator": "In", "values": ["r7"]}
    assert terms(done) == [{"matchExpressions": [in_rack]}]


@pytest.mark.parametrize(
    ("key", "default"), [("isDefaultGateway", ["192.0.2.1"]), ("isGateway", None)]
)
def test_a_bridge_that_is_a_gateway_has_the_subnets_first_address(convert, key, default):
    ipam = WHEREABOUTS | {"routes": [{"dst": "203.0.113.0/24"}]}
    done = convert(definition("lan", {"type": "bridge", key: True, "ipam": ipam}))
    config = done.of_class("lan")[1]
    assert config["ipam"]["ranges"] == [{"subnet": "192.0.2.0/24", "gateway": "192.0.2.1"}]
    assert config["routes"] == [{"destination": "203.0.113.0/24", "gateway": "192.0.2.1"}]
    assert config.get("defaultRoute") == default


def test_an_annotations_gateway_moves_no_route(convert):
    asked = {"name": "lan", "gateway": ["192.0.2.1"]}
    done = convert(definition("lan", MACVLAN | {"ipam": WHEREABOUTS}), pod([asked]))
    assert done.configs == {"lan": {"interface": {"name": "net1"}}}
    assert done.says("warning", "Multus is not known to read it")


def test_each_ip_versions_default_route_may_go_by_another_network(convert):
    v6 = {"type": "static", "addresses": [{"address": "2001:db8::7/64", "gateway": "2001:db8::1"}]}
    done = convert(
        definition("a", MACVLAN | {"ipam": {"type": "static", "addresses": [FIRST]} | DEFAULT}),
        definition("b", MACVLAN | {"ipam": v6 | {"routes": [{"dst": "::/0"}]}}),
        pod("a,b"),
    )
    assert not any("defaultRoute" in config for config in done.configs.values())


def test_a_default_route_on_the_link_goes_to_one_network_too(convert):
    done = convert(definition("lan", MACVLAN | {"ipam": WHEREABOUTS | DEFAULT}), pod("lan,lan"))
    loser, winner = (request["exactly"]["deviceClassName"] for request in done.devices["requests"])
    assert ("routes" in done.of_class(loser)[1], "routes" in done.configs["lan"]) == (False, False)
    halves = [route["destination"] for route in done.of_class(winner)[1]["routes"]]
    assert (halves, network_of_class(loser)) == (["0.0.0.0/1", "128.0.0.0/1"], winner)


def test_addresses_that_replace_a_static_one_take_its_gateway_with_them(convert):
    ipam = {"type": "static", "addresses": [FIRST], "routes": [{"dst": "203.0.113.0/24"}]}
    network = MACVLAN | {"ipam": ipam, "capabilities": {"ips": True}}
    done = convert(definition("lan", network), pod([{"name": "lan", "ips": ["192.0.2.9/24"]}]))
    assert done.configs["lan"]["routes"] == [{"destination": "203.0.113.0/24", "scope": 253}]
    assert "routes" not in done.of_class("lan.own-routes")[1]


def test_without_the_capability_a_pods_addresses_join_the_static_ones(convert):
    network = MACVLAN | {"ipam": {"type": "static", "addresses": [FIRST]}}
    done = convert(definition("lan", network), pod([{"name": "lan", "ips": ["192.0.2.9/24"]}]))
    assert done.configs["lan"]["interface"]["addresses"] == ["192.0.2.70/24", "192.0.2.9/24"]


def test_a_limit_on_any_child_reserves_nothing_and_the_plugins_own_goes_first(convert):
    limiter = {"type": "bandwidth", "capabilities": {"bandwidth": True}}
    asked = {"bandwidth": {"ingressRate": 8000, "egressRate": 9000}}
    done = convert(
        definition("open", MACVLAN, limiter),
        definition("fixed", MACVLAN, limiter | {"egressRate": 1000}),
        pod([{"name": "open"} | asked, {"name": "fixed"} | asked]),
    )
    assert done.configs["open"]["interface"] == {"name": "net1"} | asked["bandwidth"]
    assert done.configs["fixed"]["interface"] == {"name": "net2"}
    assert done.of_class("fixed")[1]["interface"]["egressRate"] == 1000
    assert all("capacity" not in request["exactly"] for request in done.devices["requests"])


def test_a_set_of_ranges_gives_one_address(convert):
    sets = [
        [{"subnet": "192.0.2.0/25"}, {"subnet": "198.51.100.0/25"}],
        [{"subnet": "10.9.0.0/24"}],
    ]
    done = convert(definition("lan", MACVLAN | {"ipam": {"type": "host-local", "ranges": sets}}))
    pools = [entry.get("pool") for entry in done.of_class("lan")[1]["ipam"]["ranges"]]
    assert pools == ["set1", "set1", None]


def test_whereabouts_names_stay_the_same_and_stay_different(convert):
    names = dict(zip("abcd", ("blue", "blue", "Blue", "blue_"), strict=True))
    ipams = {key: WHEREABOUTS | {"network_name": name} for key, name in names.items()}
    done = convert(*(definition(key, MACVLAN | {"ipam": ipam}) for key, ipam in ipams.items()))
    networks = [done.of_class(key)[1]["network"] for key in names]
    assert (networks[:2], len(set(networks))) == (["blue", "blue"], 3)


def test_a_sysctl_for_all_links_is_set_on_each_of_the_pods_networks(convert):
    own = {"type": "tuning", "sysctl": {"net.ipv4.conf.IFNAME.arp_ignore": "2"}}
    done = convert(
        definition("a", MACVLAN, tuned(arp_ignore=1, accept_local=1)),
        definition("b", MACVLAN, own),
        pod("a,b"),
    )
    accept_local = {"net.ipv4.conf.IFNAME.accept_local": "1"}
    arp_ignore = {"net.ipv4.conf.IFNAME.arp_ignore": "1"}
    assert done.of_class("a")[1]["interface"]["sysctls"] == arp_ignore | accept_local
    assert done.configs["b"]["interface"]["sysctls"] == accept_local


@pytest.mark.parametrize("sysctl", [{"forwarding": 1}, {"rp_filter": 0}, {"accept_redirects": 1}])
def test_a_sysctl_for_all_links_that_a_links_own_does_not_equal_is_an_error(convert, sysctl):
    assert convert(definition("a", MACVLAN, tuned(**sysctl))).says("error", next(iter(sysctl)))


def test_nv_ipams_ip_pool_becomes_a_range(convert):
    in_rack = {"matchExpressions": [{"key": "rack", "operator": "Exists"}]}
    pool = nv_pool(
        "IPPool",
        subnet="192.0.2.0/24",
        perNodeBlockSize=16,
        gateway="192.0.2.1",
        exclusions=[{"startIP": "192.0.2.2", "endIP": "192.0.2.9"}],
        nodeSelector={"nodeSelectorTerms": [in_rack]},
        defaultGateway=True,
        routes=[{"dst": "203.0.113.0/24"}],
    )
    done = convert(
        pool, definition("lan", MACVLAN | {"ipam": {"type": "nv-ipam", "poolName": "p"}})
    )
    config = done.of_class("lan")[1]
    assert config["ipam"]["ranges"] == [
        {
            "subnet": "192.0.2.0/24",
            "gateway": "192.0.2.1",
            "exclude": ["192.0.2.2-192.0.2.9"],
            "when": '"rack" in node.labels',
        }
    ]
    assert config["defaultRoute"] == ["192.0.2.1"]
    assert config["routes"] == [{"destination": "203.0.113.0/24", "gateway": "192.0.2.1"}]


def test_nv_ipams_cidr_pool_gives_each_node_the_block_that_it_had(convert):
    pool = nv_pool(
        "CIDRPool",
        cidr="10.100.0.0/16",
        perNodeNetworkPrefix=28,
        gatewayIndex=1,
        staticAllocations=[{"nodeName": "gpu7", "prefix": "10.100.0.48/28"}],
        routes=[{"dst": "10.96.0.0/12"}, {"dst": "10.100.0.0/16"}],
    )
    ipam = {"type": "nv-ipam", "poolType": "cidrpool"}
    done = convert(pool, definition("lan", MACVLAN | {"name": "p", "ipam": ipam}))
    config = done.of_class("lan")[1]
    expected = {"subnet": "10.100.0.0/16", "perNodePrefix": 28, "gatewayIndex": 1}
    assert config["ipam"]["ranges"] == [expected]
    assert config["routes"] == [{"destination": "10.96.0.0/12"}, {"destination": "10.100.0.0/16"}]
    assert done.says("warning", "dra.net/node-index of gpu7 to 3")


VALUES = {"podAnnotations": {NETWORKS: "lan"}}
NAMED = {"metadata": {"name": "hub"}}


@pytest.mark.parametrize(
    "document",
    [
        VALUES,
        NAMED | {"kind": "HelmRelease", "spec": {"values": VALUES}},
        NAMED | {"kind": "HelmRelease", "spec": {"values": {"raw": pod("lan")}}},
        NAMED | {"kind": "HelmChart", "spec": {"valuesContent": json.dumps(VALUES)}},
        NAMED | {"kind": "ConfigMap", "data": {"values.yaml": json.dumps(VALUES)}},
        NAMED | {"kind": "Kustomization", "commonAnnotations": {NETWORKS: "lan"}},
        NAMED | {"kind": "Deployment", "spec": {"template": {"metadata": pod("lan")["metadata"]}}},
    ],
    ids=[
        "values",
        "HelmRelease",
        "a pod in values",
        "HelmChart",
        "ConfigMap",
        "kustomize",
        "patch",
    ],
)
def test_the_input_of_helm_or_kustomize_is_sent_to_be_rendered_first(convert, document):
    done = convert(definition("lan", MACVLAN), document)
    assert (done.code, done.text) == (1, "")
    assert done.says("error", "convert the rendered output")
