"""Many episodes, spread over the cores."""

import collections
import contextlib
import gc
import itertools
import multiprocessing
from typing import NamedTuple

from tests.sim import generate, trace
from tests.sim.shrink import shrink
from tests.sim.world import World

EPISODES_PER_SEED = 10**7
BATCH = 10


class Result(NamedTuple):
    seed: int
    counts: collections.Counter
    violation: object
    calls: list  # For each pod, the lines of its calls.


def play(scenario):
    return World(scenario).play()


def episode(seed, faults_per_pod, *, with_calls=False):
    gc.disable()  # An episode's objects live to its end, so walking them earlier is wasted.
    try:
        world = play(generate.scenario(seed, faults_per_pod))
        calls = list(trace.calls_by_pod(world).values()) if with_calls else []
        result = Result(seed, world.counts, world.violation, calls)
        del world
    finally:
        gc.enable()
    return result


def _batch(job):
    first, faults_per_pod, with_calls = job
    return [episode(first + n, faults_per_pod, with_calls=with_calls) for n in range(BATCH)]


def episodes(seed, pods, faults, *, workers, with_calls=False):
    """In order, until so many pods have started and so many faults have struck."""
    gc.freeze()  # Each full collection would walk all the modules again.
    firsts = itertools.count(seed * EPISODES_PER_SEED, BATCH)
    jobs = ((first, faults / max(pods, 1), with_calls) for first in firsts)
    total = collections.Counter()
    with contextlib.closing(_in_order(jobs, workers)) as batches:
        for result in itertools.chain.from_iterable(batches):
            yield result
            total += result.counts
            if total["pods started"] >= pods and total["faults"] >= faults:
                return


def _in_order(jobs, workers):
    if workers == 1:
        yield from map(_batch, jobs)
        return
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        running = collections.deque()
        for job in jobs:
            running.append(pool.apply_async(_batch, (job,)))
            if len(running) > 2 * workers:
                yield running.popleft().get()


def explain(scenario, limit=60):
    """A failed scenario at its smallest, with its trace."""
    check = play(scenario).violation.check

    def fails(smaller):
        return (violation := play(smaller).violation) and violation.check == check

    small = shrink(scenario, fails)
    return "\n".join([*trace.lines(play(small), limit), "", small.literal()])
