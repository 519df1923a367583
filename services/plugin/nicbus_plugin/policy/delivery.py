"""Brings one pod's rules in netagent to what is wanted: whole, or by the peers that changed."""

import random
from collections.abc import Callable

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.bus import claim_subjects
from nicbus.bus.messages import Code, Ref, Refused, Sandbox
from nicbus.bus.policy_messages import ChangePeers, PeerChange, PodRules, SetRules, Version
from nicbus.kube.reconciler import Again, Reconciler
from nicbus.service.service import Service

Render = Callable[[Version], PodRules]

_REQUEST_S = 10.0
_RETRY = Backoff(0.05, 5.0)
_MAX_RELEASED = 4096  # While netagent is away. The oldest are dropped.


class Delivery:
    """`on_cleared` is called once netagent has confirmed that the pod has no rules."""

    def __init__(self, service: Service, pod: Ref, on_cleared: Callable[[], object]) -> None:
        self._service, self._pod, self._on_cleared = service, pod, on_cleared
        self._render: Render | None = None
        self._version = Version(f"{random.getrandbits(48):x}", 0)  # Of what is wanted.
        self._sandbox: Sandbox | None = None
        self._attached: tuple[str, Version | None] = ("", None)  # A sandbox's id, and its rules.
        # What netagent has, and how the sets differ from that. None where it needs all anew.
        self._in_force: Version | None = None
        self._changes: dict[tuple[str, str], bool] = {}  # By set and address: is it added?
        self._released: dict[str, None] = {}
        self._failures, self._last_reported = 0, ""
        self._sender: Reconciler[Ref, None] = Reconciler("sending a pod's rules", update=self._send)

    @property
    def is_clear(self) -> bool:
        return self._render is None and self._in_force == self._version

    def replace(self, render: Render | None) -> None:
        """None is for a pod that no policy selects."""
        self._render = render
        self._note_change()
        self.resend()

    def resend(self) -> None:
        self._in_force, self._changes = None, {}
        if self._sandbox:
            self._sender.update(self._pod, None)

    def change_peer(self, peer_set: str, address: str, *, is_added: bool) -> None:
        if self._changes.pop((peer_set, address), None) is None:  # Else the two cancel out.
            self._changes[peer_set, address] = is_added
        self._note_change()

    def release(self, address: str) -> None:
        """The address's pod has let go of it, so its connections are not the next holder's."""
        self._released[address] = None
        if len(self._released) > _MAX_RELEASED:
            del self._released[next(iter(self._released))]
        self._note_change()

    def use_sandbox(self, sandbox: Sandbox | None) -> None:
        if (sandbox and sandbox.id) != (self._sandbox and self._sandbox.id):
            self._sandbox = sandbox
            self._follow_attach()

    def current_rules(self) -> PodRules:
        return self._render(self._version) if self._render else PodRules(self._version)

    def on_attached(self, sandbox: Sandbox, rules: PodRules | None) -> None:
        """An attach that carried these rules has succeeded, perhaps in a sandbox that has ended."""
        self._attached = (sandbox.id, rules.version if rules else None)
        if self._sandbox and self._sandbox.id == sandbox.id:
            self._follow_attach()

    def _follow_attach(self) -> None:
        if self._sandbox and self._attached == (self._sandbox.id, self._version):
            self._in_force, self._changes = self._version, {}
            self._note_success()
        else:
            self.resend()

    def close(self) -> None:
        self._sandbox = None
        self._sender.forget(self._pod)

    def _note_change(self) -> None:
        self._version = Version(self._version.epoch, self._version.serial + 1)
        if self._sandbox is None:  # The attach takes the rules whole.
            self._in_force, self._changes, self._released = None, {}, {}
        else:
            self._sender.update(self._pod, None)

    async def _send(self, pod: Ref, _: None) -> Again | None:
        sandbox, base, version = self._sandbox, self._in_force, self._version
        if sandbox is None or base == version:
            return None
        changes, released = self._changes, self._released
        # What changes during the request is relative to it. A failure voids that.
        self._in_force, self._changes, self._released = version, {}, {}
        try:
            with context.about(pod=pod):
                if base is None:
                    whole = SetRules(sandbox, self.current_rules(), tuple(released))
                    await self._service.bus.request(claim_subjects.SET_RULES, whole, _REQUEST_S)
                else:
                    part = ChangePeers(sandbox, base, version, _by_set(changes), tuple(released))
                    await self._service.bus.request(claim_subjects.CHANGE_PEERS, part, _REQUEST_S)
        except Refused as refusal:
            self._in_force, self._changes = None, {}
            self._released = released | self._released
            return self._after(refusal)
        self._note_success()
        return None

    def _note_success(self) -> None:
        self._failures, self._last_reported = 0, ""
        if self.is_clear:
            self._on_cleared()

    def _after(self, refusal: Refused) -> Again:
        is_verdict = refusal.code not in (Code.NOT_PREPARED, Code.PENDING, Code.UNREACHABLE)
        if is_verdict and refusal.message != self._last_reported:
            self._last_reported = refusal.message
            message = f"the pod keeps its earlier rules, and nicbus tries again: {refusal.message}"
            self._service.failures.on_pod(Reason.POLICY_FAILED, self._pod, message)
        self._failures += 1
        return Again(_RETRY.pause_s(self._failures))


def _by_set(changes: dict[tuple[str, str], bool]) -> tuple[PeerChange, ...]:
    sets: dict[str, tuple[list[str], list[str]]] = {}
    for (peer_set, address), is_added in changes.items():
        added, removed = sets.setdefault(peer_set, ([], []))
        (added if is_added else removed).append(address)
    return tuple(PeerChange(name, *map(tuple, lists)) for name, lists in sets.items())
