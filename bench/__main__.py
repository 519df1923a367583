"""Times nicbus on the lab's real cluster, and prints one table. See docs/performance.md."""

import argparse
import os
import sys
import time
from pathlib import Path

from bench import devices, pods
from bench.rig import Rig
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
    "idle": (devices.idle, 1),
    "start": (devices.starting, 7),
    "growing": (devices.growing, 1),
    "churn": (devices.churn, 1),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--peer", type=Path, help="a DraNet binary, to take turns with nicbus")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--rounds", type=int, help="in place of each scenario's own number")
    options = parser.parse_args()
    if options.peer and not (options.peer.is_file() and os.access(options.peer, os.X_OK)):
        parser.error(f"--peer is {options.peer}, which is not a program")
    table = Table()
    try:
        with Cluster() as cluster:
            rig = Rig(cluster, options.peer and options.peer.resolve())
            for name in options.only:
                scenario, rounds = SCENARIOS[name]
                for turn in range(options.rounds or rounds):
                    print(f"{time.strftime('%X')} {name}, round {turn + 1}", file=sys.stderr)
                    for who in rig.drivers[:: -1 if turn % 2 else 1]:
                        scenario(rig, table, who)
    except LabError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    finally:
        print("\n".join(table.lines()))
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
