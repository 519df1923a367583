"""Works out the rules of the node's pods whose namespaces have policies, and keeps them current.

An event only marks what has changed. `_settle` then makes each marked pod's plan. A plan takes the
place of the last one once all its peers are known, so no pod ever has half of a policy.
"""

import functools
from dataclasses import dataclass, field

from nicbus.base.reasons import Reason
from nicbus.bus.messages import Code, Problem
from nicbus.kube.claims import Claim
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.network_policies import StoredPolicy
from nicbus.kube.paths import CORE, claim_path
from nicbus.kube.reconciler import Reconciler
from nicbus.policy.index import Change
from nicbus.policy.model import Policy
from nicbus.policy.parse import parse_stored
from nicbus.policy.peers import PeerQuery
from nicbus.policy.plan import Plan, links_of, plan_for, rules_of, selecting, set_name
from nicbus.policy.pods import PolicyPod
from nicbus.service.service import Service
from nicbus_plugin.lifecycle.needs import Need, grants
from nicbus_plugin.lifecycle.problems import POLICY_AT_WORK
from nicbus_plugin.policy.bypasses import bypasses
from nicbus_plugin.policy.delivery import Delivery, Render
from nicbus_plugin.policy.followed_pod import FollowedPod
from nicbus_plugin.policy.peer_watch import PeerWatch
from nicbus_plugin.policy.views import EVERYWHERE, View, soon

_READS_AT_ONCE = 4


@dataclass(slots=True, eq=False)
class _Entry:
    pod: FollowedPod
    manifest: PolicyPod | None = None  # It stays if the pod is deleted by force and runs on.
    claims: dict[Need, Claim] = field(default_factory=dict)
    claim_error: str = ""
    is_stale: bool = True
    wanted: Plan | None = None  # None while it can't be worked out.
    in_force: Plan | None = None
    queries: set[PeerQuery] = field(default_factory=set)  # Those of `in_force`.
    render: Render | None = None
    reported: set[str] = field(default_factory=set)


def _problem(message: str) -> Problem:
    return Problem(Code.UNAVAILABLE, message, Reason.POLICY_FAILED) if message else POLICY_AT_WORK


