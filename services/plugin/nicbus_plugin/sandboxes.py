"""Each pod's current sandbox and what is attached to it, mirrored in the index and CDI specs."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nicbus.messages import Attachment, Code, Message, Refused, Sandbox
from nicbus.settings import Settings
from nicbus_plugin.cdi import Specs
from nicbus_plugin.needs import Need
from nicbus_plugin.pods import Pods
from nicbus_plugin.shelf import Shelf
from nicbus_plugin.status import Statuses
from nicbus_plugin.unheard import Unheard

log = logging.getLogger(__name__)


class _Saved(Message, frozen=True):
    sandbox: Sandbox
    attachments: tuple[Attachment, ...] = ()
    racing: bool = False


@dataclass(slots=True, eq=False)
class Box:
    """A sandbox that the runtime has or is making."""

    sandbox: Sandbox
    attachments: dict[str, Attachment] = field(
        default_factory=dict
    )  # By claim uid; replaced whole.
    accepted: bool = True  # False while RunPodSandbox may still refuse it.
    found: bool = False  # It may have devices that netagent knows nothing of.
    started: bool = False  # The runtime has created containers in it.
    racing: bool = False  # Were NRI lost now, a container could start ahead of the attach.
    unwatched: bool = False  # Containers may have come and gone while nicbus was not listening.
    since: float = field(default_factory=time.monotonic)

    # The attacher's work on it.
    task: asyncio.Task[None] | None = None
    trouble: Refused | None = None
    attempted: asyncio.Event = field(default_factory=asyncio.Event)
    hurry: asyncio.Event = field(default_factory=asyncio.Event)

    def has(self, needs: Iterable[Need]) -> bool:
        return all(need.claim.uid in self.attachments for need in needs)


class Sandboxes:
    """Sandboxes of pods without claims are kept too: the news of a claim may come late."""

    def __init__(self, settings: Settings, pods: Pods, statuses: Statuses) -> None:
        self._pods, self._statuses = pods, statuses
        self.unheard = Unheard(settings, pods)
        self._specs = Specs(settings)
        self._shelf = Shelf(settings.run_dir / "pods" / "sandboxes", _Saved)
        self._by_pod = {
            saved.sandbox.pod.uid: Box(
                saved.sandbox, {a.claim.uid: a for a in saved.attachments}, racing=saved.racing
            )
            for saved in self._shelf.load()
        }

    def __iter__(self) -> Iterator[Box]:
        return iter(list(self._by_pod.values()))

    def of_pod(self, pod_uid: str) -> Box | None:
        return self._by_pod.get(pod_uid)

    def find(self, sandbox: Sandbox) -> Box | None:
        box = self._by_pod.get(sandbox.pod.uid)
        return box if box and box.sandbox.id == sandbox.id else None

    def holder(self, claim_uid: str) -> Box | None:
        return next((box for box in self._by_pod.values() if claim_uid in box.attachments), None)

    def add(self, box: Box) -> Box:
        """It succeeds the pod's older sandbox, whose end the runtime may never announce."""
        if older := self._by_pod.get(box.sandbox.pod.uid):
            self.drop(older)
        self._by_pod[box.sandbox.pod.uid] = box
        return box

    def drop(self, box: Box) -> None:
        if box.task:
            box.task.cancel()
        if self._by_pod.get(box.sandbox.pod.uid) is box:
            del self._by_pod[box.sandbox.pod.uid]
            if box.unwatched and (box.racing or not box.attachments):
                self.unheard.suspect(box.sandbox)
            elif box.accepted and self._pods.known(box.sandbox.pod.uid):
                self.unheard.account_for(box.sandbox)
            self.set_racing(box, False)
            for uid in list(box.attachments):
                self._take_away(box, uid)
        box.trouble = box.trouble or Refused(Code.FAILED, "the pod is ending")
        box.attempted.set()

    def drop_users_of(self, claim_uid: str) -> None:
        """A pod that is staying and still waits for the claim may be its next user."""
        for box in self:
            uid = box.sandbox.pod.uid
            known = None if self._pods.is_pod_staying(uid) else self._pods.known(uid)
            wants = known and any(need.claim.uid == claim_uid for need in known.needs)
            if wants or claim_uid in box.attachments:
                self.drop(box)
        self._specs.remove(claim_uid)

    def set_racing(self, box: Box, racing: bool) -> None:
        if box.racing != racing:
            box.racing = racing
            self._save(box)

    def lose(self, claim_uid: str) -> None:
        """The claim's devices are in no pod."""
        if box := self.holder(claim_uid):
            self._take_away(box, claim_uid)

    def gain(self, box: Box, attachments: Iterable[Attachment]) -> None:
        """Raises Refused, and lets no container in, if the CDI specs can't be written."""
        new = {attachment.claim.uid: attachment for attachment in attachments}
        for uid in new.keys() - box.attachments.keys():
            self.lose(uid)
        whole = dict(sorted((box.attachments | new).items()))
        try:
            self._specs.write(list(whole.values()))
        except OSError as error:
            message = f"nicbus can't write the claim's CDI spec: {error}; check --cdi-dir"
            raise Refused(Code.FAILED, message) from None
        if whole != box.attachments:
            box.attachments = whole
            box.racing &= box.accepted  # Until then the runtime is waiting.
            self._save(box)
        if not self._pods.has_ended(box.sandbox.pod.uid):  # Else the claim may be another's.
            for attachment in new.values():
                self._statuses.report(attachment.claim, attachment.devices)

    def remove_stale_specs(self) -> None:
        self._specs.keep_only({uid for box in self for uid in box.attachments})

    def _take_away(self, box: Box, claim_uid: str) -> None:
        self._specs.remove(claim_uid)
        box.attachments = {uid: a for uid, a in box.attachments.items() if uid != claim_uid}
        self._save(box)

    def _save(self, box: Box) -> None:
        saved = _Saved(
            sandbox=box.sandbox, attachments=tuple(box.attachments.values()), racing=box.racing
        )
        self._shelf.put(box.sandbox.pod.uid, saved if box.attachments or box.racing else None)
