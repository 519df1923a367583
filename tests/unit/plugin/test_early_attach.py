"""Hearing of a sandbox from the file in which the runtime keeps CNI's result."""

import asyncio
import json
import shutil

import msgspec
import pytest

from nicbus.bus.messages import Ref, Sandbox
from nicbus.kube.pods import Pod
from nicbus_plugin import early_attach

NETNS = "/var/run/netns/cni-1"
ARGS = [["K8S_POD_NAMESPACE", "ml"], ["K8S_POD_NAME", "train"], ["K8S_POD_UID", "u1"]]
SANDBOX = Sandbox("s1", Ref("ml", "train", "u1"), NETNS)


def cached(**more):
    usual = {"kind": "cniCacheV1", "containerId": "s1", "ifName": "eth0", "cniArgs": ARGS}
    return json.dumps(usual | more).encode()


def test_the_namespace_is_the_files_own_or_else_that_of_the_results_eth0():
    interfaces = [{"name": "veth1"}, {"name": "eth0", "sandbox": NETNS}]

    assert early_attach.sandbox_of(cached(netns=NETNS)) == SANDBOX
    assert early_attach.sandbox_of(cached(result={"interfaces": interfaces})) == SANDBOX


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\xff{",
        b"[]",
        pytest.param(b'{"x":' + b"[" * 100_000, id="deep"),
        cached(netns=NETNS)[:-9],
        cached(),
        cached(result={"interfaces": None}),
        cached(netns=NETNS, cniArgs=ARGS[:2]),
        cached(netns=NETNS, cniArgs=[["IgnoreUnknown"]]),
    ],
)
def test_a_file_that_names_no_pod_or_no_namespace_is_passed_over(content):
    assert early_attach.sandbox_of(content) is None


async def test_each_result_for_eth0_is_heard_also_after_the_folder_was_removed(tmp_path):
    folder, heard = tmp_path / "cni/results", asyncio.Queue()
    watching = asyncio.create_task(early_attach.watch(folder, heard.put_nowait))
    async with asyncio.timeout(30):
        for _ in range(2):
            while not folder.exists():
                await asyncio.sleep(0.01)
            (folder / "loopback-s0-lo").write_bytes(cached(netns="/other"))
            (folder / "lab-s1-eth0").write_bytes(cached(netns=NETNS))
            assert await heard.get() == SANDBOX
            shutil.rmtree(folder)
    watching.cancel()


@pytest.mark.parametrize(
    ("annotations", "spec", "is_plain"),
    [
        ({"team": "a"}, {"securityContext": {"runAsUser": 1}}, True),
        ({}, {"runtimeClassName": "gvisor"}, False),
        ({"io.kubernetes.cri.untrusted-workload": "true"}, {}, False),
        ({}, {"securityContext": {"sysctls": [{"name": "a", "value": "1"}]}}, False),
    ],
)
def test_only_a_sandbox_that_the_runtime_leaves_alone_is_plain(annotations, spec, is_plain):
    pod = msgspec.convert({"metadata": {"annotations": annotations}, "spec": spec}, Pod)
    assert pod.has_plain_sandbox == is_plain
