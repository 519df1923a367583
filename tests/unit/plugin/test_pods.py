import asyncio
from types import SimpleNamespace

import msgspec
import pytest

from nicbus.messages import ClaimState, Ref
from nicbus.settings import Settings
from nicbus.tasks import PriorityGate
from nicbus_plugin.claims import Claims
from nicbus_plugin.objects import Claim, Pod
from nicbus_plugin.pods import Pods


async def test_a_pod_counts_as_joining_a_claim_by_its_name_until_the_claim_is_read(tmp_path):
    answer = asyncio.get_running_loop().create_future()
    service = SimpleNamespace(settings=Settings(run_dir=tmp_path), check=lambda *_, **__: None)
    pods = Pods(service, SimpleNamespace(get=lambda *_, **__: answer), PriorityGate(3600))
    spec = {"resourceClaims": [{"name": "nic", "resourceClaimName": "fast"}]}
    metadata = {"namespace": "team", "name": "next", "uid": "pod"}
    pod = msgspec.convert({"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}, Pod)
    pods.watch.items["pod"] = pod
    pods._changed(None, pod)

    assert pods.newcomer(Ref("team", "fast", "old")) == Ref("team", "next", "pod")
    assert pods.newcomer(Ref("other", "fast", "old")) is None
    assert pods.newcomer(Ref("team", "slow", "old")) is None

    user = {"resource": "pods", "name": "next", "uid": "pod"}
    namesake = {"metadata": {"name": "fast", "uid": "new"}, "status": {"reservedFor": [user]}}
    answer.set_result(msgspec.convert(namesake, Claim))
    assert await pods.needs(Ref("team", "next", "pod")) == []
    assert pods.newcomer(Ref("team", "fast", "old")) is None


WHOLE, ONE_REQUEST = [{"name": "nic"}], [{"name": "nic", "request": "first"}]
EXTENDED = {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}


@pytest.mark.parametrize(
    ("init", "main", "status", "is_held_back"),
    [
        (WHOLE, WHOLE, {}, True),
        ([], WHOLE, {}, False),
        (WHOLE, [], {}, False),
        (WHOLE, ONE_REQUEST, {}, False),
        (WHOLE, WHOLE, EXTENDED, False),
    ],
)
def test_cdi_is_trusted_only_if_every_container_lists_every_claim_whole(
    init, main, status, is_held_back
):
    spec = {
        "resourceClaims": [{"name": "nic", "resourceClaimName": "fast"}],
        "initContainers": [{"resources": {"claims": init}}],
        "containers": [{"resources": {"claims": main}}],
    }
    pod = msgspec.convert({"metadata": {"name": "pod"}, "spec": spec, "status": status}, Pod)
    assert pod.lists_its_claims() is is_held_back


async def test_a_claim_that_the_journal_lost_is_forgotten_unless_it_is_wanted_or_at_work():
    claims = Claims(SimpleNamespace(bus=None, failures=None), None, None, None, None)
    claims.prepared = dict.fromkeys(["journalled", "wanted", "busy", "lost"], ())
    journal = [ClaimState(claim=Ref("team", "fast", "journalled"), phase="prepared")]
    async with claims.locks.hold("busy"):
        claims.learn(journal, ["wanted"])
    assert set(claims.prepared) == {"journalled", "wanted", "busy"}
