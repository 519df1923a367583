"""Finds out, for each pod with claims, whether its namespace has any MultiNetworkPolicy.

Policies are only ever taken from a fresh list, which is read for each new pod. So a policy that is
older than a pod binds its first packet, however far behind a watch is. A watch only says when to
list again.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.base.tasks import spawn
from nicbus.bus.claim_messages import Attach
from nicbus.bus.messages import Code, Problem
from nicbus.kube import network_policies
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.network_policies import API, RESOURCE, Definition, ServedResources, StoredPolicy
from nicbus.kube.objects import Object
from nicbus.kube.pages import each
from nicbus.kube.paths import path_of
from nicbus.kube.reconciler import Again, Reconciler
from nicbus.kube.watch import Watch
from nicbus.service.service import Service
from nicbus_plugin.lifecycle import inputs
from nicbus_plugin.lifecycle.effects import DropPolicy, FollowPolicy
from nicbus_plugin.policy.followed_pod import FollowedPod

if TYPE_CHECKING:
    from nicbus_plugin.policy.enforcer import Enforcer
    from nicbus_plugin.policy.views import View

# A pod's watches outlast it by this, so that a run of short pods does not list all peers for each.
LINGER_S = 30.0
# Of the specs of one namespace's policies. Every pod on the node waits while they are parsed.
MAX_NAMESPACE_BYTES = 2**20
_LISTS_AT_ONCE = 8
# A role that may not list policies may not watch their CRD either, so the node has to ask again.
RECHECK_S = 30.0


async def _read_policies(api: Api, namespace: str) -> tuple[StoredPolicy, ...]:
    policies, size = [], 0
    async for policy in each(api, path_of(API, RESOURCE, namespace), StoredPolicy, {"limit": "50"}):
        if (size := size + len(policy.spec)) > MAX_NAMESPACE_BYTES:
            raise ApiError(413, f"their specs come to over {MAX_NAMESPACE_BYTES} bytes")
        policy.spec = policy.spec.copy()  # Or it would keep the whole page in memory.
        policies.append(policy)
    return tuple(policies)


async def _is_served(api: Api) -> bool:
    """Whether the cluster has the kind at all. Discovery is open to every account."""
    served = await unless_gone(api.get(API, type=ServedResources))
    return served is not None and any(resource.name == RESOURCE for resource in served.resources)


class PolicyGate:
    def __init__(self, service: Service, api: Api, post: Callable[[inputs.Input], object]) -> None:
        self._service, self._api, self._post = service, api, post
        self._pods: dict[str, FollowedPod] = {}  # By uid.
        self._policies: dict[str, tuple[StoredPolicy, ...]] = {}  # Of namespaces that have any.
        self._refused: set[str] = set()  # Namespaces whose pods are held until a list succeeds.
        self._lister: Reconciler[str, None] = Reconciler(
            "listing network policies", update=self._list, at_once=_LISTS_AT_ONCE, least_pause_s=0.1
        )
        self._definition = Watch(
            api,
            network_policies.DEFINITIONS,
            Definition,
            field_selector=f"metadata.name={RESOURCE}.{network_policies.GROUP}",
            on_change=lambda *_: self._adjust_watches(),
        )
        self._definition_task: asyncio.Task[None] | None = None
        self._has_crd = False
        self._changes: View[Object] | None = None
        self._enforcer: Enforcer | None = None

    def carry_out(self, effect: FollowPolicy | DropPolicy) -> None:
        if isinstance(effect, FollowPolicy):
            self._follow(effect)
        elif (pod := self._pods.get(effect.pod.uid)) and not pod.forgetting:
            pod.update(FollowPolicy(pod.wish.subject))
            pod.forgetting = asyncio.get_running_loop().call_later(LINGER_S, self._forget, pod)

    def with_rules(self, attach: Attach) -> Attach:
        pod = self._pods.get(attach.sandbox.pod.uid)
        return pod.with_rules(attach) if pod else attach

    def on_attached(self, attach: Attach) -> None:
        pod = self._pods.get(attach.sandbox.pod.uid)
        if pod and pod.delivery:
            pod.delivery.on_attached(attach.sandbox, attach.rules)

    def on_netagent_returned(self) -> None:
        for pod in self._pods.values():
            if pod.delivery and not pod.delivery.is_clear:
                pod.delivery.resend()

    def _follow(self, wish: FollowPolicy) -> None:
        ref = wish.subject.pod
        if (pod := self._pods.get(ref.uid)) is None:
            self._pods[ref.uid] = FollowedPod(self._service, self._post, wish)
            self._lister.update(ref.namespace, None)
            self._adjust_watches()
            return
        if pod.forgetting:
            pod.forgetting.cancel()
            pod.forgetting = None
        pod.update(wish)
        if pod.is_checked:
            self._decide(pod)
        else:
            self._lister.update(ref.namespace, None)

    def _forget(self, pod: FollowedPod) -> None:
        del self._pods[pod.ref.uid]
        if pod.delivery:
            pod.delivery.close()
        if self._enforcer:
            self._enforcer.forget(pod)
        if not self._pods_in(pod.ref.namespace):
            self._lister.forget(pod.ref.namespace)
            self._policies.pop(pod.ref.namespace, None)
            self._refused.discard(pod.ref.namespace)
            self._adjust_watches()

    def _pods_in(self, namespace: str) -> list[FollowedPod]:
        return [pod for pod in self._pods.values() if pod.ref.namespace == namespace]

    async def _read(self, namespace: str) -> tuple[tuple[StoredPolicy, ...], Again | None]:
        """With no CRD the answer is 404, or 403 to a role that lacks the right to list."""
        try:
            return await unless_gone(_read_policies(self._api, namespace)) or (), None
        except ApiError as error:
            if error.status != 403 or await _is_served(self._api):
                raise
        return (), Again(RECHECK_S)

    async def _list(self, namespace: str, _: None) -> Again | None:
        if not (asked_for := self._pods_in(namespace)):
            return None
        try:
            policies, again = await self._read(namespace)
        except ApiError as error:
            if not error.transient:
                self._refused.add(namespace)
            for pod in self._pods_in(namespace):
                if not (pod.is_checked and error.transient):
                    self._on_unlisted(pod, error)
            raise
        is_changed = policies != self._policies.get(namespace, ()) or namespace in self._refused
        self._refused.discard(namespace)
        if is_changed:
            self._policies[namespace] = policies
            if not policies:
                del self._policies[namespace]
            self._adjust_watches()
        for pod in self._pods_in(namespace):
            is_new = not pod.is_checked and pod in asked_for
            pod.is_checked |= is_new
            if is_new or (is_changed and pod.is_checked):
                self._decide(pod)
        return again

    def _on_unlisted(self, pod: FollowedPod, error: ApiError) -> None:
        if error.transient and pod.had_rules is False:
            pod.decide(None)  # As before the restart: an outage must not stop pods with no policy.
            return
        message = f"nicbus can't read the namespace's MultiNetworkPolicies: {error}"
        if error.status == 403:
            message += ". Give nicbus the chart's rights, or set --network-policy=false"
        code = Code.UNREACHABLE if error.transient else Code.UNAVAILABLE
        pod.hold(Problem(code, message, Reason.POLICY_FAILED))

    def _decide(self, pod: FollowedPod) -> None:
        if policies := self._policies.get(pod.ref.namespace):
            if self._enforcer is None:
                from nicbus_plugin.policy.enforcer import Enforcer

                self._enforcer = Enforcer(self._service, self._api)
            self._enforcer.follow(pod, policies)
        else:
            if self._enforcer:
                self._enforcer.forget(pod)
            pod.decide(None)

    def _adjust_watches(self) -> None:
        """The CRD is watched while the node has pods, and policies while there is a CRD."""
        if self._pods and not self._definition_task:
            with context.request():
                self._definition_task = spawn(self._definition.run(), "the policies' CRD")
        elif self._definition_task and not self._pods:
            self._definition_task.cancel()
            self._definition_task = None
        is_defined = any(crd.is_established for crd in self._definition.items.values())
        if (has_crd := is_defined or bool(self._policies)) != self._has_crd:
            self._has_crd = has_crd
            self._post(inputs.PolicyCrdChanged(has_crd))
            if not has_crd:
                self._list_all()
        if has_crd and self._changes is None:
            from nicbus_plugin.policy.views import View

            self._changes = View(self._api, API, RESOURCE, Object, self._on_policy, self._list_all)
        if self._changes:
            namespaces = {pod.ref.namespace for pod in self._pods.values() if has_crd}
            self._changes.want(dict.fromkeys(namespaces, frozenset()))

    def _on_policy(self, before: Object | None, after: Object | None) -> None:
        if policy := after or before:
            self._lister.update(policy.metadata.namespace, None)

    def _list_all(self) -> None:
        """A watch that has just begun can't tell what was deleted before it."""
        for namespace in self._policies:
            self._lister.update(namespace, None)
