"""Each key that a supported plugin, Multus or the SR-IOV operator reads, and what becomes of it.

The keys are those of containernetworking/plugins 1.10.0, and of the other projects' sources in
2026. A key is converted if it changes the output, has no effect if it does not, or is an error.
"""

import json

import pytest

from tests.support.multus import definition, pod

MAC, PCI = "02:00:00:00:00:07", "0000:3b:02.0"
MACVLAN = {"type": "macvlan", "master": "eth1"}
ADDRESS = {"address": "192.0.2.5/24", "gateway": "192.0.2.1"}
STATIC = {"type": "static", "addresses": [ADDRESS]}
ROUTE = {"dst": "203.0.113.0/24"}
WHOLE_POOL = [{"dst": "192.0.2.0/24"}, {"dst": "192.0.2.0/25"}]
DNS = {"nameservers": ["192.0.2.53"]}
LIMITS = {"ingressRate": 8000}
WITH_MAC = {"runtimeConfig": {"mac": MAC}}
SUBNET = {"subnet": "192.0.2.0/24"}
BOUNDS = {"rangeStart": "192.0.2.9", "rangeEnd": "192.0.2.19", "gateway": "192.0.2.254"}


def first(**plugin):
    return lambda keys: [definition("a", plugin | keys)]


def chained(**plugin):
    return lambda keys: [definition("a", MACVLAN | {"ipam": STATIC}, plugin | keys)]


def ipam(*more, **plugin):
    return lambda keys: [*more, definition("a", MACVLAN | {"ipam": plugin | keys})]


def in_list(keys):
    return [definition("a", {"plugins": [MACVLAN], **keys})]


def route(keys):
    return ipam(**STATIC)({"routes": [ROUTE | keys]})


def attachment(keys):
    plugins = (
        {"type": "bridge", "ipam": STATIC},
        {"type": "tuning"},
        {"type": "bandwidth", "capabilities": {"bandwidth": True}},
        {"type": "portmap", "capabilities": {"portMappings": True}},
    )
    return [definition("a", *plugins), pod([{"name": "a", **keys}])]


def kind(name, api_version="v1", **spec):
    def make(keys):
        metadata = {"name": "a"}
        return {"apiVersion": api_version, "kind": name, "metadata": metadata, "spec": spec | keys}

    return make


def nv_pool(name, pool_type, **spec):
    pool = kind(name, "nv-ipam.nvidia.com/v1alpha1", **spec)
    return lambda keys: ipam(pool(keys), type="nv-ipam", poolType=pool_type)({})


def device_plugin(keys):
    entry = {"resourceName": "r", "selectors": {"vendors": ["8086"]}} | keys
    return [json.dumps({"resourceList": [entry]}) + "\n"]


POLICY = kind("SriovNetworkNodePolicy", resourceName="r", numVfs=2, nicSelector={"vendor": "8086"})
SRIOV_NETWORK = kind("SriovNetwork", resourceName="r", vlan=5)
IP_POOL = kind("IPPool", "nv-ipam.nvidia.com/v1alpha1", **SUBNET)({})
OTHER_POOL = IP_POOL | {"metadata": {"name": "b"}, "spec": {"subnet": "198.51.100.0/24"}}
NV_KEYS = {
    "exclusions": [{"startIP": "192.0.2.9", "endIP": "192.0.2.10"}],
    "nodeSelector": {
        "nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}]
    },
    "defaultGateway": True,
    "routes": [ROUTE],
}
VF_KEYS = {"vlan": 7, "vlanQoS": 3, "spoofchk": "off", "trust": "on"}
NO_BOND_KEYS = {"allSlavesActive": 1, "tlbDynamicLb": 0, "primary": "a", "arpInterval": 100}
PORTS = [{"hostPort": 80, "containerPort": 80}]

