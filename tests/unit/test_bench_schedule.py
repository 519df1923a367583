"""How the benchmark's scenarios share a run."""

from types import SimpleNamespace

from bench import __main__ as bench
from bench import schedule


def test_scenarios_share_one_rest_and_the_last_to_begin_it_goes_on_first(monkeypatch, capsys):
    story = []
    monkeypatch.setattr(schedule.time, "sleep", story.append)

    def scenario(name, *rests_s):
        story.append(f"{name} begins")
        yield from rests_s
        story.append(f"{name} ends")

    schedule.run({"a": scenario("a", 30), "b": scenario("b"), "c": scenario("c", 60)})

    assert story == ["a begins", "b begins", "b ends", "c begins", 60, "c ends", "a ends"]
    assert capsys.readouterr().err.count(" took ") == 3


def rounds_played(monkeypatch, failing):
    played, failed = [], []

    def scenario(stage):
        played.append(stage.round)
        if stage.round in failing:
            raise KeyError("RunPodSandbox")

    monkeypatch.setitem(bench.SCENARIOS, "nics", (scenario, 1))
    schedule.run({"nics": bench.play(SimpleNamespace(), "nics", 4, failed)})
    return played, failed


def test_a_round_that_fails_is_reported_and_the_others_run(monkeypatch, capsys):
    assert rounds_played(monkeypatch, failing={1}) == ([0, 1, 2, 3], ["nics"])
    assert "KeyError: 'RunPodSandbox'" in capsys.readouterr().err


def test_a_scenario_that_fails_twice_is_given_up(monkeypatch):
    assert rounds_played(monkeypatch, failing={0, 1, 2, 3}) == ([0, 1], ["nics", "nics"])


def test_idle_begins_its_rest_last_so_that_nothing_else_runs_in_it():
    assert bench.WHOLE_RUN[-1] == "idle"
