"""The checks in their order, from pods that are ready to a finished report."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from nicbus.base.text import count
from nicbus_cli.fabric import findings, rounds
from nicbus_cli.fabric.bandwidth import Bandwidth
from nicbus_cli.fabric.model import Check, Link, Report, Untested
from nicbus_cli.fabric.remote import Pod
from nicbus_cli.fabric.session import Progress, Session


class Options(NamedTuple):
    packets: int = 200
    all_pairs: bool = False
    across_rails: Literal["reach", "isolated", None] = None
    throughput: tuple[Check, ...] = ()
    duration_s: int = 2
    floor_gbps: float = 0.0


async def run(
    report: Report,
    pods: Mapping[str, Pod],
    faults: Mapping[Link, str],
    options: Options,
    progress: Progress,
) -> None:
    """Fill the report in. `faults` has why a link is in no pod."""
    session = Session(report.links, pods, progress)
    await session.open()
    await _probe_rails(session, report, options)
    due = options.throughput
    if options.across_rails and len(report.rails) > 1:
        due += (Check.ACROSS,)
        must_reach = options.across_rails == "reach"
        await session.probe_across(rounds.few(session.links), must_reach=must_reach)
    elif options.across_rails:
        report.notes.append("There is one rail, so --across-rails had nothing to check.")
    for check in options.throughput:
        bandwidth = Bandwidth(session, check, options.duration_s, options.floor_gbps)
        await bandwidth.run()
        report.untested += (Untested(node, why) for node, why in bandwidth.unfit.items())
    hearers = await session.broadcast(set(session.links) - session.reaching())

    report.pairs, report.rounds = session.pairs, session.rounds
    report.findings += findings.find(
        report.links, report.pairs, {**faults, **session.faults}, hearers
    )
    report.untested += (Untested(node, why) for node, why in session.lost.items())
    report.untested += _unfit_links(session, options)
    skipped = {(entry.node, entry.rail) for entry in report.untested}
    rest = [v for v in session.links if skipped.isdisjoint([(v.node, ""), (v.node, v.rail)])]
    report.untested += findings.without_verdict(rest, report.pairs, report.findings, due)
    if any(session.shared_kinds(pair.a, pair.b) == ["link_local"] for pair in report.pairs):
        report.notes.append("Links with no address were probed by their IPv6 link-local ones.")


async def _probe_rails(session: Session, report: Report, options: Options) -> None:
    nodes = session.nodes
    if options.all_pairs or len(nodes) <= rounds.ALL_PAIRS_UP_TO:
        await session.probe_rails("probing", rounds.all_pairs(nodes), options.packets)
        return
    sample = rounds.sample(session.links)
    await session.probe_rails("probing", sample, options.packets)
    more = rounds.follow_up(session.pairs)
    await session.probe_rails("following up", more, options.packets)
    switches = {link.switch for link in session.links} - {""}
    covered = f"every link and each two of a rail's switches ({len(switches)} switches in all)"
    report.is_sampled = True
    report.notes.append(
        f"Past {rounds.ALL_PAIRS_UP_TO} nodes the pairs are sampled: "
        f"{sum(map(len, sample + more)):,} of {len(nodes) * (len(nodes) - 1) // 2:,}, which cover "
        f"{covered if switches else 'every link'}. --all-pairs tries them all."
    )
    if unheard := sum(not link.switch for link in session.links):
        report.notes.append(
            f"LLDP names no switch for {count(unheard, 'link')}, so a path may have been missed."
        )


def _unfit_links(session: Session, options: Options) -> Iterator[Untested]:
    for link in session.links:
        device = session.pods[link.node].devices[link.rail]
        has_address = link in session.interfaces and session.interfaces[link].addresses
        if Check.RDMA in options.throughput and not device.rdma_device:
            yield Untested(link.node, "it has no RDMA device", link.rail)
        elif Check.RDMA not in options.throughput and not has_address:
            hint = ": use --rdma" if device.rdma_device else ""
            yield Untested(link.node, f"it has no IP address{hint}", link.rail)
