"""Times nicbus on a real cluster, and prints one table. See docs/operating/performance.md."""

import argparse
import os
import sys
import time
from pathlib import Path

from bench import devices, pods, waits
from bench.rig import Rig
from bench.size import FULL, SMALL
from bench.table import Table
from nicbus_lab.cluster import Cluster
from nicbus_lab.errors import LabError

# Each scenario, and how many times each driver goes through it.
SCENARIOS = {
    "nics": (pods.whole_nics, 3),
    "children": (pods.children, 2),
    "no-claim": (pods.no_claim, 2),
    "appearing": (devices.appearing, 3),
    "turnover": (pods.turnover, 2),
    "burst": (pods.burst, 3),
    "carrier": (waits.slow_carrier, 3),
    "obstacles": (waits.obstacles, 1),
    "outage": (waits.outage, 1),
    "idle": (devices.idle, 1),
    "start": (waits.starting, 20),
    "routes": (devices.routes, 1),
    "growing": (devices.growing, 1),
    "churn": (devices.churn, 1),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--peer", type=Path, help="a DraNet binary, to take turns with nicbus")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--rounds", type=int, help="in place of each scenario's own number")
    parser.add_argument("--check", action="store_true", help="exit 1 if a row misses its limit")
    parser.add_argument("--small", action="store_true", help="only show that each scenario runs")
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}: use 1 or more")
    if options.small and options.check:
        parser.error("the figures of --small mean nothing, so --check can't judge them")
    if options.peer and not (options.peer.is_file() and os.access(options.peer, os.X_OK)):
        parser.error(f"--peer is {options.peer}, which is not a program")
    table = Table()
    try:
        with Cluster() as cluster:
            peer = options.peer and options.peer.resolve()
            rig = Rig(cluster, peer, SMALL if options.small else FULL)
            for name in options.only:
                scenario, rounds = SCENARIOS[name]
                for turn in range(options.rounds or (1 if options.small else rounds)):
                    print(f"{time.strftime('%X')} {name}, round {turn + 1}", file=sys.stderr)
                    for who in rig.drivers[:: -1 if turn % 2 else 1]:
                        scenario(rig, table, who)
    except LabError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    finally:
        print("\n".join(table.lines()))
    return check(table) if options.check else 0


def check(table: Table) -> int:
    print()
    for name in table.unjudged():
        print(f"not judged, as it needs PEER: {name}")
    misses = table.misses()
    print(
        "\n".join(f"MISS: {miss}" for miss in misses) or "no row that was judged misses its limit"
    )
    return int(bool(misses))


if __name__ == "__main__":
    raise SystemExit(main())
