"""`nicbus explain`: why a pod waits and what to do, or what its interfaces are."""

import argparse

from nicbus.base.text import escape
from nicbus.kube.names import is_dns_subdomain
from nicbus_cli.cluster import command, explanation
from nicbus_cli.cluster.reader import Cluster

_KINDS = {
    **dict.fromkeys(("pod", "pods", "po"), explanation.of_pod),
    **dict.fromkeys(("claim", "claims", "resourceclaim", "resourceclaims"), explanation.of_claim),
}
_COLUMNS = ("request", "interface", "addresses", "link", "rdma", "speed", "switch", "port")
_WIDE = ("mac", "claim", "device", "pci")


async def _explain(cluster: Cluster, options: argparse.Namespace) -> int:
    answer = await _KINDS[options.kind](cluster, options.namespace, options.name)
    if options.output == "json":
        command.print_json(answer._asdict())
        return 0
    print(*map(escape, (answer.summary, *answer.reasons)), sep="\n")
    columns = [*_COLUMNS, *(_WIDE if options.output == "wide" else ())]
    if columns := [key for key in columns if any(row[key] for row in answer.interfaces)]:
        rows = [[row[key] for key in columns] for row in answer.interfaces]
        command.print_table([key.upper() for key in columns], rows)
    return 0


def main(argv: list[str]) -> int:
    description = (
        "Say why a pod or a claim waits and what to do, or show a running pod's interfaces."
    )
    parser = command.make_parser("explain", description, "wide", "json")
    parser.add_argument("what", metavar="pod/NAME|claim/NAME")
    parser.add_argument("name", nargs="?", help=argparse.SUPPRESS)  # As in `explain pod NAME`.
    options = parser.parse_intermixed_args(argv)
    words = list(filter(None, [options.what, options.name]))
    kind, _, options.name = "/".join(words).rpartition("/")
    options.kind = kind.lower().removesuffix(".resource.k8s.io") or "pod"
    if options.kind not in _KINDS or not is_dns_subdomain(options.name):
        parser.error(f"{' '.join(words)!r} is not one pod/NAME or claim/NAME")
    return command.run(_explain, options, "explain")
