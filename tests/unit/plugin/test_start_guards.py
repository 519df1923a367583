"""Whom the lifecycle refuses for an unlisted claim, and when it takes CDI to be off."""

import msgspec
from msgspec.structs import replace

from nicbus.bus import claim_messages
from nicbus.bus import messages as m
from nicbus.kube.claims import Claim
from nicbus.kube.pods import Container
from nicbus_plugin.lifecycle import effects, inputs, stopping
from nicbus_plugin.lifecycle.calls import Call
from tests.support.lifecycle import (
    CLAIM,
    POD,
    PREPARED,
    SANDBOX,
    Core,
    a_claim,
    a_pod,
    attachment,
)


def unlisted_pod():
    pod = a_pod()
    return replace(pod, spec=replace(pod.spec, containers=(Container(name="main"),)))


def learn(core, pod, claim):
    core.give(inputs.WatchChanged(frozenset([POD.uid])))
    core.give(inputs.PodChanged(pod))
    core.give(inputs.PodClaimsRead(core.take(effects.ReadPodClaims), [claim]))


def create_unmarked(core, name):
    core.give(inputs.CreateContainer(SANDBOX, Call(core.now, core.now + 1.3), unmarked_name=name))
    return core.answer()


def test_an_unlisted_pod_gets_no_head_start():
    core = Core()
    learn(core, unlisted_pod(), a_claim())

    assert core.take_all(effects.Resolve) == []


def test_a_pod_that_the_watch_has_not_shown_is_read_before_its_claim_is_prepared():
    core = Core()
    core.call(inputs.KubeletPrepare, CLAIM, 43)
    core.give(inputs.ClaimRead(core.take(effects.ReadClaim), a_claim()))
    assert core.take_all(effects.Resolve) + core.take_all(effects.Answer) == []

    core.give(inputs.PodRead(core.take(effects.ReadPod), unlisted_pod()))

    assert "pod pod is refused" in core.answer().message


def test_a_claim_for_admin_access_need_not_be_listed():
    core, claim = Core(), msgspec.to_builtins(a_claim())
    claim["status"]["allocation"]["devices"]["results"][0]["adminAccess"] = True
    learn(core, unlisted_pod(), msgspec.convert(claim, Claim))

    core.call(inputs.KubeletPrepare, CLAIM, 43)
    assert isinstance(core.answer(), Claim)
    core.call(inputs.RunSandbox, SANDBOX)
    assert core.answer() is None


def test_a_running_unlisted_pod_is_prepared_again_and_its_containers_restart():
    listed = [inputs.ListedSandbox(SANDBOX, True, [])]
    core = Core(listed=listed, journal=(PREPARED,), attachments=(attachment(),))
    learn(core, unlisted_pod(), a_claim())

    core.call(inputs.KubeletPrepare, CLAIM, 43)
    core.resolve()
    core.give(inputs.PrepareReply(core.take(claim_messages.Prepare), m.Empty()))

    assert isinstance(core.answer(), Claim)
    assert create_unmarked(core, "main") == (attachment(),)
    assert core.take_all(claim_messages.Unprepare) + core.take_all(effects.EmitEvent) == []


def test_only_a_container_that_lists_the_claim_shows_that_cdi_is_off():
    core = Core().start()

    create_unmarked(core, "debugger")
    assert not core.node.is_cdi_off

    assert create_unmarked(core, "main") == (attachment(),)
    assert core.node.is_cdi_off


def test_a_claim_that_another_driver_prepared_does_not_show_that_cdi_is_off():
    core = Core()
    core.bind()
    core.resolve()
    core.give(inputs.PrepareReply(core.take(claim_messages.Prepare), m.Empty()))
    core.call(inputs.RunSandbox, SANDBOX)  # With no call of the kubelet, which has DraNet's answer.
    core.attach()
    assert core.answer() is None

    assert create_unmarked(core, "main") == (attachment(),)
    assert not core.node.is_cdi_off


def test_a_stopping_plugin_stays_for_containers_that_need_device_files_from_it():
    core = Core().start()
    core.give(inputs.Stopping())
    assert not stopping.is_under_way(core.node, core.now)

    core.give(
        attachment(
            nodes=(claim_messages.DeviceNode(path="/dev/infiniband/uverbs0", major=231, minor=192),)
        )
    )
    assert stopping.is_under_way(core.node, core.now)

    pod = a_pod()
    core.give(inputs.PodChanged(replace(pod, status=replace(pod.status, phase="Running"))))
    assert not stopping.is_under_way(core.node, core.now)


def test_a_bare_start_is_told_though_the_plugin_restarts_and_the_container_has_exited():
    bare = inputs.ListedContainer("main", True, has_cdi_edits=False, device_paths=frozenset())
    earlier = Core(listed=[inputs.ListedSandbox(SANDBOX, True, [bare])])
    learn(earlier, a_pod(), a_claim())

    listed = [inputs.ListedSandbox(SANDBOX, True, [])]
    core = Core(earlier.saved, listed, (PREPARED,), (attachment(),))
    core.give(inputs.PodChanged(a_pod()))

    assert "may have started without data0" in core.take(effects.EmitEvent).message
