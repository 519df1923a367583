"""`nicbus events`: failures become Events, and the node's metrics and health are served."""

import functools

from nicbus.kube.client import check_node_name, connect
from nicbus.service.service import Job, Service
from nicbus.service.start import run_service
from nicbus_events.health import Probes, report_unready_node
from nicbus_events.intake import Intake
from nicbus_events.port import Port
from nicbus_events.writer import Writer


async def serve(service: Service) -> None:
    check_node_name(service.settings)
    async with await connect(service.settings) as api:
        writer, probes = Writer(service, api), Probes(service)
        jobs: dict[str, Job] = {
            "intake": Intake(service.bus, writer).run,
            "writer": writer.run,
            "health": functools.partial(report_unready_node, service, writer, probes),
            "port": Port(service, probes).run,
        }
        await service.run(jobs)


def main(argv: list[str]) -> int:
    return run_service("events", argv, serve)
