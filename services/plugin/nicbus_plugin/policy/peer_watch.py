"""Watches the pods, claims and namespaces that some queries need, and answers those queries."""

from collections.abc import Callable, Collection, Iterable, Mapping

from nicbus.kube.claims import Claim
from nicbus.kube.client import Api
from nicbus.kube.objects import LabelledObject
from nicbus.kube.paths import CORE, RESOURCES
from nicbus.policy.index import Change, PeerIndex
from nicbus.policy.model import PodPeer
from nicbus.policy.peers import Peer, PeerQuery
from nicbus.policy.pods import PolicyPod
from nicbus_plugin.policy.views import EVERYWHERE, Terms, View

_ClaimKey = tuple[str, str]  # Namespace and name.


def _if_ours(claim: Claim) -> Claim | None:
    return claim if claim.results() else None


def _if_networked(pod: PolicyPod) -> PolicyPod | None:
    return pod if pod.claim_names or pod.metadata.annotations.networks else None


class PeerWatch:
    """`on_released` is given addresses that a pod has let go of, and the queries that had the pod.

    `on_state()` says that `want` is to be called again, and that `is_complete` may have changed.
    """

    def __init__(
        self,
        api: Api,
        on_changes: Callable[[list[Change]], object],
        on_released: Callable[[list[PeerQuery], set[str]], object],
        on_state: Callable[[], object],
    ) -> None:
        self._labels: dict[str, Mapping[str, str]] = {}  # By namespace.
        self._relabelled: set[str] = set()  # Namespaces whose pods are yet to be looked at again.
        self.index = PeerIndex(self._labels.get)
        self._on_changes, self._on_released, self._on_state = on_changes, on_released, on_state
        self._claims_by_name: dict[_ClaimKey, Claim] = {}
        self._users: dict[_ClaimKey, tuple[str, ...]] = {}  # The uids of the pods that name it.
        self._namespaces = View(
            api, CORE, "namespaces", LabelledObject, self._on_namespace, on_state
        )
        self._pods = View(api, CORE, "pods", PolicyPod, self._on_pod, on_state, trim=_if_networked)
        self._claims = View(
            api, RESOURCES, "resourceclaims", Claim, self._on_claim, on_state, trim=_if_ours
        )

    @property
    def is_complete(self) -> bool:
        return self._namespaces.is_complete and self._pods.is_complete and self._claims.is_complete

    @property
    def error(self) -> str:
        return self._namespaces.error or self._pods.error or self._claims.error

    def want(self, queries: Collection[PeerQuery]) -> None:
        """Each watch's selector has the terms that all who need it share."""
        self._select_relabelled_anew()
        entries = {entry for query in queries for entry in query.pod_peers}
        selectors = [frozenset(e.namespaces.terms) for e in entries if e.namespaces.terms]
        self._namespaces.want({EVERYWHERE: frozenset.intersection(*selectors)} if selectors else {})
        pods: dict[str, Terms] = {}
        for entry in entries:
            terms = frozenset(entry.pods.terms)
            for namespace in self._namespaces_of(entry):
                pods[namespace] = pods.get(namespace, terms) & terms
        self._pods.want(pods)
        self._claims.want(dict.fromkeys(pods, frozenset()))

    def _namespaces_of(self, entry: PodPeer) -> Iterable[str]:
        if not entry.namespaces.terms:
            return [entry.namespace or EVERYWHERE]
        return (name for name, labels in self._labels.items() if entry.namespaces.matches(labels))

    def _on_namespace(self, before: LabelledObject | None, after: LabelledObject | None) -> None:
        namespace = after or before
        assert namespace
        name = namespace.metadata.name
        if after:
            self._labels[name] = after.metadata.labels
        else:
            self._labels.pop(name, None)
        if not (before and after and before.metadata.labels == after.metadata.labels):
            self._relabelled.add(name)
            self._on_state()

    def _select_relabelled_anew(self) -> None:
        relabelled, self._relabelled = self._relabelled, set()
        for uid, peer in list(self.index.peers.items()) if relabelled else ():
            if peer.pod.metadata.namespace in relabelled:
                self._on_changes(self.index.put(uid, peer))

    def _on_claim(self, before: Claim | None, after: Claim | None) -> None:
        claim = after or before
        assert claim
        key = (claim.metadata.namespace, claim.metadata.name)
        if after:
            self._claims_by_name[key] = after
        else:
            self._claims_by_name.pop(key, None)
        for uid in self._users.get(key, ()):
            if pod := self._pods.items.get(uid):
                self._put(pod)

    def _on_pod(self, before: PolicyPod | None, after: PolicyPod | None) -> None:
        pod = after or before
        assert pod
        uid, namespace = pod.metadata.uid, pod.metadata.namespace
        old, new = (set() if side is None else side.claim_names for side in (before, after))
        for key in ((namespace, name) for name in old ^ new):
            others = tuple(user for user in self._users.pop(key, ()) if user != uid)
            if users := (*others, uid) if key[1] in new else others:
                self._users[key] = users
        self._put(pod, is_in_view=after is not None)

    def _put(self, pod: PolicyPod, *, is_in_view: bool = True) -> None:
        meta = pod.metadata
        claims = (self._claims_by_name.get((meta.namespace, n)) for n in sorted(pod.claim_names))
        peer = Peer.of(pod, filter(None, claims))
        # A pod also leaves the view when its labels change, and then it keeps its addresses.
        is_gone = not is_in_view and meta.deletion_timestamp is not None
        before = self.index.peers.get(meta.uid)
        if before and (released := before.addresses - (set() if is_gone else peer.addresses)):
            self._on_released(self.index.queries_selecting(meta.uid), released)
        self._on_changes(self.index.put(meta.uid, peer if is_in_view else None))
