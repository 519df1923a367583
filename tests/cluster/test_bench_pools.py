"""The pool benchmark runs, at a size whose times mean nothing."""

from tests.cluster.test_bench import run


def test_a_pool_is_given_out_whole(pytestconfig):
    done = run(pytestconfig, "bench.pools", "--nodes=3", "--sizes", "12", "30")

    rows = [line.split(" | ")[:3] for line in done.stdout.splitlines()[2:]]
    assert rows == [["| 12", "0", "0"], ["| 30", "0", "0"]]
