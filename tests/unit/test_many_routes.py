"""A link may have any number of routes, so work that needs few of them parses few."""

from types import SimpleNamespace

import pytest

from nicbus.config.model import Config
from nicbus_netagent.device import plan
from nicbus_netagent.device.host import link_snapshot
from nicbus_netagent.journal.records import Snapshot
from nicbus_netagent.kernel import routes
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.routes import Route

DIRECT = [Route.make(f"10.{number}.0.0/16").relinked(lambda _: 700) for number in range(50)]
RECORD = SimpleNamespace(allocation=SimpleNamespace(config=Config()), lease=None)


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda value: calls.append(value) or function(value))
    return calls


def test_a_snapshot_parses_only_the_absent_routes_that_need_its_link(monkeypatch):
    address = Address.from_cidr("192.0.2.10/24")
    needy = Route.make("203.0.113.0/24", source="192.0.2.10").relinked(lambda _: 700)
    saved = tuple(route.payload for route in (*DIRECT, needy))
    away = Snapshot(0, Link(index=700, name="away0"), routes=saved)
    parsed = counted(monkeypatch, routes, "_attributes")

    departed, _ = link_snapshot._departed_routes(
        Link(index=800, name="data0"), {address.ip.packed}, [away]
    )

    assert [route.key for route in departed] == [needy.key]
    assert set(parsed) == {needy.payload}


@pytest.mark.parametrize(
    ("gateway", "is_reached", "prefixes_read"),
    [("192.0.2.1", True, 1), ("10.2.0.1", True, 4), ("203.0.113.1", False, 51)],
)
def test_prefixes_are_read_only_until_each_router_is_reached(
    monkeypatch, gateway, is_reached, prefixes_read
):
    default = Route.make("0.0.0.0/0", gateway=gateway)
    planned = plan.Plan([Address.from_cidr("192.0.2.10/24")], [default], DIRECT, [], [])
    read, ip_network = [], plan.ipaddress.ip_network
    counting = SimpleNamespace(
        ip_address=plan.ipaddress.ip_address,
        ip_network=lambda prefix: read.append(prefix) or ip_network(prefix),
    )
    monkeypatch.setattr(plan, "ipaddress", counting)

    assert plan.gateways(RECORD, planned) == [gateway] * is_reached
    assert len(read) == prefixes_read
