"""Times nicbus on a real cluster, and prints Markdown. See docs/operating/performance.md."""

import argparse
import os
import platform
import signal
import sys
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

from bench import bursts, devices, pods, schedule, targets, waits
from bench.size import FULL, SMALL
from bench.stage import Stage
from bench.table import Table
from nicbus_lab.cluster import Cluster
from nicbus_lab.errors import LabError

Scenario = Callable[[Stage], schedule.Steps | None]

# Each scenario and its rounds. Those that rest come last, and `idle` last of all.
SCENARIOS: dict[str, tuple[Scenario, int]] = {
    "nics": (pods.whole_nics, 2),
    "children": (pods.children, 2),
    "no-claim": (pods.no_claim, 1),
    "appearing": (devices.appearing, 2),
    "turnover": (pods.turnover, 2),
    "start": (waits.starting, 6),
    "carrier": (waits.slow_carrier, 1),
    "growing": (devices.growing, 1),
    "burst": (bursts.burst, 3),
    "churn": (bursts.churn, 1),
    "routes": (devices.routes, 1),
    "obstacles": (waits.obstacles, 1),
    "outage": (waits.outage, 1),
    "idle": (devices.idle, 1),
}
WHOLE_RUN = [name for name in SCENARIOS if name != "burst"]  # churn gives its rows too.
MAX_FAILED_ROUNDS = 2


def is_program(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.X_OK)):
        return False
    with path.open("rb") as file:
        return file.read(4).startswith((b"\x7fELF", b"#!"))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--peer", type=Path, help="a DraNet binary, to take turns with nicbus")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=WHOLE_RUN)
    parser.add_argument("--rounds", type=int, help="in place of each scenario's own number")
    parser.add_argument("--check", action="store_true", help="exit 1 if a row misses its limit")
    parser.add_argument("--small", action="store_true", help="only show that each scenario runs")
    options = parser.parse_args()
    if options.rounds is not None and options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}: use 1 or more")
    if options.small and options.check:
        parser.error("the figures of --small mean nothing, so --check can't judge them")
    if options.peer and not is_program(options.peer):
        parser.error(f"--peer is {options.peer}, which is not a program")
    return options


def play(stage: Stage, name: str, rounds: int, failed: list[str]) -> schedule.Steps:
    """A round that fails is added to `failed`, and costs no other its rows."""
    for stage.round in range(rounds):
        try:
            yield from SCENARIOS[name][0](stage) or ()
        except Exception:
            schedule.say_failed(name)
            failed.append(name)
            if failed.count(name) == MAX_FAILED_ROUNDS:
                return


def python() -> str:
    """The services run on the benchmark's own Python."""
    build = sysconfig.get_config_var("CONFIG_ARGS") or ""
    if Path(sys.executable).resolve().parent == Path("/usr/bin"):
        return f"the distribution's Python {platform.python_version()}"
    how = "with" if "--enable-optimizations" in build else "without"
    return f"Python {platform.python_version()}, built {how} profile-guided optimisation"


def machine() -> str:
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    kernel = ".".join(platform.release().split(".")[:2])
    cores = f"{len(os.sched_getaffinity(0))} {platform.machine()} cores"
    return f"On {cores}, with {system}, Linux {kernel} and {python()}."


def main() -> int:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The rows so far are printed.
    table, began_at = Table(targets.MAIN), time.monotonic()
    failed: list[str] = []
    try:
        with Cluster(nodes=2) as cluster:
            peer = options.peer and options.peer.resolve()
            stage = Stage(cluster, peer, SMALL if options.small else FULL, table)
            rounds = options.rounds or int(options.small)
            schedule.run(
                {
                    name: play(stage, name, rounds or own_rounds, failed)
                    for name, (_, own_rounds) in SCENARIOS.items()
                    if name in options.only
                }
            )
    except LabError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("bench: interrupted", file=sys.stderr)
        return 130
    finally:
        schedule.say(f"in all {time.monotonic() - began_at:.0f} s")
        print(machine(), "", *table.lines(), sep="\n")
    if options.small:
        print("\nThese figures mean nothing: --small only shows that each scenario runs.")
    has_missed = options.check and check(table)
    for name in dict.fromkeys(failed):
        print(f"FAILED: {name}, whose rows are missing or short of samples")
    return int(bool(has_missed or failed))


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
