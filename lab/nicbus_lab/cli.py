"""`nicbus lab`: start, enter and stop a throwaway cluster."""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from nicbus_lab import (
    cache,
    containerd2,
    dns,
    guest_exec,
    guest_image,
    image,
    network_policy,
    probe_image,
    programs,
)
from nicbus_lab.cluster import MAX_NODES, MAX_VM_NODES, Cluster
from nicbus_lab.controller import Controller
from nicbus_lab.errors import LabError
from nicbus_lab.folder import remove_if_unheld
from nicbus_lab.guest import Guest
from nicbus_lab.lab import check_machine, folder_of
from nicbus_lab.machine import enter_command
from nicbus_lab.signals import interruptible
from nicbus_lab.vm_node import VmNode
from nicbus_lab.wait import wait_for

READY = "the lab is up"
Command = Callable[[argparse.Namespace], int]


def say(message: str) -> None:
    with suppress(BrokenPipeError):  # `up` has returned, and left this process running
        print(message, flush=True)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="nicbus lab", description=__doc__)
    commands = top.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: Command, text: str, named: bool = True) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text)
        command.set_defaults(run=run)
        if named:
            command.add_argument("--name", default="lab", help="which lab (default: lab)")
        return command

    fetch = add("setup", setup, "fetch the programs; `up` does so when it must", named=False)
    fetch.add_argument("--guest", action="store_true", help="QEMU and the guest's kernel too")
    fetch.add_argument("--containerd2", action="store_true", help="build containerd 2 too")
    start = add("up", up, "start a cluster, and return when its nodes are Ready")
    start.add_argument("--nodes", type=int, default=1, help="how many kubelets (default: 1)")
    start.add_argument(
        "--vm-nodes", type=int, default=0, help="more, each a QEMU guest (default: 0)"
    )
    start.add_argument("--nics", type=int, default=2, help="NICs data0... on each (default: 2)")
    start.add_argument("--no-feature-gates", action="store_true", help="optional DRA features off")
    start.add_argument(
        "--sync-frequency", type=int, metavar="SECONDS", help="the kubelet's retry time"
    )
    start.add_argument("--containerd2", action="store_true", help="run containerd 2, not 1.7")
    start.add_argument("--no-controller", action="store_true", help="leave out nicbus's controller")
    start.add_argument("--foreground", action="store_true", help="stay, until Ctrl-C or SIGTERM")
    enter = add("exec", execute, "run a command on a node, with kubectl, helm and ctr on PATH")
    enter.add_argument("--node", help="node1 (the default), vm1..., control-plane or switch")
    enter.add_argument("command", nargs=argparse.REMAINDER)
    add("down", down, "stop a lab and remove all of it")
    boot = add("guest", guest, "run a command in a fresh QEMU guest", named=False)
    boot.add_argument("command", nargs=argparse.REMAINDER)
    return top


def setup(args: argparse.Namespace) -> int:
    programs.require(programs.ALL, say)
    image.archive()
    probe_image.archive()
    if args.guest:
        guest_image.require(say)
    if args.containerd2:
        containerd2.require(say)
    say(f"the lab's programs are in {cache.bin_dir()}")
    return 0


def up(args: argparse.Namespace) -> int:
    check_machine()
    if not 0 <= args.nodes <= MAX_NODES:
        raise LabError(f"--nodes is {args.nodes}: use 0 to {MAX_NODES}")
    if not 0 <= args.vm_nodes <= MAX_VM_NODES:
        raise LabError(f"--vm-nodes is {args.vm_nodes}: use 0 to {MAX_VM_NODES}")
    if not 0 <= args.nics <= 1000 // max(args.nodes, 1):
        raise LabError(f"--nics is {args.nics}: the switch takes 0 to 1000 NICs in all")
    if args.sync_frequency is not None and args.sync_frequency < 1:
        raise LabError(f"--sync-frequency is {args.sync_frequency}: use 1 or more seconds")
    return hold(args) if args.foreground else detach(args.argv)


