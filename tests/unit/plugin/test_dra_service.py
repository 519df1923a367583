import asyncio

import grpc
import msgspec
import pytest

from nicbus.base import context
from nicbus.bus.messages import Code, Refused
from nicbus.kube.claims import Claim
from nicbus_plugin.kubelet.dra import DraPlugin
from nicbus_plugin.pb import dra_pb2 as dra

RESULTS = [
    {"request": "nic/fast", "driver": "dra.net", "pool": "n", "device": "a", "shareID": "s"},
    {"request": "watch", "driver": "dra.net", "pool": "n", "device": "b", "adminAccess": True},
    {"request": "gpu", "driver": "gpu.example.com", "pool": "n", "device": "c"},
]


async def prepare(ref):
    assert context.remaining_s() < 29, "the answer must come before the kubelet gives up"
    if ref.name == "refused":
        raise Refused(Code.INVALID, "no")
    if ref.name == "faulty":
        raise KeyError("oops")
    status = {"allocation": {"devices": {"results": RESULTS}}}
    return msgspec.convert({"metadata": {}, "status": status}, Claim)


async def ask(plugin, method, request, version="v1"):
    server = grpc.aio.server(handlers=plugin.handlers())
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    options = [("grpc.enable_http_proxy", 0)]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        call = channel.unary_unary(f"/k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin/{method}")
        raw = await call(request.SerializeToString(), timeout=30)
    await server.stop(None)
    return raw


async def test_each_claim_of_an_unprepare_is_confirmed_once_all_are_done():
    done = []

    async def unprepare(ref):
        await asyncio.sleep(0)
        done.append(ref.name)

    async def confirm(ref):
        assert len(done) == 2
        if ref.name == "joined":
            raise Refused(Code.UNAVAILABLE, "ask again")

    claims = [{"uid": "1", "name": "joined"}, {"uid": "2", "name": "free"}]
    request = dra.NodeUnprepareResourcesRequest(claims=claims)
    raw = await ask(DraPlugin(None, unprepare, confirm), "NodeUnprepareResources", request)

    answers = dra.NodeUnprepareResourcesResponse.FromString(raw).claims
    assert (answers["1"].error, answers["2"].error) == ("ask again", "")


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_a_batch_gets_one_answer_for_each_claim(version):
    names = {"1": "good", "2": "refused", "3": "faulty", "../4": "good"}
    request = dra.NodePrepareResourcesRequest(
        claims=[{"uid": uid, "name": name} for uid, name in names.items()]
    )
    raw = await ask(DraPlugin(prepare, None, None), "NodePrepareResources", request, version)

    answers = dra.NodePrepareResourcesResponse.FromString(raw).claims
    assert set(answers) == set(names)
    assert [
        (d.request_names, d.device_name, d.cdi_device_ids, d.share_id) for d in answers["1"].devices
    ] == [(["nic"], "a", ["dra.net/nic=1-nic-0"], "s"), (["watch"], "b", [], "")]
    assert (answers["1"].error, answers["2"].error) == ("", "no")
    assert "KeyError" in answers["3"].error
    assert "not a Kubernetes name or uid" in answers["../4"].error
