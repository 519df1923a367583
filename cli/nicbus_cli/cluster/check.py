"""`nicbus check`: odd nodes, and the classes, pools, claims, Services and pods in trouble."""

import argparse

from nicbus.base.errors import Fatal
from nicbus.base.text import count
from nicbus_cli.cluster import command, comparison
from nicbus_cli.cluster.reader import INSTANCE_TYPE, Cluster


async def _check(cluster: Cluster, options: argparse.Namespace) -> int:
    findings, nodes = await comparison.compare(cluster, options.selector, options.group_by)
    if not nodes and not findings:
        raise Fatal("no such node has nicbus's pod or its devices")
    if options.output == "json":
        command.print_json(
            {"nodes": nodes, "findings": [finding._asdict() for finding in findings]}
        )
        return int(bool(findings))
    if findings:
        command.print_table(("NODE", "DEVICE", "CHECK", "FINDING"), findings)
    odd_nodes = {finding.node for finding in findings} - {""}
    where = f", on {len(odd_nodes)}" if odd_nodes else ""
    print(f"{count(nodes, 'node')} compared: {count(len(findings), 'finding')}{where}")
    return int(bool(findings))


def main(argv: list[str]) -> int:
    description = (
        "Compare the nodes' devices and name the odd ones. Also name invalid classes, full pools, "
        "claims that no node could meet, addresses that dead nodes hold, Services that are wrong, "
        "and pods that would be refused at their next start. Exits with 1 on a finding."
    )
    parser = command.make_parser("check", description, "wide", "json")
    parser.add_argument("-l", "--selector", default="", help="only the nodes with these labels")
    parser.add_argument(
        "--group-by",
        default=INSTANCE_TYPE,
        metavar="LABEL",
        help="peers have the same value of it (%(default)s); without it, the same kinds of NIC",
    )
    return command.run(_check, parser.parse_args(argv), "check")