class Enforcer:
    def __init__(self, service: Service, api: Api) -> None:
        self._service, self._api = service, api
        self._entries: dict[str, _Entry] = {}  # By the pod's uid.
        self._policies: dict[str, dict[tuple[str, str], Policy]] = {}  # By namespace and version.
        self._users: dict[PeerQuery, list[_Entry]] = {}
        self._settle_soon = soon(self._settle)
        self._peers = PeerWatch(api, self._on_changes, self._on_released, self._settle_soon)
        self._own_pods = View(
            *(api, CORE, "pods", PolicyPod, self._on_own_pod, self._settle_soon),
            field_selector=f"spec.nodeName={service.settings.node_name}",
        )
        self._claim_reader: Reconciler[_Entry, None] = Reconciler(
            "reading a pod's claims", update=self._read_claims, at_once=_READS_AT_ONCE
        )

    def follow(self, pod: FollowedPod, policies: tuple[StoredPolicy, ...]) -> None:
        """The pod is new or has changed, or its namespace's policies have."""
        known = self._policies.get(pod.ref.namespace, {})
        versions = {(item.metadata.uid, item.metadata.resource_version): item for item in policies}
        self._policies[pod.ref.namespace] = {
            version: known.get(version) or parse_stored(item) for version, item in versions.items()
        }
        self._entries.setdefault(pod.ref.uid, _Entry(pod)).is_stale = True
        self._settle_soon()

    def forget(self, pod: FollowedPod) -> None:
        if entry := self._entries.pop(pod.ref.uid, None):
            self._claim_reader.forget(entry)
            self._index_queries()
            self._settle_soon()

    def _on_own_pod(self, before: PolicyPod | None, after: PolicyPod | None) -> None:
        if not (after and (entry := self._entries.get(after.metadata.uid))):
            return
        if not before or (before.metadata.labels, before.spec) != (
            after.metadata.labels,
            after.spec,
        ):
            entry.manifest, entry.is_stale = after, True
            self._settle_soon()

    def _settle(self) -> None:
        entries = list(self._entries.values())
        namespaces = {entry.pod.ref.namespace for entry in entries}
        self._policies = {name: self._policies[name] for name in namespaces}
        self._own_pods.want({EVERYWHERE: frozenset()} if entries else {})
        unsettled = [e for e in entries if e.is_stale or e.wanted is None or e.wanted != e.in_force]
        for entry in unsettled:
            if entry.is_stale:
                entry.is_stale, entry.wanted = False, self._plan(entry)
        wanted = {query for e in unsettled if e.wanted for query in e.wanted.queries}
        self._peers.want(wanted | self._users.keys())
        ready = [e for e in unsettled if e.wanted and self._knows_peers_of(e.wanted)]
        if changed := [entry for entry in ready if entry.wanted != entry.in_force]:
            for entry in changed:
                self._put_in_force(entry)
            self._index_queries()
            self._settle_soon()  # The plans that have gone may have needed more watches.
        for entry in unsettled:
            if entry in ready:
                self._decide(entry)
            else:
                entry.pod.hold(_problem(self._obstacle(entry)))

    def _plan(self, entry: _Entry) -> Plan | None:
        ref = entry.pod.ref
        entry.manifest = self._own_pods.items.get(ref.uid) or entry.manifest
        if entry.manifest is None:
            return None
        policies = selecting(self._policies[ref.namespace].values(), entry.manifest)
        if not policies:
            return Plan({})
        subject = entry.pod.wish.subject
        if not all(need in entry.claims for need in subject.needs):
            self._claim_reader.update(entry, None)
            return None
        spaces = {(claim_uid, *grant): space for claim_uid, grant, space in subject.spaces}
        links = [link for need in subject.needs for link in links_of(entry.claims[need], spaces)]
        return plan_for(entry.manifest, links, policies)

    async def _read_claims(self, entry: _Entry, _: None) -> None:
        try:
            for need in entry.pod.wish.subject.needs:
                if need not in entry.claims:
                    entry.claims[need] = await self._read_claim(need)
        except ApiError as error:
            entry.claim_error = f"nicbus can't read the pod's claims for its policy: {error}"
            raise
        else:
            entry.claim_error, entry.is_stale = "", True
        finally:
            self._settle_soon()

    async def _read_claim(self, need: Need) -> Claim:
        claim = await self._api.get(claim_path(need.claim.namespace, need.claim.name), type=Claim)
        if claim.metadata.uid != need.claim.uid:
            raise ApiError(404, f"claim {need.claim} was replaced")
        if grants(claim.to_attach()) != need.to_attach:
            raise ApiError(409, f"claim {need.claim} no longer has the pod's devices")
        return claim

    def _knows_peers_of(self, plan: Plan) -> bool:
        return self._peers.is_complete or plan.queries <= self._users.keys()

    def _obstacle(self, entry: _Entry) -> str:
        if entry.manifest is None:
            return self._own_pods.error
        return entry.claim_error if entry.wanted is None else self._peers.error

    def _put_in_force(self, entry: _Entry) -> None:
        plan = entry.wanted
        assert plan
        entry.in_force, entry.queries = plan, plan.queries
        answer = self._peers.index.answer
        entry.render = functools.partial(rules_of, plan, answer) if plan.links else None

    def _index_queries(self) -> None:
        self._users = {}
        for entry in self._entries.values():
            for query in entry.queries:
                self._users.setdefault(query, []).append(entry)
        self._peers.index.ask_only(self._users)

    def _decide(self, entry: _Entry) -> None:
        plan, wish = entry.in_force, entry.pod.wish
        assert plan
        assert entry.manifest
        message = plan.faults and f"{plan.faults[0]}. That part allows nothing until it is mended"
        entry.pod.decide(entry.render, _problem(message) if message else None)
        for text in bypasses(plan, entry.manifest, wish.attachments) if wish.sandbox else ():
            if text not in entry.reported:
                entry.reported.add(text)
                self._service.failures.on_pod(Reason.POLICY_NOT_ENFORCED, entry.pod.ref, text)

    def _deliveries(self, query: PeerQuery) -> list[tuple[_Entry, Delivery]]:
        return [(e, e.pod.delivery) for e in self._users.get(query, ()) if e.pod.delivery]

    def _on_changes(self, changes: list[Change]) -> None:
        for query, number, address, is_added, is_first_or_last in changes:
            for entry, delivery in self._deliveries(query):
                if query.named_port and is_first_or_last:  # Each number has a rule of its own.
                    delivery.replace(entry.render)
                else:
                    delivery.change_peer(set_name(query, number), address, is_added=is_added)

    def _on_released(self, queries: list[PeerQuery], addresses: set[str]) -> None:
        for query in queries:
            for _, delivery in self._deliveries(query):
                for address in sorted(addresses):
                    delivery.release(address)
