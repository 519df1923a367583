"""Run the plugin, the controller and netagent's claim logic against models, under random faults."""

import argparse
import collections
import json
import os
import sys
import time

from tests.sim import generate, run, trace
from tests.sim.world import World


def count(text):
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def parse():
    parser = argparse.ArgumentParser(prog="make sim", description=__doc__)
    add = parser.add_argument
    add("--seed", type=count, default=1, help="the same seed gives the same run (1)")
    add("--pods", type=count, default=100_000, help="how many pods must start (100000)")
    add("--faults", type=count, default=10_000, help="how many faults must strike (10000)")
    add("--workers", type=count, default=0, help="how many processes to use (one for each core)")
    add("--keep-going", action="store_true", help="show one case of each check that fails")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--episode", type=count, help="show the whole trace of the episode with this number")
    add("--calls", help="write each pod's calls to this file, as lines of JSON")
    args = parser.parse_args()
    try:  # Only now, so that a bad option empties no file.
        args.calls = args.calls and argparse.FileType("w")(args.calls)
    except argparse.ArgumentTypeError as error:
        parser.error(f"argument --calls: {error}")
    return args


def show_episode(scenario):
    world = World(scenario).play()
    print(*trace.lines(world), "", scenario.literal(), sep="\n")
    return int(world.violation is not None)


def main(args):
    rate = args.faults / max(args.pods, 1)
    if args.episode is not None:
        return show_episode(generate.scenario(args.episode, rate))
    began_at, total, failed = time.monotonic(), collections.Counter(), {}
    workers = args.workers or len(os.sched_getaffinity(0))
    with args.calls or open(os.devnull, "w") as calls:
        for result in run.episodes(
            args.seed, args.pods, args.faults, workers=workers, with_calls=bool(args.calls)
        ):
            total += result.counts
            calls.writelines(json.dumps(lines) + "\n" for lines in result.calls)
            if result.violation:
                failed.setdefault(result.violation.check, []).append(result.seed)
                if not args.keep_going:
                    break
    took_s = time.monotonic() - began_at
    for check, seeds in failed.items():
        print(f"\nBROKEN in episode {seeds[0]} and {len(seeds) - 1} more: {check}\n", flush=True)
        print(run.explain(generate.scenario(seeds[0], rate)), end="\n\n")
    for name, number in sorted(total.items()):
        print(f"{number:>12,} {name}")
    for check, seeds in failed.items():
        print(f"{len(seeds):>12,} broken: {check}")
    print(f"seed {args.seed} {'FAILED' if failed else 'passed'} in {took_s:.0f} s")
    return int(bool(failed))


if __name__ == "__main__":
    arguments = parse()
    if os.environ.get("PYTHONHASHSEED") != "0":  # The order of a set must be the same each time.
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main(arguments))
