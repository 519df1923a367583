"""From what was measured to findings in words, and to the links that have no verdict. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from nicbus.base.text import some
from nicbus_cli.fabric import cabling
from nicbus_cli.fabric.blame import Cause, Part, blame, parts_of_link
from nicbus_cli.fabric.model import Check, Finding, Link, Pair, Untested

_MOST_PORTS_NAMED = 4


def find(
    links: Sequence[Link],
    pairs: Sequence[Pair],
    faults: Mapping[Link, str],
    hearers: cabling.Hearers,
) -> list[Finding]:
    """`faults` has why a link could not be given to a pod. Its pairs are then not in `pairs`."""
    findings = cabling.miscabled(links, hearers, faults)
    named = {link for finding in findings for link in finding.links}
    health = [Pair(link, link, {Check.HEALTH: faults.get(link, "")}) for link in links]
    causes = blame([pair for pair in (*health, *pairs) if named.isdisjoint((pair.a, pair.b))])
    # Every rail being closed to every other is one fact, and so is a leak between several.
    between = [cause for cause in causes if cause.parts[0].kind == "rails"]
    findings += (_in_words(cause) for cause in causes if cause not in between)
    if between:
        failed = [pair for cause in between for pair in cause.pairs[Check.ACROSS]]
        where = some(sorted({" and ".join(sorted((p.a.rail, p.b.rail))) for p in failed}))
        symptoms = {Check.ACROSS: _symptom(Check.ACROSS, failed)}
        findings.append(Finding("rails", where, symptoms, (), len(failed)))
    return findings


def without_verdict(
    links: Sequence[Link],
    pairs: Sequence[Pair],
    findings: Sequence[Finding],
    due: Collection[Check],
) -> Iterator[Untested]:
    """The links that are not blamed, and yet have not shown that they work."""
    blamed = {link for finding in findings for link in finding.links}
    own: dict[Link, list[Pair]] = defaultdict(list)
    for pair in pairs:
        own[pair.a].append(pair)
        own[pair.b].append(pair)
    for link in (link for link in links if link not in blamed):
        if not own[link]:
            yield Untested(link.node, "it had no peer to be tested against", link.rail)
        elif not any(pair.has_reached for pair in own[link]):
            yield Untested(link.node, "no peer of it worked", link.rail)
        elif lacking := [c for c in due if all(c not in pair.results for pair in own[link])]:
            yield Untested(link.node, f"no peer was fit for the {lacking[0]} test", link.rail)


def _in_words(cause: Cause) -> Finding:
    failed = list({id(pair): pair for pairs in cause.pairs.values() for pair in pairs}.values())
    ends = sorted({link for pair in failed for link in (pair.a, pair.b)})
    kind = cause.parts[0].kind
    if kind in ("rail", "fabric"):
        at_fault = ends
    else:
        at_fault = [link for link in ends if set(parts_of_link(link)) & set(cause.parts)]
    where = " or ".join(_place(part, at_fault) for part in cause.parts)
    if len(cause.parts) > 1:
        where += ", or what lies between"
    if cause.is_partial:
        at_fault = []
        examples = some([f"{pair.a.node} to {pair.b.node} on {pair.a.rail}" for pair in failed], 2)
        where = f"{_place(cause.parts[0], [])}, for some pairs: {examples}"
    symptoms = {check: _symptom(check, pairs) for check, pairs in cause.pairs.items()}
    return Finding(kind, where, symptoms, tuple(at_fault), sum(p.a != p.b for p in failed))


def _place(part: Part, links: Sequence[Link]) -> str:
    own = [link for link in links if part in parts_of_link(link)]
    on_rail = f" on rail {part.rail}" if part.rail else ""
    match part.kind:
        case "link":
            return str(own[0])
        case "switch" if 0 < len(own) <= _MOST_PORTS_NAMED:
            return f"{part.names[0]}{on_rail} (ports {', '.join(link.port for link in own)})"
        case "path":
            return f"between switches {' and '.join(part.names)}{on_rail}"
        case "uplinks":
            return f"from switch {part.names[0]} to every other{on_rail}"
        case "fabric":
            return "every pair"
        case _:
            return f"{part.names[0]}{on_rail}"


def _symptom(check: Check, pairs: Sequence[Pair]) -> str:
    if check is Check.LOSS:
        share = sum(pair.lost for pair in pairs) / sum(pair.sent for pair in pairs)
        return f"{share:.1%} of round trips are lost"
    return Counter(pair.results[check] for pair in pairs).most_common(1)[0][0]
