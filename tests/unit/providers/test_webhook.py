"""The webhook as the provider of attributes and base config."""

import datetime
import ipaddress
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nicbus.base.attributes import Version
from nicbus.bus.messages import Code, Refused
from nicbus.config.model import Config, Interface
from nicbus.providers import notifications, webhook_source
from tests.support.provider_servers import Reply, Webhook
from tests.support.providers import nic, until

ONE, TWO = nic(1), nic(2)
RAIL = {"example.com/rail": 3}
MTU = Config(interface=Interface(mtu=1400))


@pytest.fixture
def webhook(serve):
    return serve(Webhook())


@pytest.fixture
def ask(start, webhook):
    def ask(*devices, url=webhook.url, refresh_s=60):
        flags = {"cloud_provider_hint": "webhook", "inventory_max_poll_interval": refresh_s}
        return start(*devices, webhook_url=url, **flags)

    return ask


@pytest.fixture
def tls(tmp_path):
    """A server's context, whose self-signed certificate is in server.pem."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=webhook")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(pem, form, serialization.NoEncryption())
    (tmp_path / "server.pem").write_bytes(certificate.public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    return context


def only_for(device, reply):
    def fault(call):
        if call.body.get("mac_address") != device.mac:
            return None
        return reply(call) if callable(reply) else reply

    return fault


@pytest.mark.parametrize("transport", ["http", "prefix", "https", "unix"])
async def test_each_transport_gives_attributes_and_config(
    ask, serve, tls, tmp_path, monkeypatch, transport
):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
    where = {
        "prefix": {"prefix": "/hooks/v1"},
        "https": {"tls": tls},
        "unix": {"socket_path": tmp_path / "s"},
    }
    server = serve(Webhook(**where.get(transport, {})))
    providers = ask(ONE, url=server.url + (server.prefix and f"{server.prefix}/"))

    assert await providers.first_offer(ONE) == RAIL
    assert await providers.config_for(ONE) == MTU
    assert (server.calls[0].headers["Host"] == "localhost") == (transport == "unix")


async def test_an_untrusted_certificate_is_refused(ask, serve, tls):
    server = serve(Webhook(tls=tls))
    assert "its certificate is not trusted" in await ask(ONE, url=server.url).event()
    assert server.calls == []


async def test_a_password_in_the_url_is_sent_and_never_shown(ask, webhook):
    webhook.faults[Webhook.HEALTH] = Reply(500)
    event = await ask(ONE, url=webhook.url.replace("//", "//user:hunter2@")).event()
    assert webhook.calls[0].headers["Authorization"].startswith("Basic ")
    assert event.startswith(f"provider webhook at {webhook.url}: ")


async def test_devices_are_named_as_dranet_names_them(ask, webhook):
    ib_only, dummy = nic(2, if_name="", mac=""), nic(3, name="d0", if_name="d0", pci_address="")
    providers = ask(ONE, ib_only, dummy, nic(4, use="none"))
    await until(lambda: len(providers.offers) == 4)

    def bodies(path):
        return sorted((call.body for call in webhook.calls_to(path)), key=lambda body: body["name"])

    one = {"mac_address": ONE.mac, "pci_address": ONE.pci_address}
    assert bodies(Webhook.ATTRIBUTES) == [
        {"name": "", "pci_address": ib_only.pci_address},
        {"name": "d0", "mac_address": dummy.mac},
        {"name": "eth1", **one},
    ]
    assert bodies(Webhook.CONFIG)[1] == {"name": "pci-0000-3b-00-1", **one}


async def test_all_four_types_are_taken_under_any_name(ask, webhook):
    webhook.documents[Webhook.ATTRIBUTES] = {
        "dra.net/mtu": {"int": 0},
        "zone": {"string": "", "int": None},
        "example.com/fast": {"bool": False},
        "example.com/firmware": {"version": "1.2.3-rc.1+b7"},
    }
    assert await ask(ONE).first_offer(ONE) == {
        "dra.net/mtu": 0,
        "dra.net/zone": "",
        "example.com/fast": False,
        "example.com/firmware": Version("1.2.3-rc.1+b7"),
    }


@pytest.mark.parametrize(
    ("name", "value", "remedy"),
    [
        ("example.com/long", {"string": "é" * 33}, "at most 64 bytes"),
        ("example.com/with-dash", {"int": 1}, "letters, digits and _"),
        ("example.com/" + "a" * 33, {"int": 1}, "1 to 32"),
        ("Example.com/a", {"int": 1}, "DNS domain"),
        ("a/b/c", {"int": 1}, "DNS domain"),
        ("example.com/big", {"int": 2**63}, "64 bits"),
        ("example.com/version", {"version": "v1.2"}, "semantic version"),
        ("example.com/bare", "text", "exactly one of"),
        ("example.com/two", {"int": 1, "bool": True}, "exactly one of"),
        ("example.com/mixed", {"int": True}, "exactly one of"),
    ],
)
async def test_a_bad_attribute_is_named_and_left_out(ask, webhook, name, value, remedy):
    webhook.documents[Webhook.ATTRIBUTES][name] = value
    providers = ask(ONE)

    assert await providers.first_offer(ONE) == RAIL
    [event] = providers.events
    for part in ("provider webhook", ONE.name, f"{name} is ", remedy):
        assert part in event


@pytest.mark.parametrize(
    ("path", "reply", "cause"),
    [
        (Webhook.CONFIG, Reply(200, {"interface": {"mtu": 5}}), "interface.mtu is 5"),
        (Webhook.CONFIG, Reply(200, ""), "truncated"),
        (Webhook.CONFIG, Reply(500, "no such rack"), "500: no such rack"),
        (Webhook.ATTRIBUTES, Reply(200, b" " * 2**21), "more than 1048576 bytes"),
        (Webhook.ATTRIBUTES, Reply(200, b'{"a": {"string": "\xff"}}'), "UTF-8"),
        (Webhook.ATTRIBUTES, Reply(200, {f"a{n}": {"int": n} for n in range(33)}), "33 attributes"),
    ],
    ids=["bad-field", "empty", "error", "oversized", "not-text", "too-many"],
)
async def test_a_bad_answer_withholds_its_device_and_no_other(ask, webhook, path, reply, cause):
    webhook.faults[path] = only_for(ONE, reply)
    providers = ask(ONE, TWO)

    event = await providers.event()
    for part in ("provider webhook", ONE.name, path, cause, "the device is not offered"):
        assert part in event
    assert await providers.first_offer(TWO) == RAIL
    assert ONE.name not in providers.offers

    webhook.faults.clear()
    assert await providers.first_offer(ONE) == RAIL
    assert (providers.events, providers.status().ok) == ([event], True)


async def test_a_slow_answer_delays_no_other_device(ask, webhook):
    webhook.faults[Webhook.ATTRIBUTES] = only_for(ONE, webhook.hang)
    providers = ask(ONE, TWO)
    await providers.first_offer(TWO)
    assert (providers.attributes_for(ONE), providers.events) == (None, [])


@pytest.mark.parametrize("reply", [Reply(404), Reply(501), Reply(200, "null\n"), Reply(200, {})])
async def test_a_device_that_the_server_has_nothing_for_is_offered_bare(ask, webhook, reply):
    webhook.faults = {Webhook.ATTRIBUTES: reply, Webhook.CONFIG: reply}
    providers = ask(ONE)
    assert await providers.first_offer(ONE) == {}
    assert (await providers.config_for(ONE), providers.events) == (Config(), [])


async def test_keys_that_dranet_ignores_in_a_config_are_ignored(ask, webhook):
    webhook.documents[Webhook.CONFIG] = {
        "Interface": {"MTU": 1400, "colour": "blue"},
        "vf": {"trust": True},
        "ipam": {"type": "whereabouts"},
    }
    assert await ask(ONE).config_for(ONE) == MTU


async def test_the_last_good_answers_outlive_an_outage(ask, webhook):
    providers = ask(ONE, refresh_s=0.05)
    await providers.first_offer(ONE)

    webhook.stop()
    providers.see(ONE, TWO)
    assert "connection refused" in await providers.event()
    assert (providers.attributes_for(ONE), providers.attributes_for(TWO)) == (RAIL, None)
    assert await providers.config_for(ONE) == MTU
    with pytest.raises(Refused, match="connection refused") as refusal:
        await providers.config_for(TWO)
    assert refusal.value.code == Code.UNAVAILABLE

    webhook.documents[Webhook.ATTRIBUTES] = {"example.com/rail": {"int": 4}}
    webhook.start()
    for device in (ONE, TWO):
        await providers.offer_with(device, "example.com/rail", 4)
    assert (len(providers.events), providers.status().ok) == (1, True)


async def test_a_renamed_link_keeps_its_answer_and_another_nic_does_not_inherit_it(ask, webhook):
    providers = ask(ONE, TWO)
    await until(lambda: len(providers.offers) == 2)
    webhook.stop()

    providers.see(renamed := nic(1, if_name="fast0"), other := nic(2, mac="02:00:00:00:00:99"))

    assert (providers.attributes_for(renamed), providers.attributes_for(other)) == (RAIL, None)


async def test_a_second_bad_field_is_a_second_event(ask, webhook):
    webhook.documents[Webhook.ATTRIBUTES] = {"bad one": {"int": 1}}
    providers = ask(ONE, refresh_s=0.02)
    await until(lambda: len(webhook.calls_to(Webhook.ATTRIBUTES)) > 3)

    webhook.documents[Webhook.ATTRIBUTES] = {"bad two": {"int": 1}}

    await until(lambda: "bad two" in providers.events[-1])
    assert len(providers.events) == 2


async def test_a_claim_gets_a_fresh_config_or_else_the_last_one(ask, webhook, monkeypatch):
    providers = ask(ONE)
    await providers.first_offer(ONE)

    webhook.documents[Webhook.CONFIG] = {"interface": {"mtu": 9000}}
    assert (await providers.config_for(ONE)).interface.mtu == 9000

    monkeypatch.setattr(webhook_source, "FRESH_CONFIG_S", 0.05)
    webhook.faults[Webhook.CONFIG] = webhook.hang
    assert (await providers.config_for(ONE)).interface.mtu == 9000


async def test_a_claim_is_told_the_bad_field_of_its_base_config(ask, webhook):
    webhook.documents[Webhook.CONFIG] = {"routes": [{"destination": "nowhere"}]}
    with pytest.raises(Refused, match=r"webhook.*routes\[0\].destination") as refusal:
        await ask().config_for(ONE)
    assert refusal.value.code == Code.INVALID


async def test_one_mistake_for_many_devices_makes_few_events_and_goes_with_them(ask, webhook):
    webhook.documents[Webhook.ATTRIBUTES] = {"bad name": {"int": 1}}
    providers = ask(*(nic(name=f"d{n}") for n in range(50)))
    await until(lambda: len(providers.offers) == 50)
    assert len(providers.events) == notifications.MAX_REPORTED
    assert "and 49 more" in providers.status().message

    providers.see()
    assert providers.status().ok


async def test_a_server_without_the_cloud_role_is_not_asked_about_devices(ask, webhook):
    webhook.documents[Webhook.HEALTH] = {"profileProvider": True}
    providers = ask(ONE)

    assert await providers.first_offer(ONE) == {}
    assert await providers.config_for(ONE) == Config()
    assert {call.path for call in webhook.calls} == {Webhook.HEALTH}
    assert "cloudProvider" in providers.status().message
