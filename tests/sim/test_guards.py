"""The simulator can fail: with any one of these guards taken out, random episodes show it."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from nicbus.base.reasons import Reason
from nicbus.bus.messages import Empty, Refused
from nicbus_netagent.claims import attach, clashes, prepare, release
from nicbus_netagent.claims.operations import Joinable
from nicbus_netagent.claims.phases import Phase as ClaimPhase
from nicbus_netagent.claims.store import ClaimStore
from nicbus_netagent.device.kinds import bridge, child_mtu
from nicbus_netagent.device.kinds.protocol import MISSING
from nicbus_netagent.device.outcome import Repair
from nicbus_netagent.discovery import health
from nicbus_netagent.discovery.kept_names import KeptNames
from nicbus_netagent.monitor import placement, reattach, watch
from nicbus_netagent.verify import blame
from nicbus_netagent.verify.failed_checks import FailedChecks
from nicbus_plugin.containers import cdi
from nicbus_plugin.ipam.holders import Holders
from nicbus_plugin.lifecycle import effects, start_guards, timing
from nicbus_plugin.lifecycle.claims import demand
from nicbus_plugin.lifecycle.recovery import synchronize
from nicbus_plugin.lifecycle.sandboxes import answers, devices
from nicbus_publisher.readiness import Offering, Phase, Readiness
from tests.sim import discovery, disk, publisher
from tests.sim.clock import Process
from tests.sim.generate import one_node
from tests.sim.kernel.calls import Calls
from tests.sim.sabotage import (
    never_run,
    replaced,
    require_found,
    returning,
    without_effects,
    without_events,
    wrapped,
)
from tests.sim.scenario import Claim

MACVLAN, PORT, VERIFIED = (Claim("child", config) for config in ("pool", "bridge", "verified"))


class Guard(NamedTuple):
    take_out: Callable[[pytest.MonkeyPatch], None]
    faults: tuple[str, ...]  # The search is kept to these, to be quick.
    check: str  # The start of the name of the check that must fail.
    claims: tuple[Claim, ...] = ()  # If given, the search is kept to these too,
    runtime: str = ""  # and to this.

    def scenario(self, seed):
        rate, faults = 0.4 * bool(self.faults), dict.fromkeys(self.faults, 1)
        claims = dict.fromkeys(self.claims, 1) or one_node.CLAIMS
        scenario = one_node.scenario(seed, rate, faults, claims)
        return replace(scenario, runtime=self.runtime, cdi=True) if self.runtime else scenario


def hide_missing_devices(faults, *args):
    return [None if fault == MISSING else fault for fault in faults(*args)]


async def run_only_once(_name, work):
    with contextlib.suppress(OSError):
        await work()


def skip_the_write_before_a_move(transition, store, *records, required):
    if required and any(record.sandbox and not record.attached for record in records):
        return asyncio.sleep(0)
    return transition(store, *records, required=required)


async def succeed_at_the_first_silence(ask, agent, uid, positions, operation):
    asking = asyncio.ensure_future(ask(agent, uid, positions, operation))
    await asyncio.wait([asking, operation.wait_reported], return_when=asyncio.FIRST_COMPLETED)
    if asking.done():
        return asking.result()
    asking.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
    return await agent.store.transition(replace(agent.store[uid], prepared=True), required=True)


def take_probing_for_prepared(init, store, *args):
    init(store, *args)
    for record in store:
        if store.phase(record) is ClaimPhase.PROBING:
            store._put(record.claim.uid, replace(record, prepared=True))


def unprepare_though_in_use(unprepare, agent, request, operation):
    return unprepare(agent, replace(request, only_if_idle=False), operation)


def ignore_the_other_pod(check_free, *args):
    try:
        check_free(*args)
    except Refused as refusal:
        if not refusal.obstacle.sandbox:
            raise


async def hide_the_nodes_use(lookup_all, *args):
    return [
        replace(device, use="move") if device and device.use == "none" else device
        for device in await lookup_all(*args)
    ]


def commit_on_the_loop(run_in_executor, process, executor, function, *args):
    if isinstance(getattr(function, "__self__", None), disk.Journal):
        result = function(*args)
        return run_in_executor(process, executor, lambda: result)
    return run_in_executor(process, executor, function, *args)


def offer_while_interrupted(decide, phase, **kwargs):
    return Offering.OFFER if phase is Phase.INTERRUPTED else decide(phase, **kwargs)


def never_give_up(observe, readiness, *args):
    observe(readiness, *args)
    if readiness.phase is Phase.BROKEN:
        readiness.phase = Phase.INTERRUPTED


def choose_the_oldest(choose_live, listed):
    """CRI-O lists a pod's sandboxes newest first, and shows a process for none."""
    has_process = any(sandbox.has_process for sandbox in listed)
    return choose_live(listed if has_process else listed[-1:])


