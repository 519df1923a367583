"""The report as JSON."""

from typing import TypedDict

from nicbus_cli.fabric.model import Check, Link, Report


class LinkJson(TypedDict):
    #: The link's node.
    node: str
    #: Its rail.
    rail: str
    #: Its name on the node.
    link: str
    #: Its switch, from LLDP.
    switch: str
    #: Its port there.
    switchPort: str


class JudgedLinkJson(LinkJson):
    #: `passed`, `failed` or `untested`.
    result: str


class FindingJson(TypedDict):
    #: One of the kinds above.
    kind: str
    #: The part that is at fault.
    where: str
    #: The symptoms.
    message: str
    #: The checks that failed.
    checks: list[Check]
    #: The links at fault. A path has none.
    links: list[LinkJson]
    #: How many failed pairs it explains.
    failedPairs: int


class UntestedJson(TypedDict):
    #: The node.
    node: str
    #: The rail, or empty for the whole node.
    rail: str
    #: Why it was not tested.
    reason: str


class PairJson(TypedDict):
    #: The two nodes.
    nodes: list[str]
    #: The rail at each end.
    rails: list[str]
    #: The checks that passed.
    passed: list[Check]
    #: The symptom of each check that failed.
    failed: dict[Check, str]
    #: Round trips that were tried.
    sent: int
    #: Round trips that were lost.
    lost: int
    #: The shortest round trip.
    roundTripMicroseconds: float | None
    #: The slower direction's throughput, under `bandwidth` and `rdma`.
    gigabitsPerSecond: dict[Check, float]


#: @key class: The DeviceClass that was tested.
_OfClass = TypedDict("_OfClass", {"class": str})


class ReportJson(_OfClass):
    #: `passed`, `failed` or `incomplete`.
    result: str
    #: When the run began.
    startedAt: str  # noqa: N815
    #: How long it took.
    seconds: float
    #: In a round, no node has two peers.
    rounds: int
    #: Only some pairs were probed.
    sampled: bool
    #: The rails' names.
    rails: list[str]
    #: The causes of what failed.
    findings: list[FindingJson]
    #: What has no verdict.
    untested: list[UntestedJson]
    #: Remarks, as on taints that were added or lifted.
    notes: list[str]
    #: Every link.
    links: list[JudgedLinkJson]
    #: Every pair that was probed.
    pairs: list[PairJson]


def _named(link: Link) -> LinkJson:
    return LinkJson(
        node=link.node, rail=link.rail, link=link.name, switch=link.switch, switchPort=link.port
    )


def as_json(report: Report) -> ReportJson:
    return {
        "class": report.class_name,
        "result": report.verdict,
        "startedAt": report.started_at,
        "seconds": round(report.seconds, 1),
        "rounds": report.rounds,
        "sampled": report.is_sampled,
        "rails": report.rails,
        "findings": [
            {
                "kind": finding.kind,
                "where": finding.where,
                "message": finding.what,
                "checks": list(finding.symptoms),
                "links": [_named(link) for link in finding.links],
                "failedPairs": finding.pairs,
            }
            for finding in report.findings
        ],
        "untested": [
            {"node": entry.node, "rail": entry.rail, "reason": entry.why}
            for entry in report.untested
        ],
        "notes": report.notes,
        "links": [
            {**_named(link), "result": verdict} for link, verdict in report.verdicts().items()
        ],
        "pairs": [
            {
                "nodes": [pair.a.node, pair.b.node],
                "rails": [pair.a.rail, pair.b.rail],
                "passed": [check for check, symptom in pair.results.items() if not symptom],
                "failed": {check: symptom for check, symptom in pair.results.items() if symptom},
                "sent": pair.sent,
                "lost": pair.lost,
                "roundTripMicroseconds": pair.round_trip_us,
                "gigabitsPerSecond": pair.gbps,
            }
            for pair in report.pairs
        ],
    }
