"""The causes that `nicbus test` names on invented fabrics."""

from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st

from nicbus_cli.fabric import bandwidth, cabling
from nicbus_cli.fabric.model import Check, Link, Pair
from tests.support import fabrics

CHECKS = {"dead": Check.IPV4, "narrow": Check.MTU, "lossy": Check.LOSS}


class Fault(NamedTuple):
    kind: str
    symptom: str
    link: Link
    far_switch: str = ""

    def has(self, link):
        part = {"link": link, "node": link.node, "switch": link.switch}.get(self.kind)
        return part in (self.link, self.link.node, self.link.switch)

    def hits(self, a, b):
        if self.kind == "path":
            return {a.switch, b.switch} == {self.link.switch, self.far_switch}
        return self.has(a) or self.has(b)

    def finding(self, links):
        switches = " and ".join(sorted([self.link.switch, self.far_switch]))
        where = {"link": str(self.link), "node": self.link.node, "switch": self.link.switch}
        at_fault = sorted(filter(self.has, links))
        return self.kind, where.get(self.kind, f"between switches {switches}"), at_fault


def report_on(links, *faults, **options):
    return fabrics.run(links, lambda a, b: [f.symptom for f in faults if f.hits(a, b)], **options)


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    leaves=st.integers(5, 12),
    per_leaf=st.integers(5, 12),
    rails=st.integers(2, 3),
    apart=st.booleans(),
    wanted=st.lists(
        st.tuples(
            st.sampled_from(["link", "node", "switch", "path"]),
            st.sampled_from(list(CHECKS)),
            st.integers(0, 10_000),
        ),
        max_size=3,
    ),
)
@example(25, 40, 8, True, [("link", "lossy", 7), ("switch", "dead", 3), ("path", "narrow", 1)])
@example(50, 20, 2, False, [("node", "dead", 0), ("link", "narrow", 9), ("path", "dead", 5)])
def test_each_fault_is_named_once_and_nothing_else_is(leaves, per_leaf, rails, apart, wanted):
    assume(2 * len(wanted) <= leaves)
    links = fabrics.invent(leaves * per_leaf, rails, per_leaf, leaf_per_rail=apart)
    size, faults = per_leaf * rails, []
    for number, (kind, symptom, offset) in enumerate(wanted):  # Each under leaves of its own.
        position = 2 * number * size + offset % size
        faults.append(Fault(kind, symptom, links[position], links[position + size].switch))

    report = report_on(links, *faults)

    named = [(f.kind, f.where, sorted(f.links), list(f.symptoms)) for f in report.findings]
    assert sorted(named) == sorted((*f.finding(links), [CHECKS[f.symptom]]) for f in faults)
    assert (report.untested, report.verdict) == ([], "failed" if faults else "passed")
    assert (
        report.is_sampled == (leaves * per_leaf > 32) == any("sampled" in n for n in report.notes)
    )


@settings(max_examples=60)
@given(st.integers(2, 9), st.integers(1, 3), st.integers(1, 4), st.randoms(), st.floats(0, 1))
def test_no_failed_pair_ever_passes_and_no_sound_link_is_blamed(
    nodes, rails, per_leaf, random, odds
):
    def fault_of(a, b):
        return [symptom for symptom in CHECKS if random.random() < odds / 3]

    report = fabrics.run(fabrics.invent(nodes, rails, per_leaf), fault_of)

    failing = {link for pair in report.pairs if pair.has_failed for link in (pair.a, pair.b)}
    assert bool(report.findings) == bool(failing)
    assert {link for finding in report.findings for link in finding.links} <= failing


def named(report):
    return [(finding.kind, finding.where) for finding in report.findings]


def test_a_path_is_found_though_dead_links_spoil_its_samples():
    links = fabrics.invent(60, 1, 10)
    cross = (p for p in report_on(links).pairs if {p.a.switch, p.b.switch} == {"leaf0", "leaf1"})
    dead = {min(pair.a, pair.b, key=lambda link: link.switch) for pair in cross}
    path = Fault("path", "narrow", links[0], "leaf1")

    report = report_on(links, path, *(Fault("link", "dead", link) for link in dead))

    expected = [("link", str(link)) for link in dead] + [path.finding(links)[:2]]
    assert sorted(named(report)) == sorted(expected)


