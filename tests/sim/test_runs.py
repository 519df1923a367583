"""`make sim`, as a user runs it."""

import json
import subprocess
import sys

import pytest

from tests.sim import faults, run, scenario
from tests.sim.generate import one_node, policies, pools


def sim(pytestconfig, *args):
    command = [sys.executable, "-m", "tests.sim", *map(str, args)]
    return subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False
    )


def totals(output):
    lines = (line.split(maxsplit=1) for line in output.splitlines()[:-1])
    return {name: int(number.replace(",", "")) for number, name in lines}


@pytest.mark.timeout(900)
def test_a_seeded_run_keeps_every_promise(pytestconfig):
    done = sim(pytestconfig, "--seed", 1, "--pods", 5000, "--faults", 500, "--workers", 1)

    assert done.returncode == 0, done.stdout + done.stderr
    assert totals(done.stdout)["pods started"] >= 5000
    assert totals(done.stdout)["faults"] >= 500


def test_a_seed_replays_exactly_with_any_number_of_workers(pytestconfig, tmp_path):
    seen = []
    for workers in (1, 2):
        path = tmp_path / str(workers)
        size = ("--pods", 200, "--faults", 60)
        done = sim(pytestconfig, "--seed", 2, *size, "--workers", workers, "--calls", path)
        seen.append((totals(done.stdout), list(map(json.loads, path.read_text().splitlines()))))

    assert seen[0] == seen[1]
    assert len(seen[0][1]) >= 200


def test_an_episode_gives_the_same_trace_each_time(pytestconfig):
    first, second = (sim(pytestconfig, "--episode", 3, "--faults", 50_000) for _ in range(2))

    assert "FAULT" in first.stdout
    assert first.stdout == second.stdout


def test_a_size_that_is_no_number_is_refused(pytestconfig):
    done = sim(pytestconfig, "--pods", "-3")

    assert done.returncode == 2
    assert "'-3' is not a whole number of 0 or more" in done.stderr


@pytest.mark.parametrize("wrong", [("--pods", "-3"), ("--episode", "1")])
def test_a_refused_command_leaves_the_file_of_calls_as_it_was(pytestconfig, tmp_path, wrong):
    (path := tmp_path / "calls").write_text("earlier")

    assert sim(pytestconfig, "--calls", path, *wrong).returncode == 2
    assert path.read_text() == "earlier"


def test_a_failure_is_shrunk_to_a_scenario_that_fails_alike(monkeypatch):
    monkeypatch.setattr("tests.sim.kernel.calls.Calls.pin", lambda *_: None)
    # CRI-O drops a namespace before it says so.
    large = next(
        episode for n in range(50) if (episode := one_node.scenario(n, 0.1)).runtime == "cri-o"
    )

    text = run.explain(large)

    small = eval(text[text.index("Scenario(") :], vars(scenario))
    assert len(small.pods) <= 2 < len(large.pods)
    assert run.play(small).violation.check == run.play(large).violation.check


def test_random_runs_have_every_kind_of_fault():
    kinds = {kind.split()[0] for module in (one_node, pools, policies) for kind in module.FAULTS}

    assert kinds | {"relabel"} == faults.KINDS.keys()
