"""How the benchmark shows and judges its rows."""

from bench.__main__ import check
from bench.table import CNI, NICBUS, PEER, Measure, Table, Target

TIME = Measure("Time", "ms", Target(0.8, 1, PEER), (50, 99))
MEMORY = Measure("Memory", "MiB", Target(130, 150))
START = Measure("Start", "ms", Target(0, 30, CNI, is_difference=True))


def table_of(*samples, main=()):
    table = Table(main)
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
        "MISS: Time, p50 / p99: 0.50x / 2.77x; the target is 0.8x (1x)",
        "MISS: Memory: 151 MiB; the target is 130 (150) MiB",
    ]


def test_a_pods_start_is_judged_by_how_much_later_it_is():
    assert table_of((START, NICBUS, 630), (START, CNI, 600)).misses() == []
    assert table_of((START, NICBUS, 631), (START, CNI, 600)).misses() == [
        "Start: +31 ms; the target is +0 (+30) ms"
    ]


def test_a_peer_that_costs_nothing_is_not_beaten_by_a_cost():
    writes = Measure("Writes", "", Target(1, of=PEER))

    assert table_of((writes, NICBUS, 1), (writes, PEER, 0)).misses()
    assert not table_of((writes, NICBUS, 0), (writes, PEER, 0)).misses()


def test_main_rows_come_first_in_their_order_and_misses_stand_out():
    samples = (TIME, NICBUS, 5), (MEMORY, NICBUS, 140), (START, NICBUS, 700), (START, CNI, 600)

    lines = table_of(*samples, main=(START, MEMORY)).lines()

    assert lines[2:6] == [
        "| Start | **700 ms** | CNI: 600 ms | +100 ms | +0 (+30) ms | 1 |",
        "| Memory | *140 MiB* |  |  | 130 (150) MiB | 1 |",
        "",
        "Details:",
    ]
    assert lines[-1] == "| Time, p50 / p99 | 5 / 5 ms |  |  | 0.8x (1x) | 1 |"


def test_the_margin_of_a_comparison_narrows_with_more_samples():
    def margin_ms(repeats):
        spread = [*range(550, 651, 10)] * repeats
        row = table_of((START, NICBUS, *spread), (START, CNI, *spread)).lines()[-1]
        return int(row.partition("±")[2].split()[0])

    assert margin_ms(1) > 2 * margin_ms(16) > 0
