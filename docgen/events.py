"""The Events with their remedies, the reasons in a claim's status, and the health checks."""

import enum
from collections.abc import Iterator

from docgen.markdown import code, table
from docgen.notes import Note, Notes, literal
from nicbus.base.reasons import Reason, Shortage
from nicbus.bus import messages
from nicbus_controller.reasons import Reason as ControllerReason


def _events(notes: Notes, reasons: type[enum.StrEnum]) -> Iterator[str]:
    for reason in sorted(reasons):
        cause, _, remedy = notes.on_member(reasons, reason.name).partition("Remedy:")
        if not remedy:
            notes.fault(f"{reason} has no remedy: end its note with `Remedy: ...`")
        yield from (f"### {reason}", cause.strip(), f"**Remedy:** {remedy.strip()}")


def _rows(entries: list[Note]) -> list[tuple[str, str, str]]:
    return [(code(note.name), note.qualifier, note.text) for note in entries]


def page(notes: Notes) -> Iterator[str]:
    yield notes.section("Events and health", 1)
    yield notes.section("Events from a node")
    yield from _events(notes, Reason)
    yield notes.section("Events from the controller")
    yield from _events(notes, ControllerReason)

    yield notes.section("Conditions")
    types = sorted(literal(call, 0, "type") for _, call in notes.calls("Condition"))
    yield table(("Condition", "", "Meaning"), _rows(notes.each("condition", types)))
    yield notes.section("Why a device is not ready", 3)
    faults = [literal(call, 0, "reason") for _, call in notes.calls("Unhealthy")]
    rows = _rows(notes.each("fault", sorted([*faults, *messages.DEAD, messages.DEGRADED])))
    rows += ((code(reason), "No", notes.on_member(Shortage, reason.name)) for reason in Shortage)
    yield table(("Reason", "Taints the device", "Meaning"), rows)

    yield notes.section("Health checks")
    calls = [*notes.calls("check", "_warn", under="services/"), *notes.calls("Check")]
    checks = notes.words("check", (literal(call, 0, "name") for _, call in calls), "services/")
    yield table(("Check", "Of", "When it fails"), _rows(checks))
