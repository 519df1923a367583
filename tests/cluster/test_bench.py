"""Each benchmark runs, at a size whose times mean nothing."""

import platform
import re
import subprocess
import sys

import pytest

from bench.__main__ import SCENARIOS
from bench.targets import MAIN


def run(pytestconfig, *args):
    done = subprocess.run(
        [sys.executable, "-m", *args], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.timeout(1200)
def test_every_scenario_gives_its_rows(pytestconfig):
    done = run(pytestconfig, "bench", "--small", "--only", *SCENARIOS)

    assert sorted(re.findall(r"(\S+) took \d+ s", done.stderr)) == sorted(SCENARIOS)
    assert f"Python {platform.python_version()}" in done.stdout
    rows = dict(re.findall(r"^\| (.*?) \| (.*?) \|", done.stdout, re.MULTILINE))
    assert {measure.name for measure in MAIN} < set(rows)
    assert [title for title, ours in rows.items() if not ours] == []


def test_the_fleet_and_the_commands_are_timed(pytestconfig):
    fleet = run(pytestconfig, "bench.scale_out", "--nodes=2", "--devices=2", "--idle=0.1")
    tools = run(pytestconfig, "bench.tools", "--nodes=2", "--devices=2", "--links=2")

    assert "All slices are wiped" in fleet.stdout
    assert "A scrape of 2 devices" in tools.stdout


def test_the_controller_is_measured_and_asks_nothing_while_nothing_changes(pytestconfig):
    small = ("--nodes=2", "--devices=2", "--claims=6", "--idle=2", "--no-relist")
    report = run(pytestconfig, "bench.controller", *small).stdout

    assert "for the Lease, 0 others" in report
    assert "Peak resident memory" in report


def test_the_fabrics_test_is_timed_on_real_and_invented_nodes(pytestconfig):
    report = run(pytestconfig, "bench.fabric", "--small", "--nodes=34", "--rails=2").stdout

    assert "| Sound | 0 |" in report
    assert "| passed |" in report


def test_services_are_timed_and_one_pods_change_is_one_write(pytestconfig):
    report = run(pytestconfig, "bench.services", "--losses=1", "--endpoints=3").stdout

    assert "From loss of carrier to an unready endpoint" in report
    assert "| Writes for one pod's change | 1 |" in report
