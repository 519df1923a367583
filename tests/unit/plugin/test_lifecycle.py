"""The lifecycle, one input at a time: what it answers, and what it asks of the world."""

import pytest

from nicbus.bus import claim_messages
from nicbus.bus import messages as m
from nicbus.bus.messages import Code, Obstacle, Problem
from nicbus_plugin.lifecycle import effects, inputs, timing
from nicbus_plugin.lifecycle.fast_paths.head_start import MOST_PREPARING
from nicbus_plugin.lifecycle.saved import SavedPod
from tests.support.lifecycle import (
    CLAIM,
    HOLD,
    POD,
    PREPARED,
    SANDBOX,
    Core,
    a_claim,
    a_pod,
    attachment,
)


def test_a_pod_that_never_waited_is_not_woken():
    assert Core().start().take_all(effects.Wake) == []


def test_the_runtime_does_not_wait_for_a_link_and_the_pod_is_woken_once_it_is_ready():
    core = Core()
    core.prepare()
    core.call(inputs.RunSandbox, SANDBOX)
    core.attach(Problem(Code.PENDING, "no carrier", obstacle=Obstacle(link_not_ready=True)))
    core.wait(0.05)
    assert core.answer() is None

    core.call(inputs.CreateContainer, SANDBOX)
    assert core.answer().message.endswith("not attached yet: no carrier")

    core.attach()
    assert core.take(effects.Wake).pod == POD


def test_no_container_starts_while_a_device_is_missing():
    core = Core().start()

    core.give(attachment(missing=True))
    core.call(inputs.CreateContainer, SANDBOX)

    assert core.take(effects.RemoveSpec).claim_uid == CLAIM.uid
    assert "data0 has gone from the pod" in core.answer().message
    core.give(attachment())
    assert core.take(effects.Wake).pod == POD
    core.call(inputs.CreateContainer, SANDBOX)
    assert core.answer() == (attachment(),)


def test_the_reply_for_a_sandbox_that_has_been_replaced_admits_nothing():
    core = Core()
    core.prepare()
    core.call(inputs.RunSandbox, SANDBOX)
    old = core.take(effects.Attach)
    core.call(inputs.RunSandbox, m.Sandbox("next", POD, "/run/netns/next"))
    assert isinstance(core.answer(), Problem)

    core.give(inputs.AttachReply(old, claim_messages.Attachments((attachment(),))))

    assert core.take_all(effects.Answer) == []


def test_a_container_that_overtakes_the_answer_to_its_sandbox_waits_for_the_devices():
    core = Core()
    core.prepare()
    core.call(inputs.RunSandbox, SANDBOX)

    core.call(inputs.CreateContainer, SANDBOX)
    assert core.answer().code == Code.PENDING  # For the call that the runtime gave up.

    core.attach()
    assert core.answer() == (attachment(),)


@pytest.mark.parametrize("refused_at", ["prepare", "attach"])
def test_a_refused_claim_gives_back_its_address(refused_at):
    core, no = Core(), Problem(Code.INVALID, "no")
    if refused_at == "prepare":
        core.bind()
        core.resolve()
        core.give(inputs.PrepareReply(core.take(claim_messages.Prepare), no))
    else:
        core.prepare()
        core.call(inputs.RunSandbox, SANDBOX)
        core.attach(no)

    unprepare = core.take(claim_messages.Unprepare)
    core.give(inputs.UnprepareReply(unprepare, claim_messages.Unprepared((HOLD,))))

    assert unprepare.only_if_idle
    assert core.take(effects.Release).holds == (HOLD,)


def test_a_claim_that_the_kubelet_does_not_ask_for_gives_back_its_address():
    core = Core()
    core.bind()
    core.resolve()
    core.give(inputs.PrepareReply(core.take(claim_messages.Prepare), m.Empty()))
    core.wait(29)
    assert core.take_all(claim_messages.Unprepare) == []
    core.wait(1)
    assert core.take(claim_messages.Unprepare).claim == CLAIM


