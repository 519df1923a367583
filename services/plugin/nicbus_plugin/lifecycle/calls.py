"""A call of the kubelet or the runtime, from its arrival to its answer."""

from dataclasses import dataclass, field


@dataclass(slots=True, eq=False)
class Call:
    asked_at: float
    deadline: float
    reported: set[str] = field(default_factory=set)  # Messages that already have an Event.
