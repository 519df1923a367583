from pathlib import Path

import pytest

from nicbus.base.cel import DEFAULT_FILTER
from nicbus.settings import flags


def test_the_arguments_of_a_dranet_manifest_are_read_as_go_reads_them():
    argv = """--v=4 -hostname-override Node-A --filter= --move-ib-interfaces=false --logtostderr
        --inventory-min-poll-interval 500ms --inventory-max-poll-interval=1m30s -stderrthreshold 2
        --inventory-poll-burst=7 --cloud-provider-hint=azure --profile-provider none --db-path=
        --feature-gates=DRAListTypeAttributes=true,PersistentResourceSliceAttributes=false
        --kubelet-root-dir /data/kubelet --bind-address=:9999 --log-events"""
    settings = flags.read(argv.split(), {})
    assert (settings.v, settings.node_name, settings.filter) == (4, "node-a", "")
    assert (settings.move_ib_interfaces, settings.log_events, settings.db_path) == (False, True, "")
    assert (settings.inventory_min_poll_interval, settings.inventory_max_poll_interval) == (0.5, 90)
    assert (settings.cloud_provider_hint, settings.profile_provider) == ("AZURE", "none")
    assert list(settings.feature_gates.values()) == [True, False]
    assert (settings.kubelet_root_dir, settings.bind_address) == (Path("/data/kubelet"), ":9999")


def test_a_flag_wins_over_its_variable_and_a_variable_over_the_default():
    environ = {"NICBUS_V": "2", "NICBUS_UPLINKS": "eth0, bond0"}
    settings = flags.read(["--v", "6"], environ)
    assert (settings.v, settings.uplinks, settings.filter) == (6, ("eth0", "bond0"), DEFAULT_FILTER)


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ("--kubeconfg x", "did you mean --kubeconfig?"),
        ("--filter", "--filter needs a value"),
        ("--log-events false", "write a boolean as --name=false"),
        ("--log-events=maybe", "--log-events is 'maybe': use true or false"),
        ("--reconcile-interval=60", "use a duration such as"),
        ("--reconcile-interval=0s", "use a value above 0"),
        ("--v=-1", "use a whole number"),
        ("--profile-provider=other", "use one of cloud, webhook, none"),
        ("--feature-gates=Other=true", "use DRAListTypeAttributes or"),
        ("--feature-gates=DRAListTypeAttributes", "use NAME=VALUE"),
        ("--bus-port=70000", "use 1 to 65535"),
    ],
)
def test_a_bad_flag_is_refused_with_the_form_expected(argv, words):
    with pytest.raises(ValueError, match="-") as error:
        flags.read(argv.split(), {})
    assert words in str(error.value)
