"""`nicbus check`: odd nodes, and the classes, pools, claims, Services and pods in trouble."""

import argparse
from typing import NamedTuple

from nicbus.base.errors import Fatal
from nicbus.base.text import count
from nicbus_cli.cluster import command, comparison
from nicbus_cli.cluster.findings import Finding
from nicbus_cli.cluster.reader import INSTANCE_TYPE, Cluster


class Result(NamedTuple):
    #: How many nodes were compared.
    nodes: int
    #: What is wrong.
    findings: list[Finding]

    def as_json(self) -> dict[str, object]:
        return self._asdict() | {"findings": [finding._asdict() for finding in self.findings]}


async def _check(cluster: Cluster, options: argparse.Namespace) -> int:
    findings, nodes = await comparison.compare(cluster, options.selector, options.group_by)
    if not nodes and not findings:
        raise Fatal("no such node has nicbus's pod or its devices")
    if options.output == "json":
        command.print_json(Result(nodes, findings).as_json())
        return int(bool(findings))
    if findings:
        command.print_table(("NODE", "DEVICE", "CHECK", "FINDING"), findings)
    odd_nodes = {finding.node for finding in findings} - {""}
    where = f", on {len(odd_nodes)}" if odd_nodes else ""
    print(f"{count(nodes, 'node')} compared: {count(len(findings), 'finding')}{where}")
    return int(bool(findings))


def build_parser() -> argparse.ArgumentParser:
    description = (
        "Compare the nodes' devices and name the odd ones. Also name invalid classes, full pools, "
        "claims that no node could meet, addresses that dead nodes hold, Services and policies "
        "that are wrong, and pods that would be refused at their next start. Exits with 1 on a "
        "finding."
    )
    parser = command.make_parser("check", description, "wide", "json")
    #: @flag --selector: The checks `class`, `controller`, `orphaned`, `policy`, `pool`, `request`
    #: and `service` are then left out.
    parser.add_argument("-l", "--selector", default="", help="only the nodes with these labels")
    parser.add_argument(
        "--group-by",
        default=INSTANCE_TYPE,
        metavar="LABEL",
        help="peers have the same value of this label (%(default)s), or else the same kinds of NIC",
    )
    return parser


#: @exit 0: It found nothing.
#: @exit 1: It has a finding.
#: @exit 2: The usage is wrong, the cluster can't be read, or no node has nicbus.
def main(argv: list[str]) -> int:
    return command.run(_check, build_parser().parse_args(argv), "check")
