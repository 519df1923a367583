"""What an operator would do about two faults of Kubernetes itself. Each is counted."""

import contextlib
import threading
import time
from collections.abc import Callable

from nicbus_lab.soak.scene import Scene
from nicbus_lab.wait import NOT_YET

_PERIOD_S = 5.0
_FREEZER = "/sys/fs/cgroup/freezer/k8s.io"


def keep_moving(scene: Scene, until: threading.Event) -> None:
    chores = (
        _Chore(_reserved_for_nobody, _edit, patience_s=60),  # A watch comes back within 30 s.
        _Chore(_frozen, _thaw, patience_s=10),
    )
    while not until.wait(_PERIOD_S):
        for chore in chores:
            with contextlib.suppress(*NOT_YET):
                chore.do(scene)


class _Chore:
    def __init__(
        self,
        find: Callable[[Scene], list[str]],
        mend: Callable[[Scene, str], str],
        patience_s: float,
    ) -> None:
        self._find, self._mend, self._patience_s = find, mend, patience_s
        self._since: dict[str, float] = {}

    def do(self, scene: Scene) -> None:
        now = time.monotonic()
        self._since = {name: self._since.get(name, now) for name in self._find(scene)}
        for name, since in list(self._since.items()):
            if now - since > self._patience_s:
                scene.count(done := self._mend(scene, name))
                scene.say(f"{done}: {name}")
                del self._since[name]


def _reserved_for_nobody(scene: Scene) -> list[str]:
    """After a restart of the API server, kube-controller-manager's watches come back one by one.
    It hears nothing of a pod that comes and goes before the pods' watch is back."""
    claims = scene.cluster.api.list("ResourceClaim")
    pods = {pod["metadata"]["uid"] for pod in scene.cluster.api.list("Pod")}
    return [
        claim["metadata"]["name"]
        for claim in claims
        if any(user["uid"] not in pods for user in claim["status"].get("reservedFor", ()))
    ]


def _edit(scene: Scene, claim: str) -> str:
    """Any edit makes the controller look again. A claim that stays even so breaks the soak."""
    edit = {"metadata": {"annotations": {"edited-at": str(time.time())}}}
    scene.cluster.api.patch("ResourceClaim", claim, edit)
    return "claims edited, as they stayed reserved for a pod that had gone"


def _frozen(scene: Scene) -> list[str]:
    """runc freezes a cgroup to kill it. With cgroup v1 that never ends for a process that is in
    the middle of exec, and a containerd that is starting then waits for that shim for ever."""
    states = scene.node.path(_FREEZER).glob("*/freezer.state")
    return [path.parent.name for path in states if path.read_text().strip() != "THAWED"]


def _thaw(scene: Scene, container: str) -> str:
    scene.node.path(f"{_FREEZER}/{container}/freezer.state").write_text("THAWED")
    return "containers thawed, as runc had left them frozen"
