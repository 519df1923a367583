"""The plugin's requests for the runtime's sandboxes since the last Synchronize."""

import math
from dataclasses import dataclass, field

from nicbus.bus.messages import Sandbox
from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.state.retry import Retry


@dataclass(slots=True)
class Listings:
    recheck_at: float = math.inf  # When to look for sandboxes that Synchronize left out.
    named_by: float = math.inf  # A pod first named after this had no sandbox at Synchronize.
    request: effects.ListSandboxes | None = None  # Its reply is awaited.
    asked_at: float = -math.inf
    done_at: float = -math.inf
    retry: Retry = field(default_factory=Retry)
    suspects: dict[str, Sandbox] = field(default_factory=dict)  # By id: their pods have gone.
    overtaken: set[str] = field(default_factory=set)  # Pods with a call newer than the request.

    def note_pods_named(self, now: float) -> None:
        if self.named_by == math.inf:
            self.named_by = now
            if self.recheck_at == math.inf:  # A listing ran before the watch had named the pods.
                self.recheck_at = now

    def note_call(self, sandbox: Sandbox) -> None:
        if self.request:
            self.overtaken.add(sandbox.pod.uid)