def test_a_pod_counts_as_joining_a_claim_by_its_name_until_the_claim_is_read():
    core = Core()
    core.give(inputs.PodChanged(a_pod()))

    def is_refused(claim):
        core.call(inputs.KubeletUnprepare, claim, 43)
        return any("has joined" in one.result.message for one in core.take_all(effects.Answer))

    assert is_refused(m.Ref("team", "fast", "old"))
    assert not is_refused(m.Ref("other", "fast", "elsewhere"))
    assert not is_refused(m.Ref("team", "slow", "another"))
    core.give(inputs.PodClaimsRead(core.take(effects.ReadPodClaims), [a_claim()]))
    assert not is_refused(m.Ref("team", "fast", "old"))


def test_a_claim_that_the_journal_lost_is_prepared_again_in_its_running_sandbox():
    core = Core().start()
    core.wait(60)
    core.give(inputs.JournalListed(claim_messages.Claims()))
    core.give(inputs.SyncReply(claim_messages.Attachments()))
    assert core.take(effects.Resolve).running_in == SANDBOX


RUNNING = [inputs.ListedContainer("main", True, True, frozenset())]
NO_PATH = m.Sandbox("live", POD, "")
STOPPED = inputs.ListedSandbox(m.Sandbox("dead", POD, "/run/netns/dead"), False, [])
LISTINGS = {
    "CRI-O": [inputs.ListedSandbox(SANDBOX, False, RUNNING), STOPPED],
    "CRI-O, between containers": [inputs.ListedSandbox(SANDBOX, False, []), STOPPED],
    "containerd 2.3": [inputs.ListedSandbox(NO_PATH, False, RUNNING)],
    "containerd 2.3, between containers": [inputs.ListedSandbox(NO_PATH, False, [])],
}


@pytest.mark.parametrize("runtime", LISTINGS)
def test_a_live_sandbox_keeps_its_spec_and_its_path_however_the_runtime_lists_it(runtime):
    core = Core(Core().start().saved, LISTINGS[runtime], (PREPARED,), (attachment(),))

    core.call(inputs.CreateContainer, NO_PATH)

    assert core.answer() == (attachment(),)
    assert core.take_all(effects.RemoveSpec) == []
    assert core.saved[POD.uid].sandbox.sandbox == SANDBOX


def test_a_sandbox_with_no_sign_of_life_ends_if_netagent_finds_its_namespace_gone():
    core = Core(Core().start().saved, [inputs.ListedSandbox(NO_PATH, False, [])], (PREPARED,))

    assert core.synced.sandbox_ids == ()
    assert core.take(effects.RemoveSpec).claim_uid == CLAIM.uid
    assert core.take_all(effects.Attach) == core.take_all(effects.EmitEvent) == []


def test_a_claim_that_is_reserved_for_a_group_is_served_and_its_status_ends_with_its_pod():
    core = Core().start(a_claim(resource="podgroups"))
    core.give(inputs.StopSandbox(SANDBOX, False))
    core.call(inputs.KubeletUnprepare, CLAIM, 43)
    core.give(
        inputs.UnprepareReply(core.take(claim_messages.Unprepare), claim_messages.Unprepared())
    )

    assert core.answer() is None
    assert core.take(effects.DropStatus).clear
    core.give(inputs.PodChanged(a_pod(), is_deleted=True))
    assert core.saved[POD.uid].needs  # A plugin that restarts now must still clear the status.
    core.wait(timing.REMEMBER_S + 1)
    core.take(claim_messages.ListClaims)
    core.give(inputs.JournalListed(claim_messages.Claims()))
    assert core.saved[POD.uid] == SavedPod()


def test_a_pod_that_was_bound_before_the_plugin_registered_is_woken_once():
    core = Core()
    core.give(inputs.PodChanged(a_pod()))
    core.give(inputs.WatchChanged(frozenset([POD.uid])))
    core.give(inputs.PodClaimsRead(core.take(effects.ReadPodClaims), [a_claim()]))
    assert core.take_all(effects.Wake) == []

    core.give(inputs.KubeletRegistered())
    core.wait(5)

    assert core.take(effects.Wake).pod == POD


