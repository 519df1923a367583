"""`nicbus test`."""

import argparse
import asyncio
import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import Callable

from nicbus.base.errors import Fatal
from nicbus.base.text import count
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import timestamp
from nicbus_cli.cluster import command
from nicbus_cli.cluster.reader import Cluster
from nicbus_cli.fabric import images, output, page, report_json, suite, survey
from nicbus_cli.fabric.model import FAILED_TEST, Check, Report
from nicbus_cli.fabric.rounds import ALL_PAIRS_UP_TO
from nicbus_cli.fabric.session import Progress
from nicbus_cli.fabric.taints import Taints
from nicbus_cli.fabric.workload import Workload

_STATUS = {"passed": 0, "failed": 1, "incomplete": 2}
_BAR_WIDTH = 30


def _whole(low: int, high: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (re.fullmatch("[0-9]{1,9}", text) and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high}")
        return int(text)

    return read


def _gbps(text: str) -> float:
    if not (match := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]+)?)([MGT])", text.upper())):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not bits per second with M, G or T, as in 350G"
        )
    return float(match[1]) * {"M": 0.001, "G": 1, "T": 1000}[match[2]]


#: @flag --selector: Cordoned and tainted nodes are tested too. Name the nodes when you accept a
#: cluster, or one whose NICs are all missing may be overlooked.
#: @flag --output: In `junit`, an untested link is an error. `html` is one offline file with a heat
#: map for each rail.
#: @flag --all-pairs: In a sample each node has at least three peers, and each two switches of a
#: rail have two pairs between them.
#: @flag --probe-image: It is needed where nicbus runs without its pod.
#: @flag --taint: It makes a DeviceTaintRule for each device of a `link`, `cables`, `node` or
#: `switch` finding, which `kubectl get devicetaintrules` lists. A later run of the class removes
#: the rule once the link passes. Kubernetes 1.34 needs the gate `DRADeviceTaints` and
#: `--runtime-config=resource.k8s.io/v1alpha3`.
#: @variable NICBUS_PROBE_IMAGE: The default of `nicbus test --probe-image`.
def build_parser() -> argparse.ArgumentParser:
    parser = command.make_parser(
        "test",
        "Claim a class's devices on each node, probe each rail, and name what is wrong. Exits with "
        "0 if all passed, 1 on a finding, and 2 if something could not be tested.",
        *("json", "junit", "html"),
    )
    add, defaults = parser.add_argument, suite.Options()
    add("device_class", metavar="CLASS", type=command.name, help="a DeviceClass")
    add(
        "-l",
        "--selector",
        default="",
        help="the nodes' labels; by default all that offer the class",
    )
    add("--all-pairs", action="store_true", help=f"do not sample past {ALL_PAIRS_UP_TO} nodes")
    add(
        "--packets",
        type=_whole(1, 10_000),
        default=defaults.packets,
        metavar="N",
        help="round trips for each pair, rail and family (%(default)s)",
    )
    add(
        "--across-rails",
        nargs="?",
        const="reach",
        choices=("reach", "isolated"),
        help="check that the rails reach each other, or that they do not",
    )
    add("--bandwidth", action="store_true", help="measure TCP's throughput with iperf3")
    add("--rdma", action="store_true", help="measure RDMA's throughput with perftest's ib_write_bw")
    add("--image", default="", help="an image with those programs, sh and timeout")
    add(
        "--min-bandwidth",
        type=_gbps,
        metavar="RATE",
        help="the least throughput that passes, as in 350G",
    )
    add(
        "--duration",
        type=_whole(1, 600),
        default=defaults.duration_s,
        metavar="SECONDS",
        help="the length of each measurement of throughput (%(default)s)",
    )
    add(
        "--probe-image",
        default=os.environ.get("NICBUS_PROBE_IMAGE", ""),
        metavar="IMAGE",
        help="an image with Python 3.11; by default $NICBUS_PROBE_IMAGE, or else nicbus's own",
    )
    add(
        "--start-timeout",
        type=_whole(1, 3600),
        default=90,
        metavar="SECONDS",
        help="give up on the pods that wait once none has started for so long (%(default)s)",
    )
    tainting = parser.add_mutually_exclusive_group().add_argument
    tainting("--taint", action="store_true", help="keep jobs off the links that are blamed")
    tainting("--untaint", action="store_true", help="only lift those taints, and test nothing")
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    parser = build_parser()
    options = parser.parse_args(argv)
    if bool(options.image) != (measures := options.bandwidth or options.rdma):
        parser.error("--bandwidth and --rdma need --image, which is only for them")
    if options.min_bandwidth is not None and not measures:
        parser.error("--min-bandwidth needs --bandwidth or --rdma")
    if options.untaint and options.output:
        parser.error("--untaint tests nothing, so there is no report for -o")
    return options