# What reads the keys: how to make its input, and the keys that are converted, that have no effect,
# and that are an error.
KEYS = {
    "any plugin": (
        first(**MACVLAN),
        {"ipam": STATIC},
        {"name": "x", "cniVersion": "0.4.0", "dns": DNS, "capabilities": {"mac": True}},
        {"type": "ovs"},
    ),
    "a list": (
        in_list,
        {"plugins": [MACVLAN | {"mtu": 1400}]},
        {"cniVersions": ["1.1.0"], "disableCheck": True, "disableGC": True}
        | {"loadOnlyInlinedPlugins": True},
        {},
    ),
    "macvlan": (
        first(**MACVLAN),
        {"master": "eth2", "mode": "vepa", "mtu": 1400, "mac": MAC} | WITH_MAC,
        {},
        {"linkInContainer": True, "bcqueuelen": 4000},
    ),
    "ipvlan": (
        first(type="ipvlan"),
        {"master": "eth2", "mode": "l3", "mtu": 1400},
        {"mac": MAC},
        {"linkInContainer": True},
    ),
    "vlan": (
        first(type="vlan", master="eth1", vlanId=5),
        {"master": "eth2", "vlanId": 6, "mtu": 1400},
        {"mac": MAC},
        {"linkInContainer": True},
    ),
    "bridge": (
        first(type="bridge", vlan=3, ipam={"type": "whereabouts", "range": "192.0.2.0/24"}),
        {"bridge": "br1", "isGateway": True, "isDefaultGateway": True, "mtu": 1400, "vlan": 4}
        | {"hairpinMode": True, "args": {"cni": {"mac": MAC}}, **WITH_MAC},
        # promiscMode is the bridge's own, and a warning asks for it.
        {"forceAddress": True, "ipMasqBackend": "nftables", "enabledad": True, "mac": MAC}
        | {"promiscMode": True},
        {"ipMasq": True, "vlanTrunk": [{"id": 5}], "preserveDefaultVlan": True}
        | {"macspoofchk": True, "disableContainerInterface": True, "portIsolation": True},
    ),
    "host-device": (
        first(type="host-device", pciBusID="0000:01:00.0"),
        {"device": "eth2", "hwaddr": MAC, "kernelpath": f"/sys/devices/pci0000:3a/{PCI}"}
        | {"pciBusID": PCI, "runtimeConfig": {"deviceID": PCI}, "useInterfaceNetwork": True},
        {},
        {},
    ),
    "sriov": (
        first(type="sriov", deviceID="0000:01:00.0", vlan=5),
        {"deviceID": PCI, "min_tx_rate": 10, "max_tx_rate": 90, "link_state": "enable"}
        | {"mac": MAC, **VF_KEYS, **WITH_MAC},
        {"logLevel": "debug", "logFile": "/var/log/sriov"},
        {"vlanProto": "802.1ad"},
    ),
    "bond": (
        first(type="bond", mode="802.3ad", links=[{"name": "a"}, {"name": "b"}]),
        {"mode": "balance-xor", "failOverMac": 1, "miimon": "50", "mtu": 9000, "lacpRate": "fast"}
        | {"links": [{"name": "c"}], "xmitHashPolicy": "layer3+4"},
        {"ifname": "bond7"},
        # With linksInContainer, the bond is converted with its workload.
        NO_BOND_KEYS | {"linksInContainer": True},
    ),
    "tuning": (
        chained(type="tuning"),
        {"sysctl": {"net.ipv4.conf.IFNAME.arp_filter": "1"}, "mac": MAC, "promisc": True}
        | {"mtu": 1400, "txQLen": 50, "allmulti": True, "args": {"cni": {"mtu": 1300}}, **WITH_MAC},
        {"dataDir": "/run/x"},
        {},
    ),
    "sbr": (
        chained(type="sbr"),
        {"table": 77, "gateways": ["192.0.2.254"], "addSourceHints": True},
        {},
        {},
    ),
    "vrf": (chained(type="vrf", vrfname="blue"), {"vrfname": "red", "table": 77}, {}, {}),
    "bandwidth": (
        lambda keys: [definition("a", {"type": "bridge"}, {"type": "bandwidth", **keys})],
        {"ingressRate": 8000, "egressRate": 8000, "runtimeConfig": {"bandwidth": LIMITS}},
        {"ingressBurst": 8000, "egressBurst": 8000},  # With its rate, a burst is an error.
        {"shapedSubnets": ["192.0.2.0/24"], "unshapedSubnets": ["192.0.2.0/24"]},
    ),
    "portmap": (
        chained(type="portmap"),
        {},
        {"backend": "nftables", "snat": True, "conditionsV4": ["x"], "conditionsV6": ["x"]}
        | {"masqAll": True, "markMasqBit": 13, "externalSetMarkChain": "MARK"},
        {"runtimeConfig": {"portMappings": PORTS}},
    ),
    "rdma": (chained(type="rdma"), {}, {"args": {"cni": {"debug": True}}}, {}),
    "a route": (
        route,
        {"dst": "198.51.100.0/24", "gw": "192.0.2.2", "priority": 5, "table": 77, "scope": 253},
        {"mtu": 1400, "advmss": 1360},
        {},
    ),
    "static": (
        ipam(**STATIC),
        {"addresses": [{"address": "192.0.2.6/24"}], "routes": [ROUTE]},
        {"dns": DNS},
        {},
    ),
    "static's arguments": (
        first(**MACVLAN, ipam=STATIC),
        {"args": {"cni": {"ips": ["192.0.2.6/24"]}}, "runtimeConfig": {"ips": ["192.0.2.6/24"]}},
        {},
        {},
    ),
    "host-local": (
        ipam(type="host-local", **SUBNET),
        {"subnet": "192.0.2.0/25", "ranges": [[{"subnet": "10.9.0.0/24"}]], "routes": [ROUTE]}
        | BOUNDS,
        {"dataDir": "/run/x", "resolvConf": "/etc/resolv.conf"},
        {},
    ),
    "host-local's arguments": (
        first(**MACVLAN, ipam={"type": "host-local", **SUBNET}),
        {},
        {},
        {"args": {"cni": {"ips": ["192.0.2.6"]}}, "runtimeConfig": {"ipRanges": [[SUBNET]]}},
    ),
    "whereabouts": (
        ipam(type="whereabouts", range="192.0.2.0/24"),
        {"range": "192.0.2.0/25", "range_start": "192.0.2.9", "range_end": "192.0.2.19"}
        | {"exclude": ["192.0.2.8/30"], "gateway": "192.0.2.1", "routes": [ROUTE]}
        | {"ipRanges": [{"range": "10.9.0.0/24"}], "addresses": [{"address": "10.8.0.5/24"}]}
        | {"network_name": "blue"},
        {"dns": DNS, "node_slice_size": "/28", "enable_overlapping_ranges": False}
        | {"leader_lease_duration": 9, "leader_renew_deadline": 9, "leader_retry_period": 9}
        | {"log_file": "/x", "log_level": "debug", "reconciler_cron_expression": "0 3 * * *"}
        | {"sleep_for_race": 1, "kubernetes": {"kubeconfig": "/x"}},
        {"configuration_path": "/etc/whereabouts.conf"},
    ),
    "dhcp": (
        ipam(type="dhcp"),
        {"priority": 200, "provide": [{"option": "host-name", "fromArg": "K8S_POD_NAME"}]},
        {"daemonSocketPath": "/run/x", "routes": [ROUTE]},
        {"request": [{"skipDefault": True, "option": "subnet-mask"}]},
    ),
    "dhcp's options": (
        ipam(type="dhcp"),
        {},
        {"request": [{"option": "classless-static-routes"}]},
        {"provide": [{"option": "vendor-class-identifier", "value": "x"}]},
    ),
    "nv-ipam": (
        ipam(IP_POOL, OTHER_POOL, type="nv-ipam"),
        {"poolName": "a,b"},
        {"poolType": "ippool", "forcePoolName": True, "daemonSocket": "unix:///x", "confDir": "/x"}
        | {"daemonCallTimeoutSeconds": 9, "logFile": "/x", "logLevel": "debug"},
        {},
    ),
    "IPPool": (
        nv_pool("IPPool", "ippool", **SUBNET, gateway="192.0.2.1"),
        {"subnet": "192.0.2.0/25", "gateway": "192.0.2.2"} | NV_KEYS,
        {"perNodeBlockSize": 16},
        {"perNodeExclusions": [{"startIndex": 1, "endIndex": 2}]},
    ),
    "CIDRPool": (
        nv_pool(
            "CIDRPool",
            "cidrpool",
            cidr="192.0.2.0/24",
            perNodeNetworkPrefix=28,
            gatewayIndex=1,
            routes=WHOLE_POOL,
        ),
        {"cidr": "192.0.2.0/25", "perNodeNetworkPrefix": 29, "gatewayIndex": 2}
        | NV_KEYS
        | {"routes": [ROUTE, *WHOLE_POOL]},
        # A warning asks for the label that keeps the node's block.
        {"staticAllocations": [{"nodeName": "n1", "prefix": "192.0.2.16/28"}]},
        {"perNodeExclusions": [{"startIndex": 1, "endIndex": 2}]},
    ),
    "the annotation": (
        attachment,
        {"ips": ["192.0.2.9/24"], "mac": MAC, "interface": "x", "interfaceRequest": "x"}
        | {"bandwidth": LIMITS, "cni-args": {"mtu": 1300}, "default-route": ["192.0.2.1"]},
        {"gateway": ["192.0.2.1"], "namespace": "default"},
        {"portMappings": PORTS, "infiniband-guid": "02:00:00:00:00:00:00:07", "deviceID": PCI}
        | {"ipam-claim-reference": "x"},
    ),
    "SriovNetwork": (
        lambda keys: [POLICY({}), SRIOV_NETWORK(keys)],
        {"networkNamespace": "team", "ipam": json.dumps(STATIC), "linkState": "enable", **VF_KEYS}
        | {"minTxRate": 10, "maxTxRate": 90, "metaPlugins": '{"type": "tuning", "mtu": 1400}'},
        {"capabilities": '{"mac": true}', "logLevel": "debug", "logFile": "/x"},
        {"vlanProto": "802.1ad", "resourceName": "other"},
    ),
    "SriovNetworkNodePolicy": (
        lambda keys: [POLICY(keys)],
        {"resourceName": "s", "nodeSelector": {"rack": "r7"}, "mtu": 9000, "numVfs": 4}
        | {"nicSelector": {"pfNames": ["eth1"]}, "deviceType": "vfio-pci"}
        | {"externallyManaged": True},
        # The priority only orders policies.
        {"isRdma": True, "excludeTopology": True, "priority": 9},
        {"needVhostNet": True, "linkType": "ib", "eSwitchMode": "switchdev", "vdpaType": "virtio"}
        | {"bridge": {"ovs": {"bridge": {}}}},
    ),
    "the device plugin": (
        device_plugin,
        {"resourceName": "s", "resourcePrefix": "example.com", "selectors": {"devices": ["154c"]}},
        {"excludeTopology": True, "deviceType": "netDevice"},
        {"additionalInfo": {"*": {"token": "x"}}},
    ),
    "the device plugin's selectors": (
        lambda keys: device_plugin({"selectors": {"vendors": ["8086"]} | keys}),
        {"vendors": ["15b3"], "devices": ["154c"], "drivers": ["iavf"], "pciAddresses": [PCI]}
        | {"pfNames": ["eth1"], "rootDevices": [PCI], "linkTypes": ["ether"], "isRdma": True},
        {},
        {"ddpProfiles": ["x"], "pKeys": ["0x1"], "acpiIndexes": ["1"], "vdpaType": "vhost"}
        | {"auxTypes": ["sf"], "needVhostNet": True},
    ),
}
OUTCOMES = ("converted", "no effect", "error")


@pytest.mark.parametrize("reader", KEYS)
def test_each_key_is_converted_or_has_no_effect_or_is_an_error(convert, reader):
    make, *groups = KEYS[reader]
    without = convert(*make({}))
    assert without.code == 0, without.notes

    def outcome(key, value):
        done = convert(*make({key: value}))
        return "error" if done.code else "no effect" if done.text == without.text else "converted"

    expected = {key: name for name, keys in zip(OUTCOMES, groups, strict=True) for key in keys}
    assert {key: outcome(key, value) for keys in groups for key, value in keys.items()} == expected
