"""`nicbus controller`: it waits for the Lease, and does the duties for as long as it holds it."""

import asyncio
import contextlib
import gc
import logging
import secrets
from pathlib import Path

from msgspec.structs import replace

from nicbus import __version__
from nicbus.base.errors import Fatal
from nicbus.base.tasks import supervise
from nicbus.kube.client import connect
from nicbus.kube.names import is_dns_label
from nicbus.service import memory
from nicbus.service.start import run_program
from nicbus.service.stopping import StopSignals
from nicbus.settings.model import Settings
from nicbus_controller.candidate import Candidate
from nicbus_controller.port import Port

log = logging.getLogger(__name__)

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def _with_lease_namespace(settings: Settings) -> Settings:
    namespace = settings.lease_namespace
    if not namespace and not settings.kubeconfig:
        with contextlib.suppress(OSError):
            namespace = _OWN_NAMESPACE.read_text().strip()
    if namespace and not is_dns_label(namespace):
        raise Fatal(f"--lease-namespace is {namespace!r}: give a namespace's name")
    return replace(settings, lease_namespace=namespace)


async def serve(settings: Settings) -> None:
    log.info("nicbus %s is starting", __version__)
    signals = StopSignals()
    async with await connect(settings) as api:
        identity = f"{settings.node_name}_{secrets.token_hex(4)}"
        candidate = Candidate(api, _with_lease_namespace(settings), identity)
        port = Port(settings.bind_address, candidate.lease, lambda: candidate.term)
        jobs = {"port": port.run, "candidate": candidate.run, "memory": memory.keep_trimming}
        gc.freeze()
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(supervise(*job), name=job[0]) for job in jobs.items()]
                await signals.first.wait()
                log.info("stopping")
                for task in tasks:
                    task.cancel()
        finally:
            await candidate.lease.release()


#: One replica works at a time: the holder of the Lease `nicbus-controller`. On `--bind-address` it
#: serves `/metrics`, `/healthz` and `/readyz`. `/readyz` fails, with the cause, if it can't read
#: the Lease, or if it leads and can't list or watch something. Outside a cluster, give it a
#: kubeconfig with the rules of
#: [controller-rbac.yaml](../../k8s/nicbus/templates/controller-rbac.yaml).
def main(argv: list[str]) -> int:
    return run_program("controller", argv, serve)