def hold(args: argparse.Namespace) -> int:
    with (
        interruptible(),
        Cluster(
            args.name,
            args.nodes,
            containerd2=args.containerd2,
            vm_nodes=args.vm_nodes,
            feature_gates=not args.no_feature_gates,
            sync_frequency_s=args.sync_frequency,
            progress=say,
        ) as cluster,
    ):
        (cluster.folder / "owner").write_text(str(os.getpid()))
        if cluster.nodes:
            dns.start(cluster.control_plane)
            network_policy.install_crd(cluster.api)
        for node in cluster.nodes:
            if not isinstance(node, VmNode):
                node.add_nics([f"data{index}" for index in range(args.nics)])
        if not args.no_controller:
            say("starting nicbus's controller")
            Controller(cluster).start()
        option = "" if args.name == "lab" else f" --name {args.name}"
        say(f"{READY}: try `nicbus lab exec{option} kubectl get nodes`")
        with suppress(KeyboardInterrupt):
            while True:
                signal.pause()
    return 0


def detach(argv: list[str]) -> int:
    """Leave a `--foreground` run behind to own the lab."""
    owner = subprocess.Popen(
        [sys.executable, "-P", "-m", "nicbus_cli", "lab", *argv, "--foreground"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    assert owner.stdout
    try:
        with interruptible():
            for line in owner.stdout:
                failed = line.startswith("nicbus lab:")
                print(line, end="", flush=True, file=sys.stderr if failed else sys.stdout)
                if line.startswith(READY):
                    return 0
    except BaseException:
        owner.terminate()
        owner.wait()
        raise
    return owner.wait()


def command_of(args: argparse.Namespace) -> list[str]:
    return list(args.command[1:] if args.command[:1] == ["--"] else args.command)


def execute(args: argparse.Namespace) -> int:
    check_machine()
    folder = folder_of(args.name)
    if remove_if_unheld(folder):
        raise LabError(f"the lab {args.name} is not up: start it with `nicbus lab up`")
    pids = {file.parent.name: int(file.read_text()) for file in folder.glob("*/pid")}
    args.node = args.node or ("node1" if "node1" in pids else "control-plane")
    if args.node not in pids:
        raise LabError(f"--node is {args.node!r}: use one of {', '.join(sorted(pids))}")
    argv = command_of(args) or [os.environ.get("SHELL", "sh")]
    # Whatever is run here finds this cluster. nicbus probes no cloud, and offers the veths.
    env = cache.environment() | {
        "KUBECONFIG": str(folder / "kubeconfig"),
        "KUBECACHEDIR": str(folder / "cache"),
        "HELM_CACHE_HOME": str(folder / "cache"),
        "NICBUS_KUBECONFIG": str(folder / "kubeconfig"),
        "NICBUS_CLOUD_PROVIDER_HINT": "NONE",
        "NICBUS_FILTER": "",
        "NICBUS_PROBE_IMAGE": probe_image.IMAGE,
    }
    own = {name: value for name, value in os.environ.items() if name.startswith("NICBUS_")}
    if (folder / args.node / "disk").exists():
        sys.exit(
            guest_exec.run(f"/proc/{pids[args.node]}/root{guest_exec.SOCKET}", argv, env | own)
        )
    command = enter_command(pids[args.node], argv, "--pid")
    os.execvpe(command[0], command, env | own)


def down(args: argparse.Namespace) -> int:
    check_machine()
    folder = folder_of(args.name)
    if not remove_if_unheld(folder):
        owner = folder / "owner"
        if not owner.exists():
            raise LabError(f"the lab {args.name} is still starting, or is not from `nicbus lab up`")
        with suppress(ProcessLookupError):
            os.kill(int(owner.read_text()), signal.SIGTERM)
        wait_for(lambda: not folder.exists(), f"the lab {args.name} to end")
    return 0


def guest(args: argparse.Namespace) -> int:
    if not command_of(args):
        raise LabError("guest needs a command, as in `nicbus lab guest ip link`")
    with interruptible(), Guest(lambda message: print(message, file=sys.stderr)) as machine:
        process = machine.spawn(*command_of(args))
        with process.log.open("rb") as log:
            while True:
                status = process.poll()
                sys.stdout.buffer.write(log.read())
                sys.stdout.flush()
                if status is not None:
                    return status if status >= 0 else 128 - status
                time.sleep(0.1)


def main(argv: list[str]) -> int:
    args = parser().parse_args(argv, argparse.Namespace(argv=argv))
    try:
        return int(args.run(args))
    except LabError as error:
        print(f"nicbus lab: {error}", file=sys.stderr)
        return 1
