"""`nicbus get`: the cluster's devices, claims, addresses, pools or nodes."""

import argparse
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from nicbus.base.errors import Fatal
from nicbus.base.text import some
from nicbus_cli.cluster import command, pool_table, tables
from nicbus_cli.cluster.reader import Cluster
from nicbus_cli.cluster.rows import Row
from nicbus_cli.cluster.tables import Scope


class Kind(NamedTuple):
    read: Callable[[Cluster, Scope], Awaitable[Sequence[Row]]]
    columns: str  # Each is a key of the row or an attribute, after its heading if that differs.
    wide: str
    is_namespaced: bool = False


KINDS = {
    "devices": Kind(
        tables.devices,
        "node name link shared used-by=usedBy faults",
        "type speed mtu rdma=rdmaDevice pci=pciAddress firmware switch port=switchPort",
    ),
    "claims": Kind(
        tables.claims,
        "name state pods node interfaces addresses networks class-changed=classChanged",
        "devices faults",
        is_namespaced=True,
    ),
    "addresses": Kind(
        tables.addresses,
        "address=name source state claim pods node network",
        "interface mac lock",
        is_namespaced=True,
    ),
    "pools": Kind(
        pool_table.pools,
        "network=name range size used kept orphaned free waiting state",
        "subnet classes waiting-pods=waitingPods",
    ),
    "nodes": Kind(tables.nodes, "name ready devices free unhealthy claims faults", "pod switches"),
}
_SPELLINGS = {word: kind for kind in KINDS for word in (kind, kind[:-1], kind.removesuffix("es"))}
_SPELLINGS |= dict.fromkeys(("resourceclaim", "resourceclaims"), "claims")


def _cell(row: Row, key: str) -> str:
    match value := row.get(key, row.get("attributes", {}).get(f"dra.net/{key}", "")):
        case None:
            return "?"
        case bool():
            return "yes" if value else "no"
        case list():
            return some(value).replace(", ", ",")
    return str(value)


def _columns(name: str, options: argparse.Namespace) -> list[str]:
    kind = KINDS[name]
    columns = kind.columns.split()
    if kind.is_namespaced and options.all_namespaces:
        columns.insert(0, "namespace")
    if options.output == "wide":
        columns += kind.wide.split()
    elif options.unhealthy and name == "claims":
        columns.append("faults")
    return columns


async def _get(cluster: Cluster, options: argparse.Namespace) -> int:
    kind = KINDS[name := _SPELLINGS[options.kind]]
    namespace = "" if options.all_namespaces or not kind.is_namespaced else options.namespace
    rows = await kind.read(cluster, Scope(namespace, options.selector, options.node))
    if options.node and not rows:
        names = [node.metadata.name for node in await cluster.if_allowed("nodes", cluster.nodes())]
        if names and options.node not in names:
            raise Fatal(f"there is no node {options.node}")
    if options.names:
        rows = [row for row in rows if {row["name"], row.get("link")} & set(options.names)]
    missing = set(options.names).difference(*((row["name"], row.get("link")) for row in rows))
    rows = [row for row in rows if not (options.unhealthy and row["healthy"])]
    columns = _columns(name, options)
    if options.output == "json":
        command.print_json({"items": rows})
    elif rows:
        keys = [column.rpartition("=")[2] for column in columns]
        header = [column.partition("=")[0].upper() for column in columns]
        cells = [[_cell(row, key) for key in keys] for row in rows]
        command.print_table(() if options.no_headers else header, cells)
    elif not missing:
        where = f" in namespace {namespace}" if namespace else ""
        which = f"unhealthy {name}" if options.unhealthy else name
        command.say(f"No {which} found{where}.")
    if missing:
        command.say(f"nicbus get: not among the {name}: {', '.join(sorted(missing))}")
    return int(bool(missing))


def build_parser() -> argparse.ArgumentParser:
    parser = command.make_parser("get", "List what nicbus has in the cluster.", "wide", "json")
    parser.add_argument("kind", metavar="|".join(KINDS), help="what to list")
    #: @flag names: A device may also be named by its link. A pool is named by its network.
    parser.add_argument("names", nargs="*", metavar="NAME", help="only those with these names")
    parser.add_argument(
        "-A",
        "--all-namespaces",
        action="store_true",
        help="the claims or addresses of every namespace",
    )
    parser.add_argument(
        "-l", "--selector", default="", help="labels of the claims, the nodes or the pools' classes"
    )
    #: @flag --node: It is not for pools, which span the nodes.
    parser.add_argument("--node", type=command.name, help="only those on this node")
    parser.add_argument("--unhealthy", action="store_true", help="only those with a fault")
    parser.add_argument(
        "--no-headers", action="store_true", help="leave out the table's first line"
    )
    return parser


#: The table's columns are the JSON fields below, and `-o wide` adds more of them. `-o json` prints
#: `{"items": [...]}`. `get pools` has a row for each range of each network. It must be able to read
#: the classes, the IPAddresses and all namespaces' claims.
#: @exit 0: It listed what there is, which may be nothing.
#: @exit 1: A name that you gave was not found.
#: @exit 2: The usage is wrong, or the cluster can't be read.
def main(argv: list[str]) -> int:
    parser = build_parser()
    options = parser.parse_intermixed_args(argv)
    options.kind, *named = options.kind.lower().split("/", 1)
    options.names += named
    if options.kind not in _SPELLINGS:
        parser.error(f"there are no {options.kind!r} to get: use {', '.join(KINDS)}")
    if options.node and _SPELLINGS[options.kind] == "pools":
        parser.error("a pool spans the nodes: for one node's part, use `get addresses --node`")
    options.node = options.node or ""
    return command.run(_get, options, "get")
