"""Hypothesis strategies for valid configs, as the JSON that a user would write."""

from hypothesis import strategies as st

SUBNETS = {4: "192.0.2.{}", 6: "2001:db8:1::{}"}
FAR = {4: "198.51.100.{}/29", 6: "2001:db8:f:{}::/64"}
LENGTHS = {4: 24, 6: 64}
# Offloads that a veth can switch, each without the others.
FEATURES = ("rx-checksumming", "gso", "generic-receive-offload", "rx-vlan-hw-parse")

macs = st.binary(min_size=5, max_size=5).map(lambda tail: (b"\x02" + tail).hex(":"))
tables = st.integers(100, 103)


def some(**optional):
    return st.fixed_dictionaries({}, optional=optional)


def hosts(family, low, high):
    return st.integers(low, high).map(SUBNETS[family].format)


def prefixes(family):
    return st.integers(1, 30).map(lambda number: FAR[family].format(number * 8))


def routes(family, own):
    way = st.just({"scope": 253}) | st.fixed_dictionaries({"gateway": hosts(family, 1, 9)})
    rest = st.fixed_dictionaries(
        {"destination": prefixes(family)},
        optional={"source": st.sampled_from(own), "table": tables, "metric": st.integers(1, 2000)},
    )
    return st.builds(lambda one, other: one | other, rest, way)


def rules(family):
    return st.fixed_dictionaries(
        {"priority": st.integers(1, 32765), "table": tables, "source": prefixes(family)},
        optional={"destination": prefixes(family)},
    )


def neighbors(family):
    return st.fixed_dictionaries({"destination": hosts(family, 200, 209), "hardwareAddr": macs})


@st.composite
def link_configs(draw):
    """Configs that a plain veth accepts: no DHCP, IPAM, VRF, VF or child link."""
    families = draw(st.sampled_from([(4,), (6,), (4, 6)]))
    own = {
        family: draw(st.lists(hosts(family, 100, 120), min_size=1, max_size=3, unique=True))
        for family in families
    }
    sizes = st.integers(16384, 65536)
    interface = draw(
        some(
            name=st.sampled_from(["net1", "data.7", "a-b_c", "fifteen-bytes-0"]),
            mtu=st.integers(1280, 9000),
            hardwareAddr=macs,
            gsoMaxSize=sizes,
            groMaxSize=sizes,
            gsoIPv4MaxSize=sizes,
            groIPv4MaxSize=sizes,
            forwarding=st.booleans(),
            disableEbpfPrograms=st.booleans(),
            arpIgnore=st.sampled_from([0, 1, 2, 3, 8]),
            arpAnnounce=st.integers(0, 2),
        )
    )
    interface["addresses"] = [f"{one}/{LENGTHS[family]}" for family in own for one in own[family]]
    rest = some(
        routes=st.lists(st.one_of([routes(family, own[family]) for family in own]), max_size=4),
        rules=st.lists(st.one_of([rules(family) for family in own]), max_size=3),
        neighbors=st.lists(st.one_of([neighbors(family) for family in own]), max_size=3),
        ethtool=some(features=st.dictionaries(st.sampled_from(FEATURES), st.booleans())),
    )
    return {"interface": interface, **draw(rest)}


def ranges(family):
    return st.fixed_dictionaries(
        {"subnet": st.just(f"{SUBNETS[family].format(0)}/{LENGTHS[family]}")},
        optional={
            "rangeStart": hosts(family, 10, 19),
            "rangeEnd": hosts(family, 50, 59),
            "gateway": hosts(family, 1, 9),
            "exclude": st.lists(hosts(family, 20, 29), max_size=3),
        },
    )


@st.composite
def valid_configs(draw):
    """Configs that pass every check that needs no device, as a DeviceClass may give them."""
    config = draw(link_configs()) | draw(some(profile=st.just("example.com/blue")))
    interface = config["interface"]
    isolation = st.sampled_from(["bridge", "private", "vepa"])
    kind = draw(st.sampled_from(["Passthrough", "Macvlan", "IPVLAN"]))
    interface["type"] = kind
    if kind == "Macvlan":
        interface |= draw(some(macvlan=some(mode=isolation)))
    elif kind == "IPVLAN":
        interface.pop("hardwareAddr", None)
        interface |= draw(some(ipvlan=some(mode=st.sampled_from(["l2", "l3s"]), flag=isolation)))
    else:
        vf = some(vlan=st.integers(0, 4094), trust=st.booleans(), maxTxRate=st.integers(0, 10**5))
        config |= draw(some(vf=vf))
    if not config.get("rules"):
        vrf = st.fixed_dictionaries({"name": st.just("blue")}, optional={"table": tables})
        interface |= draw(some(vrf=vrf))
    addressing = draw(st.sampled_from(["Static", "Unnumbered", "DHCP"]))
    if addressing == "Static" or kind == "IPVLAN":
        pools = st.lists(ranges(4) | ranges(6), max_size=2)
        config |= draw(some(ipam=some(ranges=pools, conflictDetection=st.booleans())))
    else:
        interface |= {"addressing": addressing, "addresses": []}
    return config
