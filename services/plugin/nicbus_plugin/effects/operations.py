"""Carries out the lifecycle's requests to netagent, the API server, the runtime and providers."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar, assert_never

from nicbus import DRIVER
from nicbus.base import context
from nicbus.bus import claim_messages, claim_subjects, subjects
from nicbus.bus import messages as m
from nicbus.bus.client import Bus
from nicbus.bus.messages import Code, Problem, Refused
from nicbus.kube.claims import Claim
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.paths import claim_path, pod_path
from nicbus.kube.pods import Pod
from nicbus_plugin.effects.driver import Post
from nicbus_plugin.effects.early_attaches import EarlyAttaches
from nicbus_plugin.effects.status import Statuses
from nicbus_plugin.lifecycle import effects, inputs, timing
from nicbus_plugin.policy.gate import PolicyGate
from nicbus_plugin.resolve.resolver import Resolver

log = logging.getLogger(__name__)

T = TypeVar("T")
Q = TypeVar("Q", bound=m.Message)
R = TypeVar("R", bound=m.Message)
ListSandboxes = Callable[[], Awaitable[list[inputs.ListedSandbox]]]

#: @annotation dra.net/woken-at (Pod): nicbus sets it on a waiting pod, so that the kubelet tries
#: again at once.
WAKE_ANNOTATION = f"{DRIVER}/woken-at"
_MOST_BACKGROUND_READS = 4


async def _outcome(work: Awaitable[T]) -> T | Problem:
    try:
        return await work
    except Refused as refusal:
        return refusal.problem
    except ApiError as error:
        return Problem(Code.UNREACHABLE if error.transient else Code.FAILED, str(error))
    except Exception as error:  # Every request gets its reply, or its record would wait for ever.
        log.exception("a request failed")
        return Problem(Code.FAILED, f"nicbus's plugin failed with {error!r}: see its log")


class Operations:
    def __init__(
        self,
        bus: Bus,
        api: Api,
        resolver: Resolver,
        statuses: Statuses,
        policy: PolicyGate,
        list_pods: Callable[[], Awaitable[list[Pod]]],
        list_sandboxes: ListSandboxes,
    ) -> None:
        self._list_pods, self._list_sandboxes = list_pods, list_sandboxes
        self._bus, self._api, self._resolver = bus, api, resolver
        self._statuses, self._policy = statuses, policy
        self.early_attaches = EarlyAttaches(bus)
        self._background_reads = asyncio.Semaphore(_MOST_BACKGROUND_READS)

    async def run(  # noqa: C901 (one case for each request)
        self, request: effects.Request, post: Post
    ) -> inputs.Input:
        """Returns the reply. `post` takes what the lifecycle must hear before that."""
        if isinstance(request, (claim_messages.Prepare, claim_messages.Unprepare)):
            self.early_attaches.forget(request.claim)
        elif isinstance(request, (claim_messages.Detach, claim_messages.ListClaims)):
            self.early_attaches.forget_all()  # A listing begins each reconcile.
        match request:
            case effects.ReadPod(pod):
                with context.about(pod=pod), context.within(timing.READ_POD_S):
                    return inputs.PodRead(request, await _outcome(self._read_pod(pod)))
            case effects.ListPods():
                return inputs.PodsListed(request, await _outcome(self._list_pods()))
            case effects.ListSandboxes():
                return inputs.SandboxesListed(request, await _outcome(self._list_sandboxes()))
            case effects.ReadPodClaims(pod):
                with context.about(pod=pod):
                    return inputs.PodClaimsRead(request, await _outcome(self._read_all(request)))
            case effects.ReadClaim(claim):
                reading = self._read_claim(claim.namespace, claim.name)
                return inputs.ClaimRead(request, await _outcome(reading))
            case effects.Resolve(claim, manifest, avoid, running_in):
                with context.about(claim=claim), context.within(timing.RESOLVE_S):
                    resolving = self._resolver.allocations(
                        manifest,
                        avoid,
                        running_in,
                        lambda: post(inputs.HoldIntended(claim)),
                        has_failed=request.has_failed,
                        was_prepared=request.was_prepared,
                    )
                    return inputs.Resolved(request, await _outcome(resolving))
            case claim_messages.Prepare():
                return inputs.PrepareReply(
                    request, await self._ask(claim_subjects.PREPARE, request)
                )
            case claim_messages.Unprepare():
                return inputs.UnprepareReply(
                    request, await self._ask(claim_subjects.UNPREPARE, request)
                )
            case effects.Release(claim):
                with context.about(claim=claim), context.within(timing.RELEASE_S):
                    return inputs.Released(request, await self._release(request))
            case effects.Attach(message):
                return inputs.AttachReply(request, await self._attach(message))
            case effects.BeginAttach(message):
                await self.early_attaches.begin(self._policy.with_rules(message))
                return inputs.AttachBegun()
            case claim_messages.Detach():
                return inputs.DetachReply(request, await self._ask(claim_subjects.DETACH, request))
            case claim_messages.ListClaims():
                return inputs.JournalListed(await self._ask(claim_subjects.LIST, request))
            case claim_messages.Sync():
                return inputs.SyncReply(await self._ask(claim_subjects.SYNC, request))
            case effects.Wake(pod):
                with context.about(pod=pod):
                    return inputs.Woken(request, await _outcome(self._wake(pod)))
            case _:
                assert_never(request)

    async def _ask(self, call: subjects.Call[Q, R], message: Q) -> R | Problem:
        return await _outcome(self._bus.request(call, message, timing.REQUEST_S))

    async def _attach(self, message: claim_messages.Attach) -> claim_messages.Attachments | Problem:
        message = self._policy.with_rules(message)
        result = self.early_attaches.take(message) or await self._ask(
            claim_subjects.ATTACH, message
        )
        if not isinstance(result, Problem):
            self._policy.on_attached(message)
        return result

    async def _read_pod(self, pod: m.Ref) -> Pod | None:
        return await unless_gone(self._api.get(pod_path(pod), type=Pod))

    async def _read_claim(self, namespace: str, name: str) -> Claim | None:
        claim = await unless_gone(self._api.get(claim_path(namespace, name), type=Claim))
        if claim and claim.results():
            self._statuses.seen(claim)
        return claim

    async def _read_all(self, request: effects.ReadPodClaims) -> list[Claim | None]:
        if request.is_final:
            return await self._read_claims(request)
        async with self._background_reads:  # At a restart, every pod's claims are to be read.
            return await self._read_claims(request)

    async def _read_claims(self, request: effects.ReadPodClaims) -> list[Claim | None]:
        reads = [self._read_claim(request.pod.namespace, name) for name in request.names]
        # A single read needs no task of its own.
        return [await reads[0]] if len(reads) == 1 else await asyncio.gather(*reads)

    async def _release(self, request: effects.Release) -> Problem | None:
        faults = [
            f"{hold.kind} {hold.data.get('address', hold.key)}: {problem.message}"
            for hold in request.holds
            if (problem := await _outcome(self._resolver.release(request.claim, hold)))
        ]
        message = f"nicbus will try again to release {'; '.join(faults)}"
        return Problem(Code.UNAVAILABLE, message) if faults else None

    async def _wake(self, pod: m.Ref) -> None:
        """The kubelet syncs a pod whose annotations change.

        The patch goes to `status`, so that the plugin needs no right to change a pod's spec.
        """
        metadata = {"uid": pod.uid, "annotations": {WAKE_ANNOTATION: f"{time.time():.3f}"}}
        try:
            await self._api.patch(f"{pod_path(pod)}/status", {"metadata": metadata}, type=Ignored)
        except ApiError as error:
            if error.status == 403:
                log.warning("can't wake the pod, so it waits for the kubelet's retry: %s", error)
            raise
        log.info("woke the pod")
