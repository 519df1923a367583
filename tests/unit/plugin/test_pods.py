import asyncio
from types import SimpleNamespace

import msgspec

from nicbus.messages import Ref
from nicbus.settings import Settings
from nicbus.tasks import RightOfWay
from nicbus_plugin.objects import Claim, Pod
from nicbus_plugin.pods import Pods


async def test_a_pod_counts_as_joining_a_claim_by_its_name_until_the_claim_is_read(tmp_path):
    answer = asyncio.get_running_loop().create_future()
    service = SimpleNamespace(settings=Settings(run_dir=tmp_path), check=lambda *_, **__: None)
    pods = Pods(service, SimpleNamespace(get=lambda *_, **__: answer), RightOfWay(3600))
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
