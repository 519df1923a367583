"""Who may set `spoofCheck`, and what a pod is kept from posing as."""

import re
from pathlib import Path

import pytest
import yaml

from nicbus.bus.messages import Refused
from nicbus.config.faults import ConfigError
from nicbus.config.parse import parse
from nicbus_cli.manifests.validate import main
from tests.support.resolver import Lists, allocated, resolved

GUIDE = Path(__file__).parents[3] / "docs/guides/forgery-and-rates.md"


def test_the_guides_class_is_valid(tmp_path):
    (manifest,) = re.findall(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    (path := tmp_path / "class.yaml").write_text(manifest)
    assert main([str(path)]) == 0
    assert parse(yaml.safe_load(manifest)["spec"]["config"][0]["opaque"]["parameters"]).spoof_check


@pytest.mark.parametrize(
    "of_class", [None, {"spoofCheck": True}, {"spoofCheck": True, "final": False}]
)
async def test_a_claim_cannot_turn_the_check_off(of_class):
    with pytest.raises(Refused, match="only a DeviceClass may turn the check off"):
        await resolved({"spoofCheck": False}, of_class=of_class)


async def test_a_claim_may_turn_the_check_up_or_repeat_its_class():
    assert (await resolved({"spoofCheck": True})).spoof_check is True
    off = {"spoofCheck": False}
    assert (await resolved(off, of_class=off)).spoof_check is False


def test_a_providers_answer_cannot_turn_the_check_off():
    assert parse({"spoofCheck": False}, ignore_unknown=True).spoof_check is None


async def test_a_claim_cannot_lift_its_classs_rate():
    with pytest.raises(Refused, match=r"is final and sets interface\.ingressRate"):
        await resolved(
            {"interface": {"ingressRate": 0}}, of_class={"interface": {"ingressRate": 9}}
        )


@pytest.mark.parametrize(
    ("interface", "words"),
    [
        ({"ipvlan": {"mode": "l3s"}, "ingressRate": 1}, "use mode l3"),
        ({"egressRate": -1}, "interface.egressRate"),
        ({"ingressRate": "fast"}, "bit/s"),
    ],
)
def test_a_rate_that_cannot_be_kept_is_refused(interface, words):
    with pytest.raises(ConfigError, match=words):
        parse({"interface": interface})


def device_class(network, *ranges):
    parameters = {"network": network, "ipam": {"ranges": list(ranges)}}
    return {"spec": {"config": [{"opaque": {"driver": "dra.net", "parameters": parameters}}]}}


async def test_the_pools_and_gateways_of_a_networks_other_classes_are_guarded():
    classes = [
        device_class(
            "blue", {"subnet": "192.0.2.0/24", "gateway": "192.0.2.1", "rangeEnd": "192.0.2.99"}
        ),
        device_class("blue", {"subnet": "198.18.0.0/16", "perNodePrefix": 24}),
        device_class("blue", {"subnet": "203.0.113.0/24", "rangeStart": "::1"}, {"fromLink": True}),
        device_class("red", {"subnet": "198.51.100.0/24", "gateway": "198.51.100.1"}),
    ]
    api = Lists(deviceclasses=classes)

    given = await allocated(None, of_class={"network": "blue"}, api=api)

    assert [(source.subnet, source.range_end) for source in given.network_ranges] == [
        ("192.0.2.0/24", "192.0.2.99"),
        ("198.18.0.0/16", None),
    ]
    assert given.network_gateways == ("192.0.2.1",)


async def test_no_class_is_read_for_a_network_with_no_name_of_its_own():
    api = Lists()
    given = await allocated(None, of_class={"interface": {"mtu": 1400}}, api=api)
    assert (given.network_ranges, api.asked) == ((), [])
