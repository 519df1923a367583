"""How the lifecycle holds a pod for its rules, and what a pod is told when they can't bind."""

import subprocess
import sys

import msgspec
import pytest

from nicbus.bus import claim_messages
from nicbus.bus import messages as m
from nicbus.policy.peers import Place
from nicbus.policy.plan import Link, Plan
from nicbus.policy.pods import PolicyPod
from nicbus_plugin.lifecycle import effects, inputs
from nicbus_plugin.policy.bypasses import bypasses
from tests.support.lifecycle import CLAIM, DEVICE, SANDBOX, Core, attachment

INVALID = m.Problem(m.Code.UNAVAILABLE, "policy db is invalid", "NetworkPolicyFailed")


@pytest.fixture
def core():
    core = Core()
    core.node.enforces_policy = True
    core.prepare()
    return core


def tell(core, problem=None, has_rules=True):
    subject = core.node.pods[SANDBOX.pod.uid].policy_wish.subject
    core.give(inputs.PolicyKnown(subject, problem, has_rules))


def test_nothing_is_attached_and_no_container_starts_until_the_rules_are_known(core):
    core.give(inputs.SandboxNetworked(SANDBOX))
    core.call(inputs.RunSandbox, SANDBOX)
    core.wait(0.5)
    assert core.answer() is None  # The node's other pods must not wait.
    core.call(inputs.CreateContainer, SANDBOX)
    assert "still working out the pod's network policy" in core.answer().message
    core.wait(3)
    assert core.take(effects.EmitEvent).reason == "NetworkPolicyFailed"
    assert core.take_all((effects.Attach, effects.BeginAttach)) == []

    tell(core)
    assert core.saved[SANDBOX.pod.uid].needs.has_rules
    core.attach()
    assert core.take(effects.Wake).pod == SANDBOX.pod


def test_a_pod_whose_policy_is_invalid_is_refused_and_woken_once_that_is_mended(core):
    tell(core, INVALID)
    core.call(inputs.RunSandbox, SANDBOX)
    assert core.answer() == INVALID
    assert core.take(effects.EmitEvent).message == INVALID.message
    assert core.take_all((effects.Attach, effects.Wake)) == []

    tell(core)
    assert core.take(effects.Wake).pod == SANDBOX.pod


def test_a_running_pod_hears_of_an_invalid_policy_and_its_containers_may_restart(core):
    tell(core)
    core.call(inputs.RunSandbox, SANDBOX)
    core.attach()
    core.answer()
    tell(core, INVALID)
    assert core.take(effects.EmitEvent).reason == "NetworkPolicyFailed"
    core.call(inputs.CreateContainer, SANDBOX)
    assert core.answer() == (attachment(),)


@pytest.mark.parametrize("has_crd", [False, True])
def test_freed_addresses_leave_the_claims_status_where_policies_may_name_them(has_crd):
    core = Core().start()
    core.give(inputs.PolicyCrdChanged(has_crd))
    core.give(inputs.PodChanged(core.node.pods[SANDBOX.pod.uid].manifest, is_deleted=True))
    core.give(inputs.StopSandbox(SANDBOX, is_removal=False))
    core.call(inputs.KubeletUnprepare, CLAIM, 43)
    core.give(
        inputs.UnprepareReply(core.take(claim_messages.Unprepare), claim_messages.Unprepared())
    )
    assert any(drop.clear for drop in core.take_all(effects.DropStatus)) == has_crd


@pytest.mark.parametrize(
    ("path", "context", "words"),
    [
        ("/dev/vfio/7", {}, "drives data0 itself through vfio"),
        ("/dev/infiniband/uverbs0", {}, "RDMA traffic on data0"),
        ("/dev/null", {"privileged": True}, "container setup is privileged"),
        ("/dev/null", {"capabilities": {"add": ["CAP_NET_ADMIN"]}}, "setup has NET_ADMIN"),
        ("/dev/null", {"capabilities": {"add": ["ALL"]}}, "setup has NET_ADMIN"),
        ("/dev/null", {"capabilities": {"add": ["NET_RAW"]}}, ""),
    ],
)
def test_a_pod_is_told_what_gets_round_its_policy(path, context, words):
    spec = {"initContainers": [{"name": "setup", "securityContext": context}]}
    pod = msgspec.convert({"metadata": {}, "spec": spec}, PolicyPod)
    attached = [attachment(nodes=(claim_messages.DeviceNode(path, 1, 1),))]
    link = Link(CLAIM.uid, **DEVICE, share_id="", place=Place.of("blue", ""))

    texts = list(bypasses(Plan({link: {}}), pod, attached))
    assert [words in text for text in texts] == ([True] if words else [])
    assert list(bypasses(Plan({}), pod, attached)) == []


def test_the_plugin_loads_a_policys_meaning_only_once_there_is_a_policy():
    code = "import sys, nicbus_plugin.main; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    loaded = {
        name for name in modules if name.startswith(("nicbus.policy", "nicbus_plugin.policy."))
    }
    assert loaded == {"nicbus_plugin.policy.gate", "nicbus_plugin.policy.followed_pod"}
