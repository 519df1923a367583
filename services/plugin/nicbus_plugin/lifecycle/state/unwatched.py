"""Whether a container may have run in a sandbox without its devices, while the plugin was away.

The runtime starts containers unasked while the plugin is not connected. The plugin can't prevent
that, but owes the pod an Event. That takes two facts: an attach that the runtime did not wait for,
and a time without NRI. `Oversight` has a state for each combination:

                                  NRI was not lost    NRI was lost
    no attach ran unawaited       Watched             Unwatched
    an attach ran unawaited       Exposed             AttachedLate

Each function here takes a state and returns the next. `sandboxes.late_starts` raises the Events.
"""

from msgspec import Struct

from nicbus_plugin.lifecycle.saved import SavedSandbox


class NothingSeen(Struct, frozen=True):
    """No bare container is listed, but the runtime does not list all those that have exited."""


class BareBeforeAttach(Struct, frozen=True):
    """A container was there before any attach began."""


class BareDuringAttach(Struct, frozen=True):
    """A container was there after an attach had begun, and before it was known to have ended."""


class UnmarkedAfterAttach(Struct, frozen=True):
    """Containers without CDI's edits were found once the sandbox had devices.

    They may have started ahead of the attach, or they may simply list no claim.
    """

    container_names: tuple[str, ...]


Evidence = NothingSeen | BareBeforeAttach | BareDuringAttach | UnmarkedAfterAttach


class Watched(Struct, frozen=True):
    """No container has started unasked, and none can get ahead of an attach."""


class Exposed(Struct, frozen=True):
    """If NRI were lost now, a container could start ahead of the attach."""


class Unwatched(Struct, frozen=True):
    """Containers may have started unasked. The sandbox may have had its devices all along."""

    evidence: Evidence


class AttachedLate(Struct, frozen=True):
    """Containers may have started unasked, and ahead of an attach."""

    evidence: Evidence


Oversight = Watched | Exposed | Unwatched | AttachedLate


def is_exposed(oversight: Oversight) -> bool:
    return isinstance(oversight, (Exposed, AttachedLate))


def evidence_in(oversight: Oversight) -> Evidence | None:
    """None unless containers may have started unasked."""
    return oversight.evidence if isinstance(oversight, (Unwatched, AttachedLate)) else None


def ran_bare(oversight: Oversight) -> bool:
    """Whether a container was seen in the sandbox before an attach was complete."""
    is_bare = isinstance(evidence_in(oversight), (BareBeforeAttach, BareDuringAttach))
    return is_bare and is_exposed(oversight)


def from_checkpoint(saved: SavedSandbox) -> Oversight:
    if saved.ran_bare:
        return AttachedLate(BareDuringAttach())
    return Exposed() if saved.racing else Watched()


def after_attach_began(oversight: Oversight) -> Oversight:
    evidence = evidence_in(oversight)
    return AttachedLate(evidence) if evidence else Exposed()


def after_runtime_waited(oversight: Oversight) -> Oversight:
    """RunPodSandbox got its verdict in time, so no container was ahead of the attach."""
    evidence = evidence_in(oversight)
    return Unwatched(evidence) if evidence else Watched()


def after_run_call(oversight: Oversight) -> Oversight:
    """The runtime creates no container in a sandbox before its RunPodSandbox."""
    return Exposed() if is_exposed(oversight) else Watched()


def after_reconnecting(oversight: Oversight) -> Oversight:
    return AttachedLate(NothingSeen()) if isinstance(oversight, Exposed) else oversight


def after_blind_consent(oversight: Oversight) -> Oversight:
    """The plugin let a container start before it knew whether the pod has claims."""
    return _with_evidence(oversight, BareBeforeAttach())


def after_listing(
    oversight: Oversight,
    *,
    has_devices: bool,
    has_bare_container: bool,
    unmarked_names: tuple[str, ...],
) -> Oversight:
    """The runtime has listed the sandbox and its containers."""
    evidence = evidence_in(oversight)
    if has_devices and not is_exposed(oversight):
        return oversight
    if not has_bare_container:
        return _with_evidence(oversight, evidence or NothingSeen())
    if not is_exposed(oversight):
        return Unwatched(BareBeforeAttach())
    if evidence and not isinstance(evidence, NothingSeen):
        return oversight  # An earlier listing was nearer to the event.
    return AttachedLate(UnmarkedAfterAttach(unmarked_names) if has_devices else BareDuringAttach())


def _with_evidence(oversight: Oversight, evidence: Evidence) -> Oversight:
    return AttachedLate(evidence) if is_exposed(oversight) else Unwatched(evidence)
