"""How the benchmark judges its rows."""

from bench.__main__ import check
from bench.table import NICBUS, PEER, Measure, Table, Target

TIME = Measure("Time", "ms", Target(0.8, 1, PEER), (50, 99))
MEMORY = Measure("Memory", "MiB", Target(130, 150))


def table_of(*samples):
    table = Table()
    for measure, who, *values in samples:
        table.add(measure, who, *values)
    return table


def test_a_row_that_misses_only_its_aim_passes(capsys):
    table = table_of((TIME, NICBUS, 9), (TIME, PEER, 10), (MEMORY, NICBUS, 150))

    assert check(table) == 0
    assert "MISS" not in capsys.readouterr().out


def test_a_miss_of_the_limit_at_either_percentile_fails_and_is_printed_last(capsys):
    unjudged = Measure("Burst", "s", Target(1, of=PEER))
    slow_tail = (TIME, NICBUS, *[5] * 9, 30)
    table = table_of(slow_tail, (TIME, PEER, 10), (MEMORY, NICBUS, 151), (unjudged, NICBUS, 3))

    assert check(table) == 1
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "not judged, as it needs PEER: Burst",
        "MISS: Time, p50 / p99: 0.50x / 2.77x; the target is 0.8x peer, 1x at worst",
        "MISS: Memory: 151 MiB; the target is 130 MiB, 150 MiB at worst",
    ]
