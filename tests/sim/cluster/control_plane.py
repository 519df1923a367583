"""The scheduler and the claim controller, and the user who makes and deletes each pod."""

import asyncio
import math
import time

from nicbus import DRIVER
from tests.sim.cluster.objects import ClaimObject, PodObject
from tests.sim.scenario import MISTYPED_GATEWAY

GRACE_S = 30  # terminationGracePeriodSeconds
LOOK_AGAIN_S = 20  # How often a user looks at a pod that does not start.


class ControlPlane:
    def __init__(self, world):
        self._world, self._api, self._clock = world, world.api, world.clock
        self._chance = world.clock.random("control plane")
        self.pods = [PodObject(spec, f"p{n}") for n, spec in enumerate(world.scenario.pods)]
        self.by_uid = {}  # Each pod that has been made, a StatefulSet's too.
        self._pending, self._allocated, self._shares = [], set(), 0
        self._is_due = False

    # The user

    async def live(self, pod):
        await asyncio.sleep(self._world.when(pod.spec.at) - self._clock.now)
        await self._api.available()
        self.create(pod)
        await self.see_out(pod)

    async def see_out(self, pod):
        spec = pod.spec
        give_up_at = self._clock.now + spec.patience_s
        while not (pod.started_at or pod.is_leaving) and self._clock.now < give_up_at:
            await pod.changed.wait(min(LOOK_AGAIN_S, give_up_at - self._clock.now))
            if pod.node and pod.node.promises.excuses.may_give_up(pod):
                break
        if pod.started_at:
            ends_at = self._clock.now + spec.runs_s
            while self._clock.now < ends_at and not (pod.owner and pod.is_gone):
                await pod.changed.wait(ends_at - self._clock.now)
            while pod.debts and not pod.is_leaving:
                await asyncio.sleep(1)
        if pod.started_at and spec.end == "exit":
            pod.node.runtime.end_containers(pod, "done")
            await asyncio.sleep(3)
        await self._api.available()
        self.delete(pod, force=spec.end == "force")
        while not pod.is_gone:
            await pod.changed.wait()
        self._world.progress.note_progress()

    def create(self, pod):
        pod.created_at, self.by_uid[pod.uid] = self._clock.now, pod
        needs_guard = bool(pod.spec.claims) and not pod.spec.listed
        pod.has_guard = needs_guard and self._world.scenario.start_guard
        for n, spec in enumerate(pod.spec.claims):
            name = spec.name or f"{pod.id}-{n}"
            if name not in self._api.claims:
                parameters = spec.parameters(self._world.scenario.pool)
                claim = ClaimObject(spec, pod.ref.namespace, name, parameters)
                claim.name_in_pod = "" if spec.name else f"c{n}"
                self._api.write_claim(claim)
            pod.claims.append(self._api.claims[name])
        self._api.write_pod(pod)
        self._pending.append(pod)
        self.schedule_soon()

    def delete(self, pod, *, force):
        if pod.is_gone or pod.created_at is None:
            return
        self._world.note("user", "deletes", pod.name, *["by force"] * force)
        if pod in self._pending:
            self._pending.remove(pod)
            self.remove(pod)
        elif force or pod.has_ended:
            self.remove(pod)
        elif pod.kill_at is None:
            pod.kill_at = math.floor(time.time()) + GRACE_S
            self._api.write_pod(pod)
            self.tell_kubelet(pod)

    def remove(self, pod):
        if not pod.is_gone:
            self._api.remove_pod(pod)
            self.tell_kubelet(pod)
            self.release_soon(pod)

    def tell_kubelet(self, pod):
        if pod.node:
            pod.node.kubelet.hear(pod)

    # The claim controller

    def release_soon(self, pod):
        delay_s = max(self._api.away_s, 0) + 0.01 + self._chance.random() ** 3
        self._world.process.call_later(delay_s, self._release, pod)

    def _release(self, pod):
        if self._api.away_s > 0:
            self.release_soon(pod)
            return
        for claim in pod.claims:
            if pod in claim.users:
                claim.users.remove(pod)
                self._api.write_claim(claim)
            if claim.spec.group and claim.node:  # The group outlives its pods.
                claim.node.promises.reports.group_is_idle(claim, self._deallocate)
            else:
                self._deallocate(claim)

    def _deallocate(self, claim):
        if claim.users:
            return
        for result in claim.results:
            self._allocated.discard((claim.node, result["device"]))
        claim.results, claim.devices, claim.node = (), [], None
        if claim.spec.name:
            self._api.write_claim(claim)
        else:
            self._api.remove_claim(claim)
        self.schedule_soon()

    # The scheduler

    def is_allocated(self, node, device_name):
        return (node, device_name) in self._allocated

    def schedule_soon(self):
        if self._pending and not self._is_due:
            self._is_due = True
            delay_s = max(self._api.away_s, 0) + 0.005 + self._chance.random() * 0.05
            self._world.process.call_later(delay_s, self._schedule)

    def _schedule(self):
        self._is_due = False
        if self._api.away_s > 0:
            self.schedule_soon()
            return
        for pod in list(self._pending):
            for node in self._nodes_for(pod):
                if (chosen := self._choose(pod, node)) is not None:
                    self._bind(pod, node, chosen)
                    break

    def _nodes_for(self, pod):
        nodes = [
            node
            for position, node in enumerate(self._world.nodes)
            if self._world.node_lifecycle.is_ready(node)
            and pod.spec.node in (None, position)
            and all(claim.node in (None, node) for claim in pod.claims)
        ]
        self._chance.shuffle(nodes)
        return nodes

    def _choose(self, pod, node):
        """The devices for each claim that has none yet; None unless all can be had."""
        offered = node.publisher.offered
        free = [name for name, use in offered.items() if use == "move"]
        free = [name for name in free if (node, name) not in self._allocated]
        self._chance.shuffle(free)
        chosen = {}
        for claim in pod.claims:
            if claim.results:
                continue
            if claim.spec.is_verified and not self._world.verified_class.gateway:
                return None
            kind = claim.spec.kind
            if kind == "gpu":
                chosen[claim] = ["gpu0"]
            elif kind == "child":
                chosen[claim] = [name for name in offered if name == claim.spec.parent]
            elif len(free) >= (count := 2 if kind == "pair" else 1):
                chosen[claim] = [free.pop() for _ in range(count)]
            if not chosen.get(claim):
                return None
        return chosen

    def _bind(self, pod, node, chosen):
        pod.node = node
        for claim, devices in chosen.items():
            claim.node = node
            claim.results = tuple(self._result(claim, device) for device in devices)
            if device_class := self._world.classes.get(claim.spec.class_name):
                device_class.copy_into(claim)
            if claim.is_ours:
                node.promises.offers.allocated(devices)
        for claim in pod.claims:
            claim.users.append(pod)
            self._api.write_claim(claim)
        pod.results = {claim: claim.results for claim in pod.claims if claim.is_ours}
        pod.has_mistyped_class = any(claim.gateway == MISTYPED_GATEWAY for claim in pod.claims)
        pod.bound_at = self._clock.now
        self._pending.remove(pod)
        given = {c.name: [result["device"] for result in c.results] for c in pod.claims}
        self._world.note("scheduler", "binds", pod.name, "to", node.name, given or "")
        self._api.write_pod(pod)
        self.tell_kubelet(pod)

    def _result(self, claim, device):
        driver = DRIVER if claim.is_ours else "gpu.example.com"
        result = {"request": "nic", "driver": driver, "pool": claim.node.name, "device": device}
        if claim.spec.kind == "child":
            self._shares += 1
            result["shareID"] = f"share-{self._shares}"
        elif claim.is_ours:
            self._allocated.add((claim.node, device))
        return result
