"""One pod with claims: what the lifecycle is told of its policy, and what netagent is sent."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nicbus.bus.claim_messages import Attach
from nicbus.bus.messages import Problem, Ref
from nicbus.service.service import Service
from nicbus_plugin.lifecycle.effects import FollowPolicy
from nicbus_plugin.lifecycle.inputs import PolicyKnown

if TYPE_CHECKING:
    from nicbus_plugin.policy.delivery import Delivery, Render


class FollowedPod:
    def __init__(
        self, service: Service, post: Callable[[PolicyKnown], object], wish: FollowPolicy
    ) -> None:
        self.wish = wish
        self.had_rules = wish.had_rules  # Before this process knew the pod. None if not known.
        self.is_checked = False  # Its namespace's policies have been listed since it came.
        self.forgetting: asyncio.TimerHandle | None = None
        self.delivery: Delivery | None = None  # None for a pod that has never had rules.
        self._service, self._post = service, post
        self._render: Render | None = None
        self._attached_id = ""  # The last sandbox that this process asked netagent to attach.
        self._told: PolicyKnown | None = None

    @property
    def ref(self) -> Ref:
        return self.wish.subject.pod

    def update(self, wish: FollowPolicy) -> None:
        if wish.subject != self.wish.subject:
            self._told = None
        self.wish = wish
        if self.delivery:
            self.delivery.use_sandbox(wish.sandbox)

    def hold(self, problem: Problem) -> None:
        """The rules can't be worked out yet. Those in force stay, and no device is attached."""
        self._tell(problem)

    def decide(self, render: "Render | None", problem: Problem | None = None) -> None:
        """`render` gives the pod's rules, and is None if no policy selects the pod."""
        is_new = render is not self._render
        if self.delivery is None and (render or self._may_have_earlier_rules()):
            from nicbus_plugin.policy.delivery import Delivery

            self.delivery, is_new = Delivery(self._service, self.ref, self._on_cleared), True
            self.delivery.use_sandbox(self.wish.sandbox)
        self._render = render
        if self.delivery and is_new:
            self.delivery.replace(render)
        # The lifecycle saves this at once, and so before any rule is sent.
        self._tell(problem, has_rules=bool(self.delivery and not self.delivery.is_clear))

    def with_rules(self, attach: Attach) -> Attach:
        self._attached_id = attach.sandbox.id
        return replace(attach, rules=self.delivery.current_rules()) if self.delivery else attach

    def _may_have_earlier_rules(self) -> bool:
        if self.had_rules is not None:
            return self.had_rules
        return self.wish.sandbox is not None and self.wish.sandbox.id != self._attached_id

    def _on_cleared(self) -> None:
        if self._told:
            self._tell(self._told.problem, has_rules=False)

    def _tell(self, problem: Problem | None, has_rules: bool | None = None) -> None:
        if (known := PolicyKnown(self.wish.subject, problem, has_rules)) != self._told:
            self._told = known
            self._post(known)
