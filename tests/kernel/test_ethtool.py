"""Offloads on real veths and macvlans, as the `ethtool` command sees them."""

import msgspec
import pytest

from nicbus.config.faults import ConfigError
from nicbus.config.sections.ethtool import Ethtool
from nicbus_netagent.kernel import ethtool
from tests.support.ports import port_on

LONG_ALIASES = {
    "rx": "rx-checksumming",
    "tx": "tx-checksumming",
    "sg": "scatter-gather",
    "tso": "tcp-segmentation-offload",
    "gso": "generic-segmentation-offload",
    "gro": "generic-receive-offload",
    "rxvlan": "rx-vlan-offload",
    "txvlan": "tx-vlan-offload",
}


@pytest.fixture
def port(host):
    host.ip("link add name data0 numrxqueues 4 numtxqueues 4 up type veth peer name peer0")
    with port_on(host, "data0") as found:
        yield found


def shown(host, name="data0"):
    lines = host.run("ethtool", "--show-features", name).splitlines()[1:]
    return dict(line.strip().split(": ") for line in lines)


def configure(port, features):
    changes = ethtool.resolve(Ethtool(features=features), ethtool.read(port.ns, port.index))
    ethtool.apply(port.ns, port.index, changes)


def test_each_alias_switches_what_the_command_means_by_it(host, port):
    before, state = shown(host), ethtool.read(port.ns, port.index)

    for short, long in LONG_ALIASES.items():
        for name in (short, long):
            for on in (False, True):
                configure(port, {name: on})
                assert shown(host)[long] == ("on" if on else "off")
        ethtool.restore(port.ns, port.index, state)

    assert shown(host) == before


def test_a_kernel_name_wins_over_an_alias_that_covers_it(host, port):
    configure(port, {"tx-tcp6-segmentation": True, "tso": False})

    assert (shown(host)["tx-tcp6-segmentation"], shown(host)["tx-tcp-segmentation"]) == (
        "on",
        "off",
    )


def test_a_fixed_feature_passes_with_the_value_that_it_has(host, port):
    host.ip("link add link data0 name child type macvlan")
    wanted = {"large-receive-offload": False, "ufo": False, "ntuple": False, "gro": False}

    for name in ("child", "data0"):
        with port_on(host, name) as each:
            configure(each, wanted)
        assert shown(host, name)["generic-receive-offload"] == "off"


def test_every_fault_is_named_with_its_remedy(port):
    wanted = Ethtool(
        features={"rx-checksums": False, "lro": True, "ufo": True, "zzz": True, "*": True},
        private_flags={"legacy-rx": True},
    )

    with pytest.raises(ConfigError) as error:
        ethtool.resolve(wanted, ethtool.read(port.ns, port.index))

    assert [str(fault).removeprefix("ethtool.") for fault in error.value.faults] == [
        "features.rx-checksums is false: unknown feature, did you mean rx-checksum?",
        "features.lro is true: this device can't turn it on; remove the line",
        "features.ufo is true: this device can't turn it on; remove the line",
        "features.zzz is true: unknown feature, use a name that `ethtool -k` shows",
        "features.* is true: unknown feature, use a name that `ethtool -k` shows",
        "privateFlags.legacy-rx is true: unknown flag, the device has none",
    ]


def test_a_feature_that_is_fixed_on_is_named_when_an_alias_would_turn_it_off(host):
    with port_on(host, "lo") as port, pytest.raises(ConfigError, match="turn tx-checksum-ip-gen"):
        configure(port, {"tx": False})


def test_a_feature_that_the_kernel_leaves_off_is_an_error(port):
    with pytest.raises(OSError, match=r"ethtool\.features\.tso is true: the kernel kept"):
        configure(port, {"sg": False, "tso": True})


def test_restore_undoes_a_workloads_changes_and_keeps_what_was_only_requested(host, port):
    host.sh("ethtool -K data0 sg off")  # TSO goes off with it, but stays requested.
    before = shown(host), host.sh("ethtool -l data0")
    saved = msgspec.json.encode(ethtool.read(port.ns, port.index))
    host.sh("ethtool -K data0 sg on tso off gro on rx off; ethtool -L data0 rx 2 tx 3")

    for _ in range(2):
        ethtool.restore(port.ns, port.index, msgspec.json.decode(saved, type=ethtool.State))

    assert (shown(host), host.sh("ethtool -l data0")) == before


def test_a_link_that_is_gone_is_an_error(host, port):
    host.ip("link delete data0")

    with pytest.raises(OSError, match="No such device"):
        ethtool.read(port.ns, port.index)
