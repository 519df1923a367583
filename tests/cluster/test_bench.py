"""Each benchmark runs, at a size whose times mean nothing."""

import platform
import re
import subprocess
import sys
from contextlib import nullcontext

import pytest

from bench import fabric, pools, scale_out, services, tools
from bench.__main__ import SCENARIOS
from bench.targets import MAIN
from nicbus_lab.cluster import Cluster


def run(pytestconfig, *args):
    done = subprocess.run(
        [sys.executable, "-m", *args], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def run_on(monkeypatch, capsys):
    """Runs a benchmark's `main`, and lends it this worker's cluster in place of a new one."""

    def run_on(cluster, benchmark, *args):
        def lend(nodes=1, **options):
            return nullcontext(cluster) if nodes == len(cluster.nodes) else Cluster(nodes=nodes)

        monkeypatch.setattr(benchmark, "Cluster", lend)
        monkeypatch.setattr(sys, "argv", [benchmark.__name__, *args])
        assert not benchmark.main()
        return capsys.readouterr().out

    return run_on


@pytest.mark.timeout(1200)
def test_every_scenario_gives_its_rows(pytestconfig):
    done = run(pytestconfig, "bench", "--small", "--only", *SCENARIOS)

    assert sorted(re.findall(r"(\S+) took \d+ s", done.stderr)) == sorted(SCENARIOS)
    assert f"Python {platform.python_version()}" in done.stdout
    rows = dict(re.findall(r"^\| (.*?) \| (.*?) \|", done.stdout, re.MULTILINE))
    assert {measure.name for measure in MAIN} < set(rows)
    assert [title for title, ours in rows.items() if not ours] == []


def test_the_fleet_is_timed(control_plane, run_on):
    report = run_on(control_plane, scale_out, "--nodes=2", "--devices=2", "--idle=0.1")

    assert "All slices are wiped" in report


def test_the_commands_and_a_scrape_are_timed(control_plane, run_on):
    report = run_on(control_plane, tools, "--nodes=2", "--devices=2", "--links=2", "--runs=1")

    assert "A scrape of 2 devices" in report


def test_a_pool_is_given_out_whole(control_plane, run_on):
    report = run_on(control_plane, pools, "--nodes=3", "--sizes", "12", "30")

    rows = [line.split(" | ")[:3] for line in report.splitlines()[2:]]
    assert rows == [["| 12", "0", "0"], ["| 30", "0", "0"]]


def test_the_controller_is_measured_and_asks_nothing_while_nothing_changes(pytestconfig):
    """It writes straight into etcd, so it needs a cluster of its own."""
    small = ("--nodes=2", "--devices=2", "--claims=6", "--idle=2", "--no-relist")
    report = run(pytestconfig, "bench.controller", *small).stdout

    assert "for the Lease, 0 others" in report
    assert "Peak resident memory" in report


def test_the_fabrics_test_is_timed_on_real_and_invented_nodes(cluster, node2, run_on):
    report = run_on(cluster, fabric, "--small", "--nodes=34", "--rails=2")

    assert "| Sound | 0 |" in report
    assert "| passed |" in report


def test_a_dead_links_endpoint_is_timed(cluster, run_on):
    report = run_on(cluster, services, "--losses=1", "--endpoints=0")

    assert "From loss of carrier to an unready endpoint" in report


def test_one_pods_change_is_one_write_of_a_services_slices(control_plane, run_on):
    report = run_on(control_plane, services, "--losses=0", "--endpoints=3")

    assert "| Writes for one pod's change | 1 |" in report
