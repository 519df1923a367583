"""A pod's phases, which follow what the API server says of it."""

from dataclasses import dataclass

from nicbus.kube.pods import Pod


@dataclass(slots=True, frozen=True)
class Unknown:
    """Only the checkpoint, a claim or the runtime has named the pod."""


@dataclass(slots=True, frozen=True)
class Pending:
    manifest: Pod


@dataclass(slots=True, frozen=True)
class Running:
    manifest: Pod


@dataclass(slots=True, frozen=True)
class Deleting:
    manifest: Pod


@dataclass(slots=True, frozen=True)
class Ended:
    """The pod has finished, or the API server no longer has it."""

    at: float
    manifest: Pod | None  # None if the pod ended before it was read.


Phase = Unknown | Pending | Running | Deleting | Ended

# The watch, a list and a direct read can each be older than the others, so a pod can seem to go
# back, even from Ended. Each new manifest is a move, also within a phase.
TRANSITIONS: dict[type[Phase], set[type[Phase]]] = {
    Unknown: {Pending, Running, Deleting, Ended},
    Pending: {Pending, Running, Deleting, Ended},
    Running: {Pending, Running, Deleting, Ended},
    Deleting: {Pending, Running, Deleting, Ended},
    Ended: {Pending, Running, Deleting, Ended},
}
