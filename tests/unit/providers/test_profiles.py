"""The webhook as the provider of profiles."""

import msgspec
import pytest

from nicbus.base import context
from nicbus.bus.claim_messages import Hold
from nicbus.bus.messages import Code, Ref, Refused
from nicbus.config.model import Config, Interface
from tests.support.provider_servers import Gce, Reply, Webhook
from tests.support.providers import nic

ONE = nic()
CLAIM = Ref(namespace="default", name="blue", uid="11111111-2222-3333-4444-555555555555")
BLUE = Config(profile="example.com/blue")


class Journal:
    def __init__(self):
        self.holds = {}

    async def intend(self, hold):
        self.holds[hold.kind, hold.key] = msgspec.json.encode(hold)

    @property
    def hold(self):
        [stored] = self.holds.values()
        return msgspec.json.decode(stored, type=Hold)


@pytest.fixture
def journal():
    return Journal()


@pytest.fixture
def webhook(serve):
    return serve(Webhook(cloud=False))


@pytest.fixture
async def allocate(start, webhook, journal):
    flags = {"cloud_provider_hint": "NONE", "profile_provider": "webhook"}
    providers = start(webhook_url=webhook.url, **flags)
    return lambda config=BLUE: providers.allocate_profile(CLAIM, ONE, config, journal.intend)


async def test_a_profile_is_journalled_and_then_asked_for_in_dranets_form(
    allocate, webhook, journal
):
    journalled = []
    webhook.faults[Webhook.ALLOCATE] = lambda _: journalled.extend(journal.holds)

    answer = await allocate()

    assert journalled == [("profile", ONE.name)]
    assert answer.interface.addresses == ("192.0.2.1/29",)
    assert webhook.calls[-1].body == {
        "device": {"name": ONE.name, "mac_address": ONE.mac, "pci_address": ONE.pci_address},
        "claim_uid": CLAIM.uid,
        "config": {"profile": "example.com/blue", "interface": {}},
    }
    assert await allocate() == answer


async def test_dhcp_is_spelled_as_dranet_spells_it(allocate, webhook):
    await allocate(Config(profile=BLUE.profile, interface=Interface(addressing="DHCP")))
    assert webhook.calls[-1].body["config"]["interface"]["dhcp"] is True


async def test_nothing_is_taken_if_the_journal_fails(start, webhook):
    async def intend(_):
        raise Refused(Code.UNREACHABLE, "netagent is away")

    with pytest.raises(Refused, match="netagent is away"):
        await start(webhook_url=webhook.url).allocate_profile(CLAIM, ONE, BLUE, intend)
    assert not webhook.calls_to(Webhook.ALLOCATE)


@pytest.mark.parametrize("keeps_flag", [True, False])
async def test_a_release_works_after_an_outage_and_a_restart(
    allocate, start, webhook, journal, keeps_flag
):
    await allocate()
    restarted = start(cloud_provider_hint="NONE", webhook_url=webhook.url if keeps_flag else "")

    webhook.stop()
    with pytest.raises(Refused, match=r"did not release.*connection refused"):
        await restarted.release_profile(CLAIM, journal.hold)
    webhook.start()
    await restarted.release_profile(CLAIM, journal.hold)

    assert webhook.leases == {}
    told = webhook.calls[-1].body["config"]
    assert told["interface"] == {"name": "eth1", "addresses": ["192.0.2.1/29"]}


@pytest.mark.parametrize(
    ("reply", "code", "cause"),
    [
        (Reply(400, "bad mtu"), Code.INVALID, "400: bad mtu"),
        (Reply(404, "unknown profile"), Code.INVALID, "404: unknown profile"),
        (Reply(409, "in use"), Code.UNAVAILABLE, "409: in use"),
        (Reply(500, "x" * 10**5), Code.UNAVAILABLE, "500: xxx"),
        (Reply(200, {"interface": {"addresses": ["a"]}}), Code.INVALID, "interface.addresses[0]"),
    ],
    ids=["400", "404", "409", "500", "bad-field"],
)
async def test_a_refusal_quotes_the_server_and_leaves_a_hold(
    allocate, webhook, journal, reply, code, cause
):
    webhook.faults[Webhook.ALLOCATE] = reply
    with pytest.raises(Refused) as refusal:
        await allocate()

    assert refusal.value.code == code
    assert all(part in refusal.value.message for part in (webhook.url, BLUE.profile, cause))
    assert len(refusal.value.message) < 600
    assert journal.hold.kind == "profile"


async def test_a_silent_server_is_given_up_within_the_callers_deadline(allocate, webhook):
    await allocate()
    webhook.faults[Webhook.ALLOCATE] = webhook.hang
    with context.request(0.4), pytest.raises(Refused, match=r"no answer in 0\.\d+ s"):
        await allocate()


async def test_not_found_ends_a_release_only_if_the_profile_was_never_granted(
    allocate, start, webhook, journal
):
    providers = start(cloud_provider_hint="NONE", webhook_url=webhook.url)
    webhook.faults[Webhook.RELEASE] = Reply(404, "unknown profile")
    with pytest.raises(Refused):
        await allocate(Config(profile="misspelt"))
    await providers.release_profile(CLAIM, journal.hold)

    await allocate()
    with pytest.raises(Refused, match="404"):
        await providers.release_profile(CLAIM, journal.hold)


@pytest.mark.parametrize(
    ("role", "hint", "on_gce", "resolves"),
    [
        ("cloud", "webhook", False, True),
        ("cloud", "", False, True),
        ("cloud", "", True, False),
        ("cloud", "NONE", False, False),
        ("webhook", "", True, True),
        ("none", "webhook", False, False),
    ],
)
async def test_the_flags_choose_who_resolves_profiles(
    start, serve, webhook, journal, role, hint, on_gce, resolves
):
    flags = {"profile_provider": role, "cloud_provider_hint": hint, "webhook_url": webhook.url}
    providers = start(cloud=serve(Gce()) if on_gce else None, **flags)
    allocation = providers.allocate_profile(CLAIM, ONE, BLUE, journal.intend)
    if resolves:
        assert (await allocation).interface.addresses
        return
    with pytest.raises(Refused, match="no profile provider") as refusal:
        await allocation
    assert (refusal.value.code, journal.holds) == (Code.INVALID, {})


async def test_a_server_that_gains_the_profile_role_is_used_without_a_restart(allocate, webhook):
    webhook.documents[Webhook.HEALTH] = {}
    with pytest.raises(Refused, match="profileProvider: true"):
        await allocate()

    webhook.documents[Webhook.HEALTH] = {"profileProvider": True}
    assert (await allocate()).interface.addresses
