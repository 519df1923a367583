"""The run folder's stored form, which older and newer releases read too."""

import json

import msgspec
import pytest

from nicbus_plugin.effects.checkpoint import Checkpoint
from nicbus_plugin.folders import DiskFolder
from nicbus_plugin.lifecycle.pods import saving
from nicbus_plugin.lifecycle.saved import SavedPod
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.step import step
from tests.support.lifecycle import CLAIM, POD, SANDBOX, attachment

NEEDS = {
    "pod": msgspec.to_builtins(POD),
    "needs": [{"claim": msgspec.to_builtins(CLAIM), "to_attach": [["nic", "node1", "data0", ""]]}],
    "complete": True,
}
ACCOUNTED = {"pod_uid": POD.uid, "sandbox_ids": ["old"], "begun_in": SANDBOX.id}
ATTACHED = {"attachments": [json.loads(msgspec.json.encode(attachment()))]}


@pytest.mark.parametrize(
    "sandbox", [ATTACHED, ATTACHED | {"racing": True}, {"racing": True, "ran_bare": True}]
)
def test_the_stored_form_is_read_into_records_and_written_back_the_same(tmp_path, sandbox):
    files = {
        f"pods/needs/{POD.uid}.json": NEEDS,
        f"pods/sandboxes/{POD.uid}.json": {"sandbox": msgspec.to_builtins(SANDBOX)} | sandbox,
        f"pods/accounted/{POD.uid}.json": ACCOUNTED,
    }
    before, after = tmp_path / "before", tmp_path / "after"
    checkpoint, node = Checkpoint(before, DiskFolder), Node("node1", 60)
    for name, content in files.items():
        (before / name).write_text(json.dumps(content))

    step(node, checkpoint.load(), 0)
    pod = node.pods[POD.uid]
    pod.saved = SavedPod()
    saving.settle(node, pod)
    Checkpoint(after, DiskFolder).save(POD.uid, SavedPod(), pod.saved)

    assert {name: json.loads((after / name).read_text()) for name in files} == files
