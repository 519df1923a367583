"""The report as a table and as JUnit's XML."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from xml.etree import ElementTree

from nicbus.base.text import count, escape, some
from nicbus_cli.cluster import command
from nicbus_cli.fabric.bandwidth import rate
from nicbus_cli.fabric.model import Check, Pair, Report

_RATES = {Check.TCP: "TCP", Check.RDMA: "RDMA"}

Table = tuple[list[str], list[list[str]]]


def summary(report: Report) -> str:
    size = f"{count(len(report.nodes), 'node')} and {count(len(report.rails), 'rail')}"
    skipped = len({entry.node for entry in report.untested})
    outcome = [count(len(report.findings), "finding")] * bool(report.findings)
    outcome += [f"{count(skipped, 'node')} not fully tested"] * bool(skipped)
    detail = f", with {' and '.join(outcome)}" if outcome else ""
    return (
        f"{report.verdict.capitalize()}{detail}: class {report.class_name} on {size}, "
        f"in {count(report.rounds, 'round')} and {report.seconds:.0f} s."
    )


def rails_table(report: Report) -> Table:
    rates = [check for check in _RATES if any(check in pair.gbps for pair in report.pairs)]
    verdicts = Counter((link.rail, verdict) for link, verdict in report.verdicts().items())
    sizes = Counter(link.rail for link in report.links)
    rows = []
    for rail in report.rails:
        pairs = [pair for pair in report.pairs if pair.a.rail == pair.b.rail == rail]
        times = [pair.round_trip_us for pair in pairs if pair.round_trip_us is not None]
        sent = sum(pair.sent for pair in pairs)
        families = [c for c in (Check.IPV4, Check.IPV6) if any(c in p.results for p in pairs)]
        rows.append(
            [
                rail,
                f"{verdicts[rail, 'passed']}/{sizes[rail]}",
                f"{sum(not pair.has_failed for pair in pairs)}/{len(pairs)}",
                ",".join(families),
                f"{sum(pair.lost for pair in pairs) / sent:.2%}" if sent else "",
                f"{statistics.median(times):.0f}/{max(times):.0f} us" if times else "",
                *(_median_rate(pairs, check) for check in rates),
            ]
        )
    header = ["RAIL", "LINKS OK", "PAIRS OK", "FAMILIES", "LOSS", "RTT MEDIAN/MAX"]
    return [*header, *(f"{_RATES[check]} MEDIAN" for check in rates)], rows


def _median_rate(pairs: Sequence[Pair], check: Check) -> str:
    figures = [pair.gbps[check] for pair in pairs if check in pair.gbps]
    return rate(statistics.median(figures)) if figures else ""


def causes(report: Report) -> list[list[str]]:
    """A kind, a place and a symptom for each finding, and for each reason not to have tested."""
    skipped: dict[str, list[str]] = defaultdict(list)
    for entry in report.untested:
        skipped[entry.why].append(entry.where)
    rows = [[finding.kind, finding.where, finding.what] for finding in report.findings]
    return rows + [["untested", some(places, 5), why] for why, places in skipped.items()]


def print_text(report: Report) -> None:
    if report.rails:
        command.print_table(*rails_table(report))
        print()
    for kind, where, what in causes(report):
        print(f"{kind:<9} {escape(where)}\n{'':<9} {escape(what)}")
    if report.findings or report.untested:
        print()
    print("\n".join(map(escape, [*report.notes, summary(report)])))


def as_junit(report: Report) -> str:
    """A case for each cause and each link that passed. Untested is an error, as a skip is green."""
    suites = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        suites,
        "testsuite",
        name=f"nicbus test {report.class_name}",
        timestamp=report.started_at,
        time=f"{report.seconds:.1f}",
        failures=str(len(report.findings)),
        errors=str(len(report.untested)),
    )

    def add_case(group: str, name: str) -> ElementTree.Element:
        # XML has no way to write most control characters.
        return ElementTree.SubElement(suite, "testcase", classname=escape(group), name=escape(name))

    for finding in report.findings:
        case = add_case(finding.kind, finding.where)
        ElementTree.SubElement(case, "failure", message=escape(finding.what), type=finding.kind)
    for entry in report.untested:
        case = add_case("untested", entry.where)
        ElementTree.SubElement(case, "error", message=escape(entry.why), type="untested")
    for link, verdict in report.verdicts().items():
        if verdict == "passed":
            add_case("link", str(link))
    suite.set("tests", str(len(suite)))
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(escape, report.notes))
    ElementTree.indent(suites)
    encoded: bytes = ElementTree.tostring(suites, encoding="us-ascii", xml_declaration=True)
    return encoded.decode()
