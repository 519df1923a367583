"""The simulator can fail: with any one of these guards broken, random episodes show it."""

import inspect
import textwrap
import types
from typing import NamedTuple

import pytest

from nicbus_netagent.claims import agent, attach, clashes, release, restore, server, store, survey
from nicbus_netagent.monitor import attached
from nicbus_plugin.containers import cdi
from nicbus_plugin.ipam.survey import Survey
from nicbus_plugin.lifecycle import claims, guards, pods, reconcile, sandboxes
from nicbus_publisher import readiness
from tests.sim import generate, run

MAX_EPISODES = 200


class Guard(NamedTuple):
    function: types.FunctionType
    text: str
    broken_text: str
    faults: tuple[str, ...]  # The search is kept to these, to be quick.
    check: str  # The start of the name of the check that must fail.


GUARDS = {
    "NRI refuses a container until the attach is complete": Guard(
        sandboxes._answer_create, "if problem:", "if False:", ("slow-link",), "1. "
    ),
    "a container waits while its device is missing": Guard(
        sandboxes._missing,
        "if d.missing",
        "if False",
        ("link-vanishes",),
        "AssertionError at invariants",
    ),
    "netagent reports a device that has gone": Guard(
        attached._look,
        "_mark_lost(agent, uid, position)",
        "fault = None",
        ("link-vanishes",),
        "1. a ",
    ),
    "a device that is back is attached again": Guard(
        attached._look,
        "if fault == MISSING:\n            tasks.start(",
        "if False:\n            tasks.start(",
        ("link-vanishes",),
        "1. a device that came back",
    ),
    "a health watch that raises is started again": Guard(
        agent._supervise,
        "await asyncio.sleep(_RESTART.pause_s(failures))",
        "return",
        ("no-descriptors", "link-vanishes"),
        "1. a ",
    ),
    "a CDI spec admits one sandbox": Guard(
        cdi.spec,
        "if hook and",
        "if False and",
        ("kill plugin", "kill-sandbox"),
        "1. CDI let in",
    ),
    "a start without the device gets an Event": Guard(
        sandboxes._report_late,
        "if sandbox.racing and not",
        "if False and not",
        ("kill plugin",),
        "1. the device and its Event",
    ),
    "prepare refuses a pod that nothing holds back": Guard(
        guards.prepare_refusal,
        "if any(_is_running(pod)",
        "if True or any(_is_running(pod)",
        ("kill plugin",),
        "1. prepare let through",
    ),
    "only a container that lists a claim shows that CDI is off": Guard(
        guards.on_unmarked_container,
        "if unlisted.lists_any(",
        "if True or unlisted.lists_any(",
        (),
        "6. a runtime with CDI on",
    ),
    "netagent stays for the attaches under way": Guard(
        server.ClaimServer.finish,
        "await self._attaches.until_idle()",
        "pass",
        ("terminate netagent",),
        "2. SIGTERM cut",
    ),
    "a pod's namespace is pinned": Guard(
        attach._move_in, "kernel.pin(pod)", "pass", (), "2. a NIC was destroyed"
    ),
    "the journal is written before the move": Guard(
        attach._move_in,
        "await store.transition(*records, required=True)",
        "pass",
        ("kill netagent", "attach-fails"),
        "2. a NIC was",
    ),
    "an unprepare takes nothing from a live sandbox": Guard(
        release.unprepare,
        "if request.only_if_idle and",
        "if False and",
        ("force-delete",),
        "2. a device left a live sandbox",
    ),
    "a claim serves one pod at a time": Guard(
        attach._check_free,
        "if other.pod.uid != sandbox.pod.uid and",
        "if False and",
        (),
        "2. a device left a live sandbox",
    ),
    "a journal that vanished gets an Event": Guard(
        server.ClaimServer.__init__,
        "lambda text: service.failures.on_node(Reason.JOURNAL_REWRITTEN, text)",
        "str",
        ("delete-journal",),
        "3. the journal vanished",
    ),
    "a link that came back under another name gets an Event": Guard(
        restore.describe, "if outcome.renamed_to:", "if False:", ("name-taken",), "3. no Event gave"
    ),
    "a PodGroup's claim loses its status with its pod": Guard(
        claims.on_released,
        "claim.outlives_pods and not newcomer",
        "setattr(claim, 'outlives_pods', False)",
        (),
        "3. a claim's status outlived",
    ),
    "a link that the node uses is refused": Guard(
        survey._unavailable,
        'if device.use == "none":',
        "if False:",
        ("node-uses-link", "silent-dhcp"),
        "4. a link that the node uses",
    ),
    "the node's address is refused": Guard(
        clashes.with_node, "asked.items()", "()", (), "4. a pod was given"
    ),
    "the runtime does not wait for a link": Guard(
        sandboxes._wait_until,
        "return sandbox.link_wait[0] + timing.LINK_WAIT_S",
        "return call.deadline",
        ("slow-link",),
        "5. every pod waited",
    ),
    "a refused claim gives back its address": Guard(
        claims._should_drop,
        "if not (claim.has_holds or claim.excludes_others) or may_be_in_use:",
        "if True:",
        (),
        "5. a claim that is not progressing",
    ),
    "the journal is written off the event loop": Guard(
        store.ClaimStore._write,
        "loop.run_in_executor(self._writer, self._journal.commit, changes)",
        "loop.run_in_executor(self._writer, str, self._journal.commit(changes))",
        ("slow-disk",),
        "5. an event loop waited",
    ),
    "nothing new is offered until the node can serve": Guard(
        readiness.decide,
        "Offering.KEEP if is_published else Offering.WITHHOLD",
        "Offering.OFFER",
        (),
        "6. devices were offered before",
    ),
    "a broken node's devices are tainted": Guard(
        readiness.Readiness.observe,
        "if self._outage_s >= self._grace_s else",
        "if False else",
        ("kill netagent",),
        "6. a node that can't serve",
    ),
    "a pod that met a restart is woken": Guard(
        pods.settle,
        "node.emit(effects.Wake(pod.ref))",
        "pass",
        ("kill plugin",),
        "6. a pod that met a restart",
    ),
    "the live one of CRI-O's sandboxes is chosen": Guard(
        reconcile._choose_live,
        "max(possible, key=rank, default=None)",
        "max(reversed([*possible]), key=lambda one: one.has_process, default=None)",
        ("kill plugin", "kill-sandbox"),
        "",  # Which one fails depends on what the pod does next.
    ),
    "a fixed address is one pod's": Guard(
        clashes.with_other_pods,
        "if not wanted or",
        "if True or",
        (),
        "two pods have one fixed address",
    ),
    "a VLAN is one pod's": Guard(
        clashes.with_siblings,
        "if kinds.of(device).takes_vlan or kinds.of(other).takes_vlan:",
        "if False:",
        (),
        "two pods have one VLAN",
    ),
    "a running pod's lock is not taken for an orphan": Guard(
        Survey._orphans,
        "not in own",
        "not in ()",
        ("force-delete", "restore-fails"),
        "an address in use lost its lock",
    ),
}


def break_guard(monkeypatch, guard):
    source = textwrap.dedent(inspect.getsource(guard.function))
    assert source.count(guard.text) == 1, f"{guard.function.__qualname__} has changed"
    path = inspect.getsourcefile(guard.function)
    module = compile(source.replace(guard.text, guard.broken_text), path, "exec")
    (code,) = filter(inspect.iscode, module.co_consts)
    monkeypatch.setattr(guard.function, "__code__", code)


@pytest.mark.parametrize("name", GUARDS)
def test_the_simulator_finds_the_loss_of_this_guard(monkeypatch, name):
    guard = GUARDS[name]
    break_guard(monkeypatch, guard)
    rate, kinds = 0.4 * bool(guard.faults), dict.fromkeys(guard.faults, 1)

    for seed in range(MAX_EPISODES):
        violation = run.play(generate.scenario(seed, rate, kinds)).violation
        if violation and violation.check.startswith(guard.check):
            break
    else:
        pytest.fail(f"no check `{guard.check}` failed in {MAX_EPISODES} episodes")

    monkeypatch.undo()
    assert run.play(generate.scenario(seed, rate, kinds)).violation is None
