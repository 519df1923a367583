"""The checks. The models call one at each step that could break a promise.

A check's name starts with the number of its promise. `counts` has each exception that was met.
"""

import asyncio

from nicbus.base.reasons import Reason
from tests.sim.scenario import FIXED_ADDRESS, GUARD, NODE_ADDRESS, POOL_PREFIX

NEWS_S = 1.0  # For a change in the kernel to reach the plugin.
RECOVERY_S = 65.0  # After a fault, what was missed is found by the next reconcile.
STUCK_S = 400.0  # Several of the kubelet's slowest retries.
IDLE_LOCK_S = 15.0  # A link may take 10 s to come up for the probe.
SILENT_S = 25.0  # DHCP may take 20 s.
WAKE_S = 10.0
NRI_S, NRI_WITHOUT_CLAIMS_S, NRI_IMPAIRED_S = 0.5, 0.1, 1.4
OFFER_GRACE_S = 45.0
NETNS_UNKNOWN = "the runtime no longer shows its namespace"
RESTART_ERRORS = ("not registered", "is unavailable", "nicbus is stopping")
AWAIT_S = 60.0  # For how long the plugin refuses an unprepare for a pod that is about to start.


class Promises:
    def __init__(self, world):
        self._world, self._clock = world, world.clock
        self._progress_at, self._open = 0.0, 0
        self._waiting_since = {}  # By claim: since when the kubelet has asked for it in vain.
        self._asked_at = {}
        self._stopped_at = {}

    def _fail(self, check, detail):
        self._world.fail(check, detail)

    def _except(self, name):
        self._world.counts[f"exception: {name}"] += 1
        self._world.note("exception", name)

    def _is_impaired(self, since):
        return self._world.impaired_until >= since

    def _expect(self, check, detail, is_met, *, pod=None, within_s=RECOVERY_S, then=None):
        """`is_met` must turn true within so long of the last fault's end. `pod` stays for it."""
        world, began_at = self._world, self._clock.now

        def look(pause_s):
            if is_met():
                self._open -= 1
                if pod:
                    pod.debts -= 1
                if then:
                    then()
            elif self._clock.now > max(began_at, world.troubled_until) + within_s:
                self._fail(check, detail)
            else:
                world.process.call_later(pause_s, look, min(pause_s * 2, 4))

        self._open += 1
        if pod:
            pod.debts += 1
        world.process.call_later(0.3, look, 0.5)

    def _has_event(self, subjects, since, reason=None, text=""):
        return any(
            one.at >= since
            and (subjects is None or one.subject in subjects)
            and reason in (None, one.reason)
            and text in one.message
            for one in reversed(self._world.events)
        )

    def _expect_event(self, check, detail, raised_by, *, unless=bool, pod=None, **wanted):
        """A program that is killed may take an Event with it."""
        now = self._clock.now

        def is_met():
            if self._has_event(since=now - 1, **wanted) or unless():
                return True
            return self._stopped_at.get(raised_by, 0) >= now

        self._expect(check, detail, is_met, pod=pod)

    def stopped(self, program):
        self._stopped_at[program] = self._clock.now

    # 1. No container starts without the devices that its pod claimed.

    @staticmethod
    def _lacking(sandbox):
        there = {link.serves for link in sandbox.netns.links.values()}
        return [
            result["device"]
            for results in sandbox.pod.results.values()
            for result in results
            if (result["device"], result.get("shareID", "")) not in there
        ]

    def container_started(self, sandbox, name, was_answered, asked_at):
        pod, now = sandbox.pod, self._clock.now
        gates = filter(None, map(sandbox.containers.get, (GUARD, name)))
        is_held = any(container.has_cdi_edits for container in gates)
        if self._is_refused(pod):
            self._started_unguarded(sandbox)
        if lacking := self._lacking(sandbox):
            self._started_without(sandbox, name, lacking, was_answered, is_held, asked_at)
        elif was_answered or is_held:
            for link in sandbox.netns.links.values():
                link.is_delivered = True
            self._check_carrier(sandbox)
        if name == "main" and not pod.started_at:
            pod.started_at = self._progress_at = now
            self._world.counts["pods started"] += 1
            pod.changed.fire()
            if pod.results:
                self._expect_status(pod)

    def _is_refused(self, pod):
        return pod.is_unguarded and self._world.scenario.unlisted == "refuse"

    def _started_unguarded(self, sandbox):
        """The kubelet asks nothing about a claim that it has prepared for another pod."""
        pod = sandbox.pod
        if not all(claim.spec.name for claim in pod.results):
            self._fail("1. prepare let through a pod that nothing holds back", sandbox.id)
        elif sandbox.was_admitted and not self._is_impaired(pod.bound_at - RECOVERY_S):
            self._fail("1. NRI let in a pod that nothing holds back", sandbox.id)
        self._except("with no start guard, a pod joined a prepared claim during a fault")

    def cdi_judged_off(self):
        world = self._world
        if world.runtime.has_cdi and not self._is_impaired(self._clock.now):
            self._fail("6. a runtime with CDI on was taken for one without", "")
        world.tell_operator_of_cdi()

    def _check_carrier(self, sandbox):
        now, links = self._clock.now, sandbox.netns.links.values()
        live_bonds = [link.bond for link in links if link.bond and not link.has_been_dead(now)]
        for link in links:
            is_dead = link.has_been_dead(now) and link.bond not in live_bonds
            if is_dead and not self._is_impaired(link.moved_at):
                self._fail("1. a container started before its link had carrier", sandbox.id)

    def _started_without(self, sandbox, name, lacking, was_answered, is_held, asked_at):
        pod, world, now = sandbox.pod, self._world, self._clock.now
        lost, container = list(map(sandbox.netns.lost.get, lacking)), sandbox.containers[name]
        if all(lost):
            if asked_at > min(lost) + NEWS_S and not self._is_impaired(min(lost) - RECOVERY_S):
                detail = f"{sandbox.id} lost {', '.join(lacking)} {now - min(lost):.1f} s ago"
                self._fail("1. a container started after its device had gone", detail)
            self._except("a container started before the news that its device had gone")
            return
        if is_held:
            self._fail("1. CDI let in a container without its device", f"{sandbox.id}: {lacking}")
        elif not was_answered:
            self._except(
                f"{self._why_not_held(pod)}, a container started while the plugin was away"
            )
        elif self._is_unheard_of(pod, asked_at):
            self._except("the plugin could not hear of a pod, and let its container in")
        else:
            self._fail("1. the plugin let in a container without its device", sandbox.id)

        could_not_note = world.disk.run_full_until > asked_at - 3

        def is_mended():
            if pod.is_leaving or not sandbox.is_ready or self._cause_to_wait(pod):
                return True
            has_event = self._has_event([pod.name], asked_at - 3, Reason.ATTACHED_LATE)
            if self._lacking(sandbox):
                return False
            is_unseen = not (was_answered or container.was_listed)
            if not has_event and not pod.is_unguarded and is_unseen:
                self._except("with CDI off, a container that ended unseen got no Event")
                return True
            if not has_event and could_not_note:
                self._except("with /run full, a start during an attach got no Event")
                return True
            return has_event

        detail = f"{sandbox.id} started at {now - world.when(0):.3f} without {', '.join(lacking)}"
        check = "1. the device and its Event did not follow"
        self._expect(check, detail, is_mended, pod=pod, within_s=STUCK_S / 2)

    def _why_not_held(self, pod):
        scenario = self._world.scenario
        if pod.is_unguarded:
            return f"with no start guard and `{scenario.unlisted}`"
        if scenario.cdi:
            self._fail("1. CDI let in a container without its device", pod.name)
        return "with CDI off"

    def _is_unheard_of(self, pod, at):
        """Its watch has not got that far, and the API server is too slow to ask."""
        api = self._world.api
        away_until = max(api.down_until, api.frozen_until, api.lagging_until, api.losing_until)
        return (pod.heard_at or at) >= at - NEWS_S and away_until > at - 3

    def vanished(self, link):
        sandbox = link.netns.sandbox
        if not (link.is_delivered and sandbox.is_ready):
            return
        pod, nic = sandbox.pod, link.nic

        def has_ended():
            return pod.is_leaving or not sandbox.is_ready

        def is_back():
            return has_ended() or self._cause_to_wait(pod) or not self._lacking(sandbox)

        detail = f"{nic.name} in {sandbox.id}"
        self._expect("1. a device that came back was not attached again", detail, is_back, pod=pod)
        check = "3. a device went from a pod with no Event"
        self._expect_event(
            check, detail, "netagent", unless=has_ended, subjects=[pod.name], pod=pod
        )

    def hook_failed(self, sandbox):
        if not self._is_impaired(self._clock.now - RECOVERY_S):
            self._fail("1. an old CDI spec failed a container's start", sandbox.id)
        self._except("a CDI spec that was left while the plugin was away failed a start")
        self.sandbox_died(sandbox)

    def sandbox_died(self, sandbox):
        if sandbox.pod.spec.restart == "Never":
            sandbox.pod.excuse = "it is never restarted"

    # 2. Every device comes back as it was.

    def leaves_host(self, link):
        nic, now = link.nic, self._clock.now
        if link.settings != nic.on_host:
            self._fail("2. a NIC was not as it had been", f"{nic.name} has {link.settings}")
        is_known = now > nic.used_since + NEWS_S and not self._is_impaired(nic.used_since)
        if now < nic.used_until and is_known:
            self._fail("4. a link that the node uses was moved", nic.name)
        nic.used_until = 0

    def leaves_pod(self, link):
        sandbox = link.netns.sandbox
        # CRI-O's sandbox need have no process of its own, so only its containers show life.
        is_over = (sandbox.pod.is_gone or sandbox.pod.has_ended) and sandbox.made_by == "cri-o"
        is_over &= all(one.state in ("done", "failed") for one in sandbox.containers.values())
        if link.is_delivered and sandbox.is_ready and not is_over:
            self._fail("2. a device left a live sandbox", f"{link.nic.name} left {sandbox.id}")

    def destroyed(self, link):
        self._fail("2. a NIC was destroyed with its pod's namespace", link.nic.name)

    def netagent_finished(self):
        for record in self._world.disk.committed.values():
            if record.sandbox and not (record.attached or record.restoring):
                self._fail("2. SIGTERM cut an attach short", record.sandbox.id)

    def restore_failed(self):
        check = "3. a restore failed with no Event"
        self._expect_event(check, "", "netagent", subjects=None, reason=Reason.DETACH_FAILED)

    def renamed(self, link):
        check = "3. no Event gave a NIC's new name"
        self._expect_event(check, link.name, "netagent", subjects=None, text=link.name)

    def journal_vanished(self):
        disk = self._world.disk
        self._expect("2. the journal was not written anew", "", lambda: not disk.has_vanished)
        self._expect_event("3. the journal vanished with no Event", "", "netagent", subjects=[""])

    def journal_lost(self):
        """Nothing is promised from here on, so the episode ends."""
        self._except("netagent was stopped before it had written a deleted journal anew")
        self._clock.running = False

    # 3. Every failure can be read.

    def kubelet_call_began(self, method, claim):
        self._asked_at[claim] = self._clock.now
        if method == "prepare":
            self._waiting_since.setdefault(claim, self._clock.now)

    def kubelet_call_ended(self, method, claim, began_at, was_refused):
        now = self._clock.now
        since = self._waiting_since.get(claim, began_at)
        if not was_refused:
            self._waiting_since.pop(claim, None)
        # The kubelet shows a prepare's error, so only an unprepare must be explained in a fault.
        is_excused = self._world.frozen_until["plugin"] >= began_at or (
            method == "prepare" and self._is_impaired(began_at)
        )
        if now - began_at > SILENT_S and not is_excused:
            self._expect(
                f"3. a long {method} had no Event",
                claim.name,
                lambda: (
                    self._has_event([claim.name], since - RECOVERY_S)
                    or self._stopped_at.get("plugin", 0) >= began_at
                ),
            )

    def _expect_status(self, pod):
        def is_right():
            sandboxes = self._world.runtime.sandboxes.get(pod)
            if pod.is_leaving or not sandboxes or self._cause_to_wait(pod):
                return True
            links = {link.serves: link for link in sandboxes[-1].netns.links.values()}
            entries = [entry for claim in pod.results for entry in claim.devices]
            return len(entries) == sum(map(len, pod.results.values())) and all(
                _is_ready(entry)
                and (link := links.get((entry["device"], entry.get("shareID", ""))))
                and tuple(entry["networkData"].get("ips", ())) == link.addresses
                for entry in entries
            )

        check = "3. a running pod's claim status is wrong"
        self._expect(check, pod.name, is_right, pod=pod, within_s=STUCK_S / 2)

    def group_is_idle(self, claim, deallocate):
        def is_clear():
            return claim.users or not any(map(_is_ready, claim.devices))

        check = "3. a claim's status outlived its pod"
        self._expect(check, claim.name, is_clear, within_s=STUCK_S, then=lambda: deallocate(claim))

    # 4. The node keeps its own network. And every address in use has its lock.

    def configured(self, link, device):
        world = self._world
        for cidr in link.addresses:
            address = cidr.partition("/")[0]
            if address == NODE_ADDRESS:
                self._fail("4. a pod was given the node's address", link.netns.sandbox.id)
            elif cidr == FIXED_ADDRESS and len(users := self._users_of(address)) > 1:
                self._fail("two pods have one fixed address", f"{users} have {address}")
            elif address.startswith(POOL_PREFIX):
                lock = world.api.locks.get(address)
                owner = lock and lock["spec"]["parentRef"]["name"]
                pod = link.netns.sandbox.pod
                if not any(claim.name == owner for claim in pod.results):
                    detail = f"{pod.name} has {address}, locked by {owner}"
                    self._fail("an address was used without its lock", detail)
                if len(users := self._users_of(address)) > 1:
                    self._fail("two pods have one address", f"{users} have {address}")

    def takes_vlan(self, link, device):
        if device.mark in self._world.kernel.made:
            self._fail("2. a probe's VLAN was left on the node", device.name)
        if any(other.vlan_id == link.vlan_id for other in self._world.kernel.pod_links()):
            self._fail("two pods have one VLAN", str(link.vlan_id))

    def _users_of(self, address):
        links = self._world.kernel.pod_links()
        return [one.netns.sandbox.id for one in links if f"{address}/24" in one.addresses]

    def unlocked(self, address):
        if users := self._users_of(address):
            self._fail("an address in use lost its lock", f"{users[0]} has {address}")

    # 5. Nobody else pays.

    def nri_call_ended(self, method, sandbox, began_at):
        took_s = self._clock.now - began_at
        limit_s = NRI_S if sandbox.pod.results else NRI_WITHOUT_CLAIMS_S
        if took_s <= limit_s:
            return
        if self._is_impaired(began_at - 3):
            frozen = self._world.frozen_until
            if took_s <= NRI_IMPAIRED_S or max(frozen["plugin"], frozen["runtime"]) >= began_at:
                return
        detail = f"{method} of {sandbox.id} took {took_s:.2f} s"
        self._fail("5. every pod waited for a call of the runtime", detail)

    def locked(self, address, lock):
        self._world.process.call_later(IDLE_LOCK_S, self._check_lock, address, lock)

    def _check_lock(self, address, lock):
        world, now = self._world, self._clock.now
        if world.api.locks.get(address) is not lock:
            return
        world.process.call_later(IDLE_LOCK_S, self._check_lock, address, lock)
        uid = lock["metadata"]["labels"]["dra.net/claim-uid"]
        record = world.disk.committed.get(uid)
        if self._is_impaired(now - RECOVERY_S) or (record and record.sandbox):
            return
        if record and record.restoring:
            self._except("an address waited for a restore that failed")
            return
        waits = [at for claim, at in self._waiting_since.items() if claim.uid == uid]
        is_waiting = waits and waits[0] < now - IDLE_LOCK_S
        if is_waiting or not (record and record.prepared):
            world.process.call_later(2, self._confirm_lock, address, lock, uid, is_waiting)

    def _confirm_lock(self, address, lock, uid, was_waiting):
        """The lock may have been on its way out, or the claim about to go on."""
        world, record = self._world, self._world.disk.committed.get(uid)
        is_waiting = was_waiting and any(claim.uid == uid for claim in self._waiting_since)
        has_gone_on = record and (record.sandbox or (record.prepared and not is_waiting))
        users = (pod for pod in world.api.pods.values() if any(c.uid == uid for c in pod.claims))
        # The plugin can't look whether such a pod has the address.
        may_be_in_use = any(self._cause_to_wait(pod) == NETNS_UNKNOWN for pod in users)
        is_excused = has_gone_on or may_be_in_use or self._is_impaired(self._clock.now - RECOVERY_S)
        if world.api.locks.get(address) is lock and not is_excused:
            self._fail("5. a claim that is not progressing kept its address", f"{uid}: {address}")

    # 6. A node offers only what it can deliver now.

    def offered(self, new):
        """The publisher acts on a look, which a fault may have overtaken."""
        world = self._world
        if new and not (world.plugin and world.plugin.was_registered) and not self._was_struck(5):
            self._fail("6. devices were offered before the kubelet knew the plugin", str(new))

    def _was_struck(self, within_s):
        paths = self._world.bus.frozen_until, self._world.bus.delaying_until
        since = max(
            self._stopped_at.get("plugin", 0), self._world.frozen_until["publisher"], *paths
        )
        return since > self._clock.now - within_s

    def allocated(self, claim, devices):
        world, now = self._world, self._clock.now
        began_at, api = now - OFFER_GRACE_S, world.api
        unable_until = world.away_until["publisher"], world.frozen_until["publisher"]
        could_withdraw = max(*unable_until, api.down_until, api.frozen_until) < began_at
        for name in ("plugin", "netagent", "runtime") if could_withdraw else ():
            is_away = not world.process_of(name) and self._stopped_at[name] < began_at
            is_frozen = name != "runtime" and world.frozen_until[name] > now
            if is_away or (is_frozen and world.frozen_at[name] < began_at):
                self._fail("6. a node that can't serve was offered", f"{name} is away")
        for name in devices:
            nic = next((one for one in world.kernel.nics.values() if one.name == name), None)
            if nic is None or world.disk.is_recorded(name):
                continue
            since = nic.used_since if now < nic.used_until else not nic.link and nic.vanished_at
            if since and now > since + 15 and not self._is_impaired(since - RECOVERY_S):
                self._fail("6. a device that can't be had was offered", name)

    def kubelet_failed(self, pod, error):
        if not any(text in str(error) for text in RESTART_ERRORS):
            return
        now, errors = self._clock.now, len(pod.errors)

        def is_retried():
            is_asked = any(self._asked_at.get(claim, 0) > now for claim in pod.results)
            is_moving = len(pod.errors) > errors or pod in self._world.runtime.sandboxes
            return pod.is_leaving or is_asked or is_moving or self._is_queued(pod)

        self._expect(
            "6. a pod that met a restart was not woken", pod.name, is_retried, within_s=WAKE_S
        )

    def _is_queued(self, pod):
        """Whether the pod would have to wait in any case."""
        world, own = self._world, [claim.uid for claim in pod.claims]
        if (
            any(c.is_pooled for c in pod.spec.claims)
            and len(world.api.locks) >= world.scenario.pool
        ):
            return True
        if any(claim.is_exclusive for claim in pod.spec.claims):
            return True
        whole = [one["device"] for many in pod.results.values() for one in many]
        taken = any(
            device.name in whole and device.mode != "child" and uid not in own
            for uid, record in world.disk.committed.items()
            for device in record.devices
        )
        return taken or bool(self._cause_to_wait(pod))

    # Once faults stop, every pod starts and nothing is left.

    def forgotten(self, claim, others):
        """The kubelet has dropped a claim, though these pods joined it during the unprepare."""
        now = self._clock.now
        for pod in others:
            if pod.is_leaving or pod.is_unguarded:
                continue
            was_heard = pod.heard_at and now - AWAIT_S < pod.heard_at < now - 0.1
            if was_heard and not self._is_impaired(pod.bound_at):
                detail = f"{claim.name}, which {pod.name} had joined"
                self._fail("an unprepare made the kubelet forget a claim", detail)
            self._except("the kubelet forgot a claim for a pod that the plugin had not heard of")
            pod.excuse = "the kubelet forgot its claim"

    def _cause_to_wait(self, pod):
        if pod.excuse:
            return pod.excuse
        if not all(claim.is_valid for claim in pod.spec.claims):
            return "its config is wrong"
        sandboxes = self._world.runtime.sandboxes.get(pod, ())
        if self._is_refused(pod) and not any(sandbox.is_ready for sandbox in sandboxes):
            return "nothing would hold it back"
        kernel = self._world.kernel
        names = {nic.name for nic in kernel.nics.values()}
        if any(one["device"] not in names for many in pod.results.values() for one in many):
            return "its device has another name now"
        self._excuse_unknown_netns(pod)
        return pod.excuse

    def _excuse_unknown_netns(self, pod):
        """containerd was upgraded under it before its devices were attached."""
        runtime = self._world.runtime
        for sandbox in runtime.sandboxes.get(pod, ()):
            is_bare = pod.results and not (sandbox.netns.links or sandbox.netns.lost)
            has_event = is_bare and self._has_event([pod.name], 0, text="shows no namespace")
            if has_event and sandbox.is_ready and sandbox.made_by != runtime.kind:
                self._except("containerd was upgraded under a pod that lacked its devices")
                pod.excuse = NETNS_UNKNOWN

    def may_give_up(self, pod):
        """A user deletes a pod that can never start, having read why."""
        if pod.started_at or not pod.bound_at or not self._cause_to_wait(pod):
            return False
        subjects = [pod.name, *(claim.name for claim in pod.claims)]
        return bool(pod.errors or self._has_event(subjects, pod.bound_at))

    def may_end(self, pod):
        return not pod.debts

    def progressed(self):
        self._progress_at = self._clock.now

    async def watch_progress(self):
        world = self._world
        while True:
            await asyncio.sleep(STUCK_S / 4)
            pods = [pod for pod in world.control_plane.pods if pod.created_at and not pod.is_gone]
            since = max(self._progress_at, world.troubled_until, *(p.created_at for p in pods), 0)
            if pods and self._clock.now > since + STUCK_S:
                pod = min(pods, key=lambda one: (not one.is_leaving, not one.bound_at))
                what = "end" if pod.is_leaving else "start" if pod.bound_at else "get its devices"
                self._fail(f"a pod did not {what}", f"{pod.name}: {pod.errors[-1:]}")

    def _leftovers(self):
        world = self._world
        nics = world.kernel.nics.values()
        return {
            "the kubelet's claims": list(world.kubelet.claims),
            "sandboxes": [pod.name for pod in world.runtime.sandboxes],
            "journal rows": list(world.disk.committed),
            "pins": list(world.kernel.pins),
            "files": [
                f"{path}/{name}"
                for path, files in world.disk.folders.items()
                for name in files
                if name not in ("listened", "cdi-off")  # These are about the node.
            ],
            "links made on the node": list(world.kernel.made),
            "locks": list(world.api.locks),
            "profiles": list(world.profiles.taken),
            "changed NICs": [
                nic.name
                for nic in nics
                if nic.link.netns is not world.kernel.host or nic.link.settings != nic.on_host
            ],
            "NICs not on offer": [n.name for n in nics if n.name not in world.publisher.offered],
        }

    async def check_nothing_is_left(self):
        world, pause_s = self._world, 1
        await asyncio.sleep(world.troubled_until - self._clock.now + 0.1)
        deadline = self._clock.now + STUCK_S
        while (left := {k: v for k, v in self._leftovers().items() if v}) or self._open:
            if left and self._clock.now > deadline:
                self._fail(f"{next(iter(left))} were left", str(left))
            await asyncio.sleep(pause_s := min(pause_s * 2, 30))


def _is_ready(entry):
    return any((c["type"], c["status"]) == ("Ready", "True") for c in entry.get("conditions") or ())
