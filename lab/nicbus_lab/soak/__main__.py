"""`make soak`: pod churn under faults on a throwaway cluster. Exits 1 if a promise is broken."""

import argparse
import shutil
import sys
from pathlib import Path

from nicbus_lab.cli import say
from nicbus_lab.cluster import Cluster
from nicbus_lab.errors import LabError
from nicbus_lab.signals import interruptible
from nicbus_lab.soak.run import soak
from nicbus_lab.soak.scene import MAX_SLOTS, Broken, Plan

OPTIONS = {
    "seed": "decides each slot's pods, and the order of the faults and changes",
    "pods": "how many pods must start",
    "faults": "how many faults",
    "changes": "how many changes the operator makes to links and classes",
    "slots": f"how many pods are in flight, up to {MAX_SLOTS}",
    "minutes": "no pod is created after this time",
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    for name, text in OPTIONS.items():
        default = getattr(Plan, name)
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{text} ({default})")
    parser.add_argument("--logs", type=Path, default="build/soak", help="where the node's logs go")
    parser.add_argument(
        "--sync-frequency", type=int, default=3, help="seconds until the kubelet retries a pod (3)"
    )
    args = vars(parser.parse_args())
    logs, sync_frequency_s = args.pop("logs"), args.pop("sync_frequency")
    plan = Plan(**args)
    if not 0 < plan.slots <= MAX_SLOTS or min(plan.pods, plan.minutes) < 1 or plan.faults < 0:
        parser.error(f"use 1 to {MAX_SLOTS} slots, at least 1 pod and minute, and 0 or more faults")
    if plan.changes < 0:
        parser.error("use 0 or more --changes")
    if sync_frequency_s < 1:
        parser.error("use a --sync-frequency of 1 or more")
    try:
        with interruptible(), Cluster(sync_frequency_s=sync_frequency_s, progress=say) as cluster:
            logs /= cluster.folder.name
            try:
                outcome = soak(cluster, plan, say)
            finally:
                shutil.copytree(cluster.nodes[0].folder / "logs", logs, dirs_exist_ok=True)
                say(f"the node's logs are in {logs}")
    except (LabError, Broken) as error:
        print(f"soak: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    say("\n".join(outcome.lines()))
    return int(bool(outcome.scene.broken))


if __name__ == "__main__":
    raise SystemExit(main())
