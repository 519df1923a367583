"""`nicbus explain`: why a pod or a workload waits and what to do, or what its interfaces are."""

import argparse
import functools

from nicbus.kube.names import is_dns_subdomain
from nicbus_cli.cluster import command, connections, explanation, service, workloads
from nicbus_cli.cluster.answer import Explainer
from nicbus_cli.cluster.reader import Cluster

# Each kind's spellings, less the plural. The first is the one that help shows.
KINDS: dict[str, Explainer] = {
    "pod po": explanation.of_pod,
    "claim resourceclaim": explanation.of_claim,
    "service svc": service.explain,
    "job": workloads.JOB.explain,
    "deployment deploy": workloads.DEPLOYMENT.explain,
    "statefulset sts": workloads.STATEFUL_SET.explain,
    "daemonset ds": workloads.DAEMON_SET.explain,
}
_NAMES = [spellings.split()[0] for spellings in KINDS]
_BY_SPELLING = {
    word + ending: explainer
    for spellings, explainer in KINDS.items()
    for word in spellings.split()
    for ending in ("", "s")
}
_GROUPS = ("resource.k8s.io", "apps", "batch")  # As `kubectl get -o name` adds them.


async def _explain(cluster: Cluster, options: argparse.Namespace) -> int:
    explainer = _BY_SPELLING[options.kind]
    if options.to:
        explainer = functools.partial(connections.explain, to=options.to)
    answer = await explainer(cluster, options.namespace, options.name)
    if options.output == "json":
        command.print_json(answer._asdict())
    else:
        answer.show(wide=options.output == "wide")
    return 0


def build_parser() -> argparse.ArgumentParser:
    description = "Say why a pod or a workload waits and what to do, or show its interfaces."
    parser = command.make_parser("explain", description, "wide", "json")
    parser.add_argument("what", metavar="KIND/NAME", help=f"KIND is one of {', '.join(_NAMES)}")
    parser.add_argument("name", nargs="?", help=argparse.SUPPRESS)  # As in `explain pod NAME`.
    #: @flag --to: The port is a number or one of that pod's port names, and the protocol is TCP by
    #: default. No packet is sent. You must be able to list MultiNetworkPolicies in both namespaces.
    parser.add_argument(
        "--to",
        type=connections.target,
        metavar=connections.FORM,
        help="say whether network policies let the pod connect to this one",
    )
    return parser


#: It evaluates selectors itself, and says so if one uses a function that only Kubernetes has. It
#: knows a pod's node selector, node affinity and tolerations. For any other cause, such as too
#: little CPU, it quotes the scheduler.
#:
#: For a workload it looks at up to 20 pods, those in trouble first, and at 3 that have no node. It
#: also says why pods have not been made, as under a quota. For a Service it says why each pod is or
#: is not an endpoint. It shows up to 20 pods that are not selected, or all with `-o wide`.
#: @exit 0: It gave an answer, even if the pod waits or the connection is denied.
#: @exit 2: The usage is wrong, or the object can't be read.
def main(argv: list[str]) -> int:
    parser = build_parser()
    options = parser.parse_intermixed_args(argv)
    words = list(filter(None, [options.what, options.name]))
    kind, _, options.name = "/".join(words).rpartition("/")
    options.kind, _, group = (kind.lower() or "pod").partition(".")
    is_known = options.kind in _BY_SPELLING and group in ("", *_GROUPS)
    if not is_known or not is_dns_subdomain(options.name):
        parser.error(
            f"{' '.join(words)!r} is not one pod/NAME or the like: use {', '.join(_NAMES)}"
        )
    if options.to and _BY_SPELLING[options.kind] is not explanation.of_pod:
        parser.error("--to is for a pod: use pod/NAME --to pod/NAME:PORT")
    return command.run(_explain, options, "explain")