class _Progress:
    """A bar on a terminal, and elsewhere a line for each step."""

    def __init__(self) -> None:
        self._title = ""

    def __call__(self, title: str, done: int, total: int) -> None:
        with contextlib.suppress(OSError):  # The terminal may have gone, and the removal goes on.
            if sys.stderr.isatty():
                bar = ("#" * (_BAR_WIDTH * done // max(total, 1))).ljust(_BAR_WIDTH, ".")
                line = f"{title:<17} [{bar}] {done}/{total}" if done < total else ""
                print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
            elif title != self._title:
                unit = "pod" if title.endswith("pods") else "round"
                print(f"{title}: {count(total, unit)}", file=sys.stderr, flush=True)
        self._title = title


def _allow_many_connections() -> None:
    """Each pod has one, and a laptop's usual limit is 256 files."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource  # Windows has no such limit, and no such module.

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _end_as_on_ctrl_c() -> None:
    """Have `kill` and a closed terminal cancel the run too, so that it removes its pods."""
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGTERM, signal.SIGHUP) if sys.platform != "win32" else ():
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)


async def _untaint(cluster: Cluster, options: argparse.Namespace) -> int:
    taints = Taints(cluster, options.device_class)
    await taints.read(is_required=True)
    nodes = None
    if options.selector:
        nodes = {node.metadata.name for node in await cluster.nodes(options.selector)}
    print(f"Lifted {FAILED_TEST} from {count(await taints.lift_all(nodes), 'device')}.")
    return 0


async def measure(
    cluster: Cluster, options: argparse.Namespace, progress: Progress
) -> tuple[Report, survey.Survey]:
    name, started_at = options.device_class, time.time()
    throughput = (Check.TCP,) * options.bandwidth + (Check.RDMA,) * options.rdma
    plan = await survey.take(cluster, name, options.selector, needs_quiet=bool(throughput))
    probers = await images.for_probers(cluster, plan.to_claim, options.probe_image)
    tools = {"tools": options.image, "has_rdma": options.rdma}
    all_images = {node: own._replace(**tools) for node, own in probers.items()}
    report = Report(name, plan.rails, plan.links, [], plan.findings, plan.untested, plan.notes)
    checks = suite.Options(
        options.packets,
        options.all_pairs,
        options.across_rails,
        throughput,
        options.duration,
        options.min_bandwidth or 0.0,
    )
    async with Workload(cluster, name, progress) as workload:
        pods = await workload.start(plan, all_images, options.start_timeout)
        await suite.run(report, pods, plan.faults, checks, progress)
    report.untested.sort(key=lambda entry: command.natural(entry.where))
    report.started_at, report.seconds = timestamp(started_at), time.time() - started_at
    return report, plan


async def _test(cluster: Cluster, options: argparse.Namespace) -> int:
    _end_as_on_ctrl_c()
    taints = Taints(cluster, options.device_class)
    await taints.read(is_required=options.taint)
    report, plan = await measure(cluster, options, _Progress())
    try:
        if lifted := await taints.lift_passed(report, plan.devices):
            report.notes.append(f"Lifted {FAILED_TEST} from {count(lifted, 'device')} that passed.")
        if options.taint and (added := await taints.add(report, plan.devices)):
            report.notes.append(f"Tainted {count(added, 'device')} with {FAILED_TEST}.")
    except ApiError as error:
        raise Fatal(f"the taints could not be changed: {error}") from None
    finally:
        _print(report, options.output)
    return _STATUS[report.verdict]


def _print(report: Report, form: str | None) -> None:
    if form is None:
        output.print_text(report)
        return
    if form == "json":
        command.print_json(report_json.as_json(report))
    else:
        print(page.render(report) if form == "html" else output.as_junit(report))
    command.say(output.summary(report))


#: A rail is the link of one name on each node. Links with other names are matched in PCI order, and
#: one VF of each PF is tested. The probes are UDP on port 9179, bound to the link. A class that
#: gives no address is probed by IPv6 link-local addresses. Round-trip times are reported and not
#: judged.
#:
#: Each node gets a claim and a pod, named `nicbus-test-*`, in the namespace of `-n`. They are
#: removed at the end, or about a minute after a run is killed. The pods meet the `restricted` Pod
#: Security level, except that `--rdma` runs as root with `IPC_LOCK`. If nicbus's image needs a pull
#: secret, use nicbus's namespace. Besides reading the cluster, you must be able to watch
#: ResourceSlices and Events, to create, watch and delete pods and claims, to create, patch and
#: delete Jobs, and to use `pods/attach`.
#:
#: A node is *untested* if it is not ready, lacks nicbus or the class's devices, has a device in
#: use, or its pod does not start. So is a link that somebody else has tainted. The test has these
#: limits:
#:
#: - The devices are in use for the whole run, so jobs that arrive wait for it. Network policies
#:   apply to its pods.
#: - Without LLDP, no switch or path is named. With two nodes, both ends of a failed pair are
#:   blamed, and `--taint` taints both.
#: - A pair takes one of several equal-cost paths. So a bad uplink is a cause only *for some pairs*.
#: - Uplinks that are all slow look like oversubscription. Only `--min-bandwidth` finds them.
#: - A bond is probed as a whole, so its further ports are untested. So is a device that is bound to
#:   vfio.
#: - One pod takes all of a node's links, so a class that names its interface needs `{index}` in the
#:   name.
#: @exit 0: Every link was tested and passed.
#: @exit 1: It has a finding.
#: @exit 2: It has none, but something is untested. Or the usage is wrong, or the cluster can't be
#: read.
def main(argv: list[str]) -> int:
    options = parse(argv)
    _allow_many_connections()
    try:
        return command.run(_untaint if options.untaint else _test, options, "test")
    except asyncio.CancelledError:
        return 128 + signal.SIGTERM