def forget_own_claims(init, *args):
    init(*args[:-1], None)


async def ignore_classes(_failed_checks, _report):
    return Empty()


async def blame_the_device(_watch, _pinger, _failed, _device, finding):
    return blame.Cause(finding.message, taints=True)


def segment_by_name(segment_of, device):
    segment = segment_of(device)
    return segment and (device.device.if_name, segment[1])


GUARDS = {
    "NRI refuses a container until the attach is complete": Guard(
        returning(answers, "_container_refusal", None), ("slow-link",), "1. "
    ),
    "a container waits while its device is missing": Guard(
        returning(devices, "missing_from", []), ("link-vanishes",), "AssertionError at invariants"
    ),
    "netagent reports a device that has gone": Guard(
        wrapped(Calls, "faults", hide_missing_devices),
        ("link-vanishes nic0",),
        "3. a claim said Ready",
        (Claim("nic"),),
    ),
    "a device that is back is attached again": Guard(
        never_run(reattach, "run"), ("link-vanishes",), "1. a device that came back"
    ),
    "a health watch that raises is started again": Guard(
        replaced(watch, "_supervise", run_only_once), ("no-descriptors", "link-vanishes"), "1. a "
    ),
    "a CDI spec admits one sandbox": Guard(
        returning(cdi, "_edits_that_admit_only", {}),
        ("kill plugin", "kill-sandbox"),
        "1. CDI let in",
    ),
    "a start without the device gets an Event": Guard(
        without_events(Reason.ATTACHED_LATE), ("kill plugin",), "1. the device and its Event"
    ),
    "prepare refuses a pod that nothing holds back": Guard(
        returning(start_guards, "prepare_refusal", None), ("kill plugin",), "1. prepare let through"
    ),
    "only a container that lists a claim shows that CDI is off": Guard(
        returning(start_guards, "_shows_cdi_off", True), (), "6. a runtime with CDI on"
    ),
    "netagent stays for the attaches under way": Guard(
        never_run(Joinable, "until_idle"), ("terminate netagent",), "2. SIGTERM cut"
    ),
    "a pod's namespace is pinned": Guard(
        returning(Calls, "pin", None), (), "2. a NIC was destroyed"
    ),
    "the journal is written before the move": Guard(
        wrapped(ClaimStore, "transition", skip_the_write_before_a_move),
        ("kill netagent", "attach-fails"),
        "2. a NIC was",
    ),
    "an unprepare takes nothing from a live sandbox": Guard(
        wrapped(release, "unprepare", unprepare_though_in_use),
        ("force-delete",),
        "2. a device left a live sandbox",
    ),
    "a claim serves one pod at a time": Guard(
        wrapped(attach, "_check_free", ignore_the_other_pod), (), "2. a device left a live sandbox"
    ),
    "a journal that vanished gets an Event": Guard(
        without_events(Reason.JOURNAL_REWRITTEN), ("delete-journal",), "3. the journal vanished"
    ),
    "a link that came back under another name gets an Event": Guard(
        without_events(Reason.DEVICE_RENAMED), ("name-taken",), "3. no Event gave"
    ),
    "a PodGroup's claim loses its status with its pod": Guard(
        without_effects(lambda effect: isinstance(effect, effects.DropStatus) and effect.clear),
        (),
        "3. a claim's status outlived",
    ),
    "a link that the node uses is refused": Guard(
        wrapped(discovery.Discovery, "lookup_all", hide_the_nodes_use),
        ("node-uses-link", "silent-dhcp"),
        "4. a link that the node uses",
        (Claim("nic", "dhcp"),),
    ),
    "the node's address is refused": Guard(
        returning(clashes, "with_node", ()), (), "4. a pod was given"
    ),
    "the runtime does not wait for a link": Guard(
        replaced(timing, "LINK_WAIT_S", math.inf), ("slow-link",), "5. every pod waited"
    ),
    "a refused claim gives back its address": Guard(
        returning(demand, "_keeps_address_in_vain", False), (), "5. a claim that is not progressing"
    ),
    "the journal is written off the event loop": Guard(
        wrapped(Process, "run_in_executor", commit_on_the_loop),
        ("slow-disk",),
        "5. an event loop waited",
    ),
    "nothing new is offered until the node can serve": Guard(
        wrapped(publisher, "decide", offer_while_interrupted), (), "6. devices were offered before"
    ),
    "a broken node's devices are tainted": Guard(
        wrapped(Readiness, "observe", never_give_up),
        ("kill netagent",),
        "6. a node that can't serve",
    ),
    "a pod that met a restart is woken": Guard(
        without_effects(lambda effect: isinstance(effect, effects.Wake)),
        ("kill plugin",),
        "6. a pod that met a restart",
    ),
    "the live one of CRI-O's sandboxes is chosen": Guard(
        wrapped(synchronize, "_choose_live", choose_the_oldest),
        ("attach-fails", "kill plugin", "kill-sandbox"),
        "",  # Which one fails depends on what the pod does next.
        claims=(Claim("nic"),),
        runtime="cri-o",
    ),
    "a fixed address is one pod's": Guard(
        returning(clashes, "with_other_pods", ()), (), "two pods have one fixed address"
    ),
    "an attach awaits the end of the probe": Guard(
        wrapped(prepare, "_ask_the_networks", succeed_at_the_first_silence),
        (),
        "an address was used before its probe",
        (MACVLAN,),
    ),
    "a probe that a crash cut short is made again": Guard(
        wrapped(ClaimStore, "__init__", take_probing_for_prepared),
        ("kill netagent",),
        "an address was used before its probe",
        (MACVLAN,),
    ),
    "a VLAN is one pod's": Guard(
        returning(clashes, "with_siblings", ()),
        (),
        "two pods have one VLAN",
        (Claim("child", "vlan"), Claim("child", "fixed")),
    ),
    "a running pod's lock is not taken for an orphan": Guard(
        wrapped(Holders, "__init__", forget_own_claims),
        ("force-delete", "restore-fails"),
        "an address in use lost its lock",
        (MACVLAN,),
    ),
    # Changes under running pods.
    "a child on a bridge that was made again is attached again": Guard(
        returning(placement, "parent_is_replaced", False),
        ("remake-bridge",),
        "3. a claim said Ready",
        (PORT,),
    ),
    "a port that was taken off its bridge is put back": Guard(
        returning(Calls, "repair", Repair()), ("detach-ports",), "3. a claim said Ready", (PORT,)
    ),
    "a child's MTU rises again with its parent's": Guard(
        replaced(child_mtu, "wanted", lambda _record, mtu, *_: mtu),
        ("set-mtu shared0",),
        "1. a pod's link did not work again",
        (MACVLAN,),
    ),
    "a parent that is set down is unhealthy": Guard(
        replaced(health, "fault_of", lambda device, **_: device.unhealthy),
        ("set-down shared0",),
        "3. a claim said Ready",
        (MACVLAN,),
    ),
    "a renamed parent keeps its device's name": Guard(
        returning(KeptNames, "name_of", ""), ("rename-within-share",), "a renamed parent became"
    ),
    "a renamed parent stays shared": Guard(
        returning(KeptNames, "selected_as", ""), ("rename shared0",), "a renamed parent became"
    ),
    "a renamed parent's children still clash": Guard(
        wrapped(clashes, "_segment", segment_by_name),
        ("rename shared0",),
        "two pods have one fixed address",
        (Claim("child", "fixed"),),
    ),
    "a taint lifts with the class that caused it": Guard(
        replaced(FailedChecks, "take_classes", ignore_classes),
        ("mistype-class", "delete-mistyped-class"),
        "6. a taint outlived its cause",
        (VERIFIED,),
    ),
    "a pod that sets its child down taints no parent": Guard(
        replaced(blame, "find_cause", blame_the_device),
        ("child-down",),
        "5. one pod's fault tainted its parent",
        (VERIFIED,),
    ),
    "a bridge keeps the MTU that its operator set": Guard(
        replaced(bridge, "mtu_to_put_back", lambda record, *_: record.link.mtu),
        ("set-mtu bridge0",),
        "4. an operator's change was undone",
        (PORT,),
    ),
}


@pytest.mark.parametrize("name", GUARDS)
def test_the_simulator_finds_the_loss_of_this_guard(monkeypatch, name):
    guard = GUARDS[name]
    require_found(monkeypatch, guard.take_out, guard.scenario, guard.check)
