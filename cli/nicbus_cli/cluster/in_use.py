"""`nicbus in-use`: the claims that still need the driver. The chart runs it before a removal."""

import argparse

from nicbus.base.text import count, some
from nicbus_cli.cluster import command
from nicbus_cli.cluster.reader import Cluster

ADVICE = """\
Without nicbus their pods can't finish ending, and their NICs and addresses don't come back.
Delete those pods first, and wait until they are gone. To go on regardless:
  helm upgrade ... --set cleanup=true,forceCleanup=true   takes the devices out of the pods
  helm uninstall ... --no-hooks                           leaves the devices in the pods
After a refused uninstall, Helm upgrades the release again only once it has been rolled back to its
present revision: see docs/guides/upgrade.md."""


async def _report(cluster: Cluster, options: argparse.Namespace) -> int:
    rows = [
        (
            str(claim.metadata),
            some([user.name for user in claim.status.reserved_for]),
            some([f"{result.pool}/{result.device}" for result in claim.results()]),
        )
        for claim in await cluster.claims()
        if claim.results()
        and claim.status.reserved_for
        and options.only_namespace in (None, claim.metadata.namespace)
    ]
    if not rows:
        place = f" in the namespace {options.only_namespace}" if options.only_namespace else ""
        print(f"no dra.net claim is in use{place}")
        return 0
    command.print_table(("CLAIM", "USED BY", "DEVICES"), rows)
    print(f"\nnicbus is not safe to remove, with {count(len(rows), 'claim')} in use.\n{ADVICE}")
    return 1


def build_parser() -> argparse.ArgumentParser:
    description = (
        "List the dra.net claims in use, in all namespaces unless -n names one. Exits with 1 if "
        "there is one."
    )
    return command.make_parser("in-use", description)


#: @exit 0: No claim is in use, so nicbus may be removed.
#: @exit 1: A pod is using a claim.
#: @exit 2: The usage is wrong, or the cluster can't be read.
def main(argv: list[str]) -> int:
    options = build_parser().parse_args(argv)
    options.only_namespace = options.namespace  # The context's does not narrow the list.
    return command.run(_report, options, "in-use")
