"""`nicbus status`: how each part stands, then the node's claims."""

import argparse
import asyncio
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from nicbus.bus import claim_subjects, subjects
from nicbus.bus.claim_messages import ClaimState, DetailedStatus
from nicbus.bus.client import Bus
from nicbus.bus.messages import AskStatus, Check, Refused
from nicbus.settings.model import Settings
from nicbus_cli.node import node_client

STALE_AFTER_S = 25.0  # Two heartbeats were missed.

State = Literal["ok", "warning", "failing", "down"]

# The checks that are shown as unknown while their service is down.
_UNKNOWN_WHILE_DOWN = {"plugin": ("kubelet", "nri", "api-server")}


class Part(msgspec.Struct):
    #: `bus`, or a service.
    name: str
    #: With a `warning` the node is still ready for other work. With `failing` it is not. A part is
    #: `down` if it does not answer within 3 s, and the table then shows its checks as `unknown`.
    state: State
    #: Its version, process id and age, or why it is down.
    message: str = ""
    #: Its [health checks](events.md#health-checks), each with `name`, `ok`, `message` and
    #: `required`. An empty `message` and a true `required` are left out.
    checks: tuple[Check, ...] = ()


class Report(msgspec.Struct):
    #: Every part is `ok`.
    ok: bool
    #: The bus and the four services.
    parts: list[Part]
    #: The claims in netagent's journal, or null if netagent has left no word. Empty fields are left
    #: out.
    claims: tuple[ClaimState, ...] | None


def _span(seconds: float) -> str:
    for unit, size_s in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size_s:
            return f"{seconds // size_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _state_of(check: Check) -> State:
    return "ok" if check.ok else "failing" if check.required else "warning"


def _describe(status: DetailedStatus) -> Part:
    states = {_state_of(check) for check in status.checks}
    worst: State = "failing" if "failing" in states else "warning" if "warning" in states else "ok"
    up = _span(time.time() - status.started_at)
    message = f"version {status.version}, pid {status.pid}, up {up}"
    return Part(status.service, worst, message, status.checks)


def _from_file(name: str, run_dir: Path, bus_is_up: bool) -> tuple[Part, DetailedStatus | None]:
    path = run_dir / "status" / f"{name}.json"
    try:
        age_s = time.time() - path.stat().st_mtime
        status = msgspec.json.decode(path.read_bytes(), type=DetailedStatus)
    except FileNotFoundError:
        return Part(name, "down", "not running"), None
    except (OSError, msgspec.DecodeError) as error:
        return Part(name, "down", f"not answering, and {path} can't be read: {error}"), None
    heard = f"last heard from {_span(age_s)} ago"
    # A service notices at once that the bus has gone, and rewrites its file to say so.
    thinks_connected = any(check.name == "bus" and check.ok for check in status.checks)
    if age_s > STALE_AFTER_S or (bus_is_up and thinks_connected):
        return Part(name, "down", f"not answering: dead or frozen, {heard}"), status
    part = _describe(status)
    part.message += f" (from its status file, {heard})"
    return part, status


async def _look_at(name: str, bus: Bus, run_dir: Path) -> tuple[Part, DetailedStatus | None]:
    try:
        status = await bus.request(
            claim_subjects.detailed_status(name), AskStatus(), node_client.TIMEOUT_S
        )
    except Refused:
        return _from_file(name, run_dir, bus.connected.is_set())
    return _describe(status), status


async def gather(settings: Settings) -> Report:
    async with node_client.visit(settings.bus_dir) as bus:
        parts = [Part("bus", "ok" if bus.connected.is_set() else "down", bus.last_error)]
        looks = (_look_at(name, bus, settings.run_dir) for name in subjects.SERVICES)
        seen = dict(zip(subjects.SERVICES, await asyncio.gather(*looks), strict=True))
    parts += [part for part, _ in seen.values()]
    netagent = seen["netagent"][1]
    return Report(
        ok=all(part.state == "ok" for part in parts),
        parts=parts,
        claims=netagent.claims if netagent else None,
    )


def _part_rows(part: Part) -> Iterator[tuple[str, ...]]:
    yield part.name, part.state, part.message
    for check in part.checks:
        if check.name != "bus" or not check.ok:
            yield f"  {check.name}", _state_of(check), check.message
    if part.state == "down":
        for name in _UNKNOWN_WHILE_DOWN.get(part.name, ()):
            yield f"  {name}", "unknown", ""


def _claim_rows(claim: ClaimState) -> Iterator[tuple[str, ...]]:
    head = (str(claim.claim), claim.phase, str(claim.sandbox.pod) if claim.sandbox else "-")
    for device in claim.devices:
        # The phase already says that a device is not attached, which is no fault.
        failing = (c for c in device.conditions if not c.ok and c.reason != "NotAttached")
        faults = (c.message or c.reason for c in failing)
        where = (device.device, device.interface_name or "-", ",".join(device.ips) or "-")
        yield *head, *where, "; ".join(dict.fromkeys(faults))
    if not claim.devices:
        for name in [allocation.device for allocation in claim.allocations] or ["-"]:
            yield *head, name, "-", "-", ""


def show(report: Report) -> None:
    rows = [row for part in report.parts for row in _part_rows(part)]
    node_client.print_table(("PART", "STATE", "DETAIL"), rows, state_column=1)
    print()
    if report.claims is None:
        print("The claims are unknown while netagent is down.")
    elif not report.claims:
        print("No claims on this node.")
    else:
        claims = sorted(report.claims, key=lambda claim: str(claim.claim))
        header = ("CLAIM", "PHASE", "POD", "DEVICE", "INTERFACE", "ADDRESSES", "FAULT")
        rows = [row for claim in claims for row in _claim_rows(claim)]
        node_client.print_table(header, rows, state_column=1)


def build_parser() -> argparse.ArgumentParser:
    return node_client.make_parser(
        "status", "Show each part's health and the node's claims. Exits 1 if anything is wrong."
    )


#: With the bus down it reads `status/` under `--run-dir`, where each service rewrites a file every
#: 10 s. A file older than 25 s means a dead or frozen service. A claim that was refused at prepare
#: is not listed, and one whose attach failed is `prepared`. Their [Events](events.md) give the
#: cause.
#: @exit 0: Every part is `ok`.
#: @exit 1: Some part is not.
def main(argv: list[str]) -> int:
    options, settings = node_client.parse(build_parser(), argv)
    report = asyncio.run(gather(settings))
    if options.json:
        print(json.dumps(msgspec.to_builtins(report), indent=2))
    else:
        show(report)
    return 0 if report.ok else 1
