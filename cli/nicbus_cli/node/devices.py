"""`nicbus devices`: every link and PCI function, whether it is published, and why not."""

import argparse
import asyncio
import json
import sys
from typing import Any, TypedDict

import msgspec

from nicbus.base.text import escape
from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import DetailedStatus
from nicbus.bus.client import Bus
from nicbus.bus.messages import AskStatus, Code, Refused, Verdict
from nicbus.settings.model import Settings
from nicbus_cli.node import node_client


class Entry(TypedDict):
    #: The device's name.
    name: str
    #: Its link, if it has one.
    link: str
    #: It is in a ResourceSlice. While the publisher is away, this is null wherever `--filter` would
    #: decide.
    published: bool | None
    #: Why it is not [offered](attributes.md#what-is-offered).
    why_not: str
    #: Values that were cut or dropped to fit the API.
    notes: tuple[str, ...]
    #: The claims that have it.
    claims: list[str]
    #: All that netagent knows of it, such as its `attributes`, its `use` and why it is `unhealthy`.
    device: dict[str, Any]


async def _ask(bus: Bus, name: str) -> DetailedStatus | None:
    try:
        return await bus.request(
            claim_subjects.detailed_status(name), AskStatus(devices=True), node_client.TIMEOUT_S
        )
    except Refused:
        return None


async def gather(settings: Settings) -> tuple[DetailedStatus | None, DetailedStatus | None]:
    """The publisher's and netagent's answers. Raises Refused if there is neither."""
    async with node_client.visit(settings.bus_dir) as bus:
        if not bus.connected.is_set():
            raise Refused(Code.UNREACHABLE, f"can't reach the bus: {bus.last_error}")
        publisher, netagent = await asyncio.gather(_ask(bus, "publisher"), _ask(bus, "netagent"))
    if not netagent and not (publisher and publisher.devices):
        raise Refused(Code.UNREACHABLE, "netagent is not answering: see `nicbus status`")
    return publisher, netagent


def _entry(verdict: Verdict, netagent: DetailedStatus | None, *, is_final: bool) -> Entry:
    device = verdict.device
    holders = [
        str(claim.claim)
        for claim in (netagent.claims if netagent else ())
        if any(allocation.device == device.name for allocation in claim.allocations)
    ]
    published: bool | None = verdict.published
    if not is_final:  # Without the publisher, all that is known is what netagent rules out.
        published = False if device.use == "none" else None
    return {
        "name": device.name,
        "link": device.if_name,
        "published": published,
        "why_not": (verdict.why_not or device.why_not) if published is False else "",
        "notes": verdict.notes,
        "claims": holders,
        "device": msgspec.to_builtins(device),
    }


def _row(entry: Entry) -> tuple[str, ...]:
    device = entry["device"]
    remarks = [entry["why_not"], *entry["notes"]]
    if unhealthy := device.get("unhealthy"):
        remarks.append(f"{unhealthy['reason']}: {unhealthy['message']}")
    if device.get("use") == "share":
        remarks.append("shared")
    claims = entry["claims"]
    return (
        entry["link"] or "-",
        entry["name"],
        str(device.get("attributes", {}).get("dra.net/type") or "-"),
        {True: "yes", False: "no", None: "unknown"}[entry["published"]],
        f"{len(claims)} claims" if len(claims) > 1 else "".join(claims) or "-",
        "; ".join(filter(None, remarks)),
    )


def build_parser() -> argparse.ArgumentParser:
    return node_client.make_parser("devices", "Show every link, and why one is not published.")


#: @exit 0: The list is complete.
#: @exit 1: The bus, netagent or the publisher does not answer, so the list is partial or absent.
def main(argv: list[str]) -> int:
    options, settings = node_client.parse(build_parser(), argv)
    try:
        publisher, netagent = asyncio.run(gather(settings))
    except Refused as refusal:
        print(f"nicbus devices: {escape(refusal.message)}", file=sys.stderr)
        return 1
    final = publisher.devices if publisher else ()
    seen = netagent.devices if netagent else ()
    # Only netagent knows of the links that serve pods' own networks.
    known = {verdict.device.name for verdict in final}
    others = [v for v in seen if v.device.use == "none" and v.device.name not in known]
    verdicts = (*final, *others) if final else seen
    entries = [_entry(verdict, netagent, is_final=bool(final)) for verdict in verdicts]
    entries.sort(key=lambda entry: (entry["published"] is False, entry["link"] or entry["name"]))
    if options.json:
        print(json.dumps(entries, indent=2))
    else:
        header = ("LINK", "DEVICE", "TYPE", "PUBLISHED", "CLAIM", "WHY NOT, AND NOTES")
        node_client.print_table(header, [_row(entry) for entry in entries], state_column=3)
    if not publisher or not netagent:
        away = "netagent" if publisher else "the publisher"
        print(f"nicbus devices: {away} is not answering, so this is partial", file=sys.stderr)
        return 1
    return 0
