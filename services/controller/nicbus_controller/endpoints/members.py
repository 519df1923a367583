"""The pods behind one Service, judged again one by one as they change."""

from collections import Counter
from collections.abc import Container

from nicbus.kube.endpoints import Service, ServingPod
from nicbus.networks.endpoints import Judgement, Ports
from nicbus.networks.services import selection_of

_MOST_MARKED = 1000  # Beyond this, all are judged again, which needs no list.


class Members:
    """`size` counts what takes memory: each address, and each port of each set of ports."""

    def __init__(self, service: Service) -> None:
        self.service, self.selection = service, selection_of(service)
        self.by_uid: dict[str, Judgement] = {}
        self.size = 0
        self.is_cut_short = False  # A pod was left out for lack of room.
        self._port_sets: Counter[Ports] = Counter()
        self._marked: set[str] | None = None  # The pods to judge again. None stands for all.

    def selects(self, pod: ServingPod) -> bool:
        return self.selection.selector.matches(pod.metadata.labels)

    def mark(self, uid: str) -> None:
        if self._marked is not None:
            self._marked.add(uid)
            if len(self._marked) > _MOST_MARKED:
                self.mark_all()

    def mark_all(self) -> None:
        self._marked = None

    def mark_addresses(self, addresses: Container[object]) -> bool:
        """Mark the pods that have one of these addresses. False if none has."""
        uids = [
            uid
            for uid, pod in self.by_uid.items()
            if any(endpoint.addresses[0] in addresses for endpoint in pod.endpoints)
            or any(address in addresses for address, _ in pod.withheld)
        ]
        for uid in uids:
            self.mark(uid)
        return bool(uids)

    def take_marked(self) -> set[str] | None:
        marked, self._marked = self._marked, set()
        if marked is None:
            self.is_cut_short = False
        return marked

    def put(self, uid: str, judgement: Judgement, most: int) -> None:
        """Replace the pod's entry. It gets none if `size` would then be over `most`."""
        self._remove(uid)
        if judgement.endpoints or judgement.withheld:
            self.by_uid[uid] = Judgement(judgement.endpoints, judgement.ports, judgement.withheld)
            self._count(judgement, 1)
            if self.size > most:
                self._remove(uid)
                self.is_cut_short = True

    def _remove(self, uid: str) -> None:
        if judgement := self.by_uid.pop(uid, None):
            self._count(judgement, -1)

    def _count(self, judgement: Judgement, change: int) -> None:
        users_before = self._port_sets[judgement.ports]
        self._port_sets[judgement.ports] += change
        self.size += change * (len(judgement.endpoints) + len(judgement.withheld))
        if not (users_before and users_before + change):
            self.size += change * len(judgement.ports)
        if not users_before + change:
            del self._port_sets[judgement.ports]