def test_a_prepare_stops_waiting_for_a_device_once_its_pod_is_being_deleted():
    core = Core()
    core.bind()
    core.call(inputs.KubeletPrepare, CLAIM, 43)
    core.give(inputs.Resolved(core.take(effects.Resolve), Problem(Code.UNAVAILABLE, "missing")))
    assert core.take_all(effects.Answer) == []

    deleted = a_pod()
    deleted.metadata.deletion_timestamp = "2026-01-01T00:00:00Z"
    core.give(inputs.PodChanged(deleted))

    assert core.answer().message == "missing"


def test_the_runtime_is_asked_again_for_a_pod_that_the_watch_named_after_the_first_listing():
    def reconcile(core, after_s):
        core.wait(after_s)
        while core.take_all(claim_messages.ListClaims):
            core.give(inputs.JournalListed(claim_messages.Claims((PREPARED,))))
            core.take(claim_messages.Sync)
            core.give(inputs.SyncReply(claim_messages.Attachments(())))

    before = Core()
    before.prepare()
    core = Core(before.saved, journal=(PREPARED,))
    reconcile(core, timing.SANDBOX_STARTS_S)
    found = inputs.ListedSandbox(SANDBOX, True, [])
    core.give(inputs.SandboxesListed(core.take(effects.ListSandboxes), [found]))
    reconcile(core, 1)
    assert not core.take_all(effects.ListSandboxes)

    other = m.Ref("team", "other", "other-uid")
    core.give(inputs.PodChanged(a_pod(other)))
    core.give(inputs.WatchChanged(frozenset({POD.uid, other.uid})))
    reconcile(core, 1)

    assert len(core.take_all(effects.ListSandboxes)) == 1


@pytest.mark.parametrize(("code", "is_lost"), [(Code.PENDING, False), (Code.UNREACHABLE, True)])
def test_a_netagent_that_is_late_with_a_listing_costs_no_pod_its_sandbox(code, is_lost):
    core = Core()
    core.prepare()
    core.wait(60)
    core.take(claim_messages.ListClaims)
    core.give(inputs.JournalListed(Problem(code, "no answer")))

    core.call(inputs.RunSandbox, SANDBOX)
    assert [answer.result.code for answer in core.take_all(effects.Answer)] == [code] * is_lost
    core.wait(timing.NETAGENT_PROBE_S)
    assert core.take(claim_messages.ListClaims)


@pytest.mark.parametrize(
    "leave_the_line",
    [lambda core: core.call(inputs.KubeletPrepare, CLAIM, 43), lambda core: core.wait(31)],
    ids=["the kubelet asks", "the head start expires"],
)
def test_no_head_start_is_given_while_the_kubelet_is_far_behind(leave_the_line):
    core = Core()
    core.bind()
    core.resolve()
    core.give(inputs.PrepareReply(core.take(claim_messages.Prepare), m.Empty()))

    def resolves_for_next_pod(number):
        ref = m.Ref("default", f"claim{number}", f"claim-uid{number}")
        pod = a_pod(m.Ref("default", f"pod{number}", f"pod-uid{number}"), ref)
        core.give(inputs.PodChanged(pod))
        claim = a_claim(ref, pod_uid=pod.metadata.uid)
        core.give(inputs.PodClaimsRead(core.take(effects.ReadPodClaims), [claim]))
        return len(core.take_all(effects.Resolve))

    assert list(map(resolves_for_next_pod, range(MOST_PREPARING))) == [1] * 7 + [0]
    leave_the_line(core)
    assert resolves_for_next_pod(MOST_PREPARING) == 1


def test_a_detach_that_a_busy_netagent_may_have_missed_is_sent_again():
    core = Core().start()
    core.give(inputs.StopSandbox(SANDBOX, False))
    core.give(inputs.DetachReply(core.take(claim_messages.Detach), Problem(Code.PENDING, "busy")))

    core.give(inputs.DetachReply(core.take(claim_messages.Detach), claim_messages.Attachments(())))
    assert core.take_all(claim_messages.Detach) == []
