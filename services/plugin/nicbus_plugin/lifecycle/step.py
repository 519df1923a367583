"""The one way into the lifecycle.

An input only records facts. Each pod and claim that it touched then settles: it compares what is
wanted with what is there, and takes its next step.
"""

from typing import assert_never

from nicbus.bus import claim_messages
from nicbus_plugin.lifecycle import inputs, network_policy, stopping
from nicbus_plugin.lifecycle.claims import kubelet_calls, prepare
from nicbus_plugin.lifecycle.claims import progress as claim_progress
from nicbus_plugin.lifecycle.effects import Effect
from nicbus_plugin.lifecycle.fast_paths import early_attach
from nicbus_plugin.lifecycle.pods import reading, saving, waking, watch
from nicbus_plugin.lifecycle.recovery import reconcile, relist, restart, synchronize
from nicbus_plugin.lifecycle.sandboxes import detaching, devices, late_starts, runtime_calls
from nicbus_plugin.lifecycle.sandboxes import progress as sandbox_progress
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.state.records import ClaimRecord, PodRecord


def step(node: Node, event: inputs.Input, now: float) -> list[Effect]:
    """The caller must also give `Tick` whenever `node.due_at` has come."""
    node.step, node.now, node.effects = node.step + 1, now, []
    _record(node, event)
    while node.touched:
        record = next(iter(node.touched))
        del node.touched[record]
        # A record may have been forgotten since it was touched.
        if isinstance(record, ClaimRecord):
            if node.claims.get(record.ref.uid) is record:
                claim_progress.settle(node, record)
        elif node.pods.get(record.ref.uid) is record:
            _settle_pod(node, record)
    reconcile.begin_if_due(node)
    return node.effects


def _settle_pod(node: Node, pod: PodRecord) -> None:
    reading.settle(node, pod)
    sandbox_progress.settle(node, pod)
    network_policy.settle(node, pod)
    early_attach.settle(node, pod)
    late_starts.report_missed(node, pod)
    waking.settle(node, pod)
    saving.settle(node, pod)


def _record(node: Node, event: inputs.Input) -> None:  # noqa: C901 (one case for each input)
    match event:
        # The inputs of every pod's life. They come first, as the cases are tried in order.
        case inputs.Tick():
            node.touch_due()
        case inputs.KubeletPrepare(claim, call):
            kubelet_calls.on_prepare(node, claim, call)
        case inputs.KubeletUnprepare(claim, call):
            kubelet_calls.on_unprepare(node, claim, call)
        case inputs.KubeletLastLook(claim, call):
            kubelet_calls.on_last_look(node, claim, call)
        case inputs.RunSandbox(sandbox, call):
            runtime_calls.on_run(node, sandbox, call)
        case inputs.CreateContainer(sandbox, call, unmarked_name):
            runtime_calls.on_create_container(node, sandbox, call, unmarked_name)
        case inputs.StopSandbox(sandbox, is_removal):
            runtime_calls.on_stop(node, sandbox, is_removal=is_removal)
        case inputs.SandboxNetworked(sandbox):
            early_attach.on_networked(node, sandbox)
        case inputs.PodChanged(manifest, is_deleted):
            watch.on_changed(node, manifest, is_deleted=is_deleted)
        case claim_messages.Attachment():
            devices.on_attachment(node, event)
        case inputs.HoldIntended(claim):
            node.claim(claim).has_holds = True
        case inputs.PodRead() | inputs.PodClaimsRead():
            reading.on_reply(node, event)
        case inputs.ClaimRead() | inputs.Resolved() | inputs.PrepareReply():
            claim_progress.on_reply(node, event)
        case inputs.UnprepareReply() | inputs.Released():
            claim_progress.on_reply(node, event)
        case inputs.AttachReply() | inputs.SpecsWritten():
            sandbox_progress.on_reply(node, event)
        case inputs.DetachReply():
            detaching.on_reply(node, event)
        case inputs.AttachBegun():
            pass
        case inputs.PolicyKnown():
            network_policy.on_known(node, event)

        # Starting, stopping and recovering.
        case inputs.Start():
            restart.on_start(node, event)
        case inputs.Stopping():
            stopping.on_stopping(node)
        case inputs.KubeletRegistered():
            waking.on_registered(node)
        case inputs.KubeletHungUp(claim, call):
            kubelet_calls.on_hung_up(node, claim, call)
        case inputs.Synchronize():
            synchronize.on_synchronize(node, event)
        case inputs.RuntimeLost(why):
            synchronize.on_runtime_lost(node, why)
        case inputs.WatchChanged(listed_uids):
            watch.on_watch_changed(node, listed_uids)
        case inputs.NetagentReturned():
            node.reconcile_at = node.now
        case inputs.InventoryChanged():
            reconcile.unblock_all(node)
        case inputs.PolicyCrdChanged(exists):
            node.has_policy_crd = exists
        case inputs.AddressFreed():
            prepare.hurry_all(node)
        case inputs.JournalListed(result):
            reconcile.on_journal(node, result)
        case inputs.SyncReply(result):
            reconcile.on_synced(node, result)
        case inputs.SandboxesListed():
            relist.on_listed(node, event)
        case inputs.PodsListed():
            waking.on_pods_listed(node, event)
        case inputs.Woken():
            waking.on_woken(node, event)
        case _:
            assert_never(event)