def test_with_two_nodes_either_end_may_be_at_fault():
    links = fabrics.invent(2, 2, 2)
    report = report_on(links, Fault("link", "dead", links[0]))
    assert named(report) == [("link", f"{links[0]} or {links[2]}, or what lies between")]


def test_a_switch_with_no_way_out_is_one_cause():
    def fault_of(a, b):
        return ["dead"] * ((a.switch == "leaf1") != (b.switch == "leaf1"))

    [finding] = fabrics.run(fabrics.invent(12, 2, 3), fault_of).findings
    assert (finding.where, finding.links) == ("from switch leaf1 to every other", ())


def test_one_bad_uplink_of_several_is_laid_to_the_path():
    bad = [{"gpu0", "gpu5"}, {"gpu1", "gpu7"}]
    report = fabrics.run(fabrics.invent(8, 1, 4), lambda a, b: ["dead"] * ({a.node, b.node} in bad))
    [(kind, where)] = named(report)
    assert (kind, where.partition(":")[0]) == (
        "path",
        "between switches leaf0 and leaf1, for some pairs",
    )


def test_a_lossy_link_is_blamed_though_one_pair_was_lucky_and_one_got_no_answer():
    links = fabrics.invent(6, 1, 3)

    def fault_of(a, b):
        peer = {a.node, b.node} - {"gpu0"}
        return [] if len(peer) > 1 or "gpu1" in peer else ["dead" if "gpu2" in peer else "lossy"]

    [finding] = fabrics.run(links, fault_of).findings
    assert (finding.links, finding.what) == ((links[0],), "5.0% of round trips are lost")


def test_links_that_all_lack_carrier_are_laid_to_their_switch():
    links = fabrics.invent(12, 2, 6)
    report = fabrics.run(links, faults=dict.fromkeys(links[:12], "it has no carrier"))
    assert named(report) == [("switch", "leaf0")]


def test_a_link_with_no_working_peer_is_untested():
    links = fabrics.invent(2, 2, 2)
    report = fabrics.run(links, faults={links[0]: "it has no carrier"})
    assert [entry.where for entry in report.untested] == ["gpu1/rail0"]
    assert fabrics.run(links[:2]).verdict == "incomplete"


def test_lldp_shows_swapped_cables_that_still_pass_traffic():
    links = fabrics.invent(3, 3, 3, leaf_per_rail=True)
    links[0], links[2] = (links[a]._replace(switch=links[b].switch) for a, b in ((0, 2), (2, 0)))
    [finding] = fabrics.run(links).findings
    assert (finding.kind, finding.links) == ("cables", (links[0], links[2]))
    assert finding.what.endswith("2 peers have rail0 on leaf0-r0 and rail2 on leaf0-r2")


def test_a_link_that_another_rail_hears_is_on_the_wrong_segment():
    links = fabrics.invent(3, 2, 3)
    [finding] = cabling.miscabled(links, {links[0]: [links[3], links[5]], links[2]: []}, {})
    assert finding.links == (links[0],)
    assert finding.what.startswith("it is heard on rail rail1")


@pytest.mark.parametrize(("floor", "slow"), [(0, [2]), (150, [2, 3, 4])])
def test_a_pair_is_slow_beside_its_own_kind_or_under_the_floor(floor, slow):
    near, also_near, far, _ = fabrics.invent(4, 1, 2)
    rates = [(also_near, 390), (also_near, 380), (also_near, 190), (far, 100), (far, 95)]
    pairs = [Pair(near, peer, gbps={Check.TCP: gbps}) for peer, gbps in rates]
    bandwidth.judge(pairs, Check.TCP, floor, lambda link: 400_000)
    assert [number for number, pair in enumerate(pairs) if pair.has_failed] == slow
