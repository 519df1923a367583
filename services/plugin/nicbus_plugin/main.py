"""`nicbus plugin`: joins the parts that face the kubelet and the runtime."""

from pathlib import Path

from nicbus.base.errors import Fatal
from nicbus.base.reasons import Reason
from nicbus.kube.client import Api, connect
from nicbus.providers.facade import Providers
from nicbus.providers.node_facts import NodeFacts
from nicbus.service.service import Job, Service
from nicbus.service.start import run_service
from nicbus_plugin import early_attach
from nicbus_plugin.folders import DiskFolder
from nicbus_plugin.kubelet.dra import DraPlugin
from nicbus_plugin.kubelet.dranet_takeover import DranetTakeover
from nicbus_plugin.kubelet.health import Health
from nicbus_plugin.kubelet.sockets import Sockets
from nicbus_plugin.nri.connection import NriConnection, identify_runtime
from nicbus_plugin.nri.listing import list_sandboxes
from nicbus_plugin.wiring import Plugin


def main(argv: list[str]) -> int:
    return run_service("plugin", argv, serve)


async def serve(service: Service) -> None:
    api = await connect(service.settings)
    try:
        await service.run(jobs(service, api))
    finally:
        await api.close()


def jobs(service: Service, api: Api) -> dict[str, Job]:
    providers = _providers(service)
    providers.facts = NodeFacts(service.settings.node_name, api, service.bus)
    nri_socket = service.settings.nri_socket
    plugin = Plugin(
        service,
        api,
        providers,
        DiskFolder,
        lambda: list_sandboxes(nri_socket, runtime.runtime),
        lambda: identify_runtime(nri_socket),
    )
    service.finish = plugin.driver.finish
    runtime: NriConnection = NriConnection(nri_socket, plugin.hooks, plugin.runtime_changed)
    health = Health(service.bus, plugin.driver, plugin.devices)
    dra = DraPlugin(plugin.prepare, plugin.unprepare, plugin.confirm_unprepared)
    handlers = [*dra.handlers(), *health.handlers()]
    sockets = Sockets(service, handlers, plugin.kubelet_registered)
    takeover = DranetTakeover(service, sockets.endpoint)
    all_jobs: dict[str, Job] = {
        **plugin.jobs,
        "providers": providers.run,
        "health": health.run,
        "dranet": takeover.run,
        "kubelet": takeover.once_alone(sockets.run),
        "nri": takeover.once_alone(runtime.run),
    }
    if folder := service.settings.cni_results_dir:
        all_jobs["CNI results"] = lambda: early_attach.watch(Path(folder), plugin.sandbox_networked)
    return all_jobs


def _providers(service: Service) -> Providers:
    def changed() -> None:
        check = providers.status()
        service.check(check.name, check.ok, check.message, required=check.required)

    def failed(message: str) -> None:
        service.failures.on_node(Reason.PROVIDER_FAILED, message)

    try:
        providers = Providers(service.settings, changed, failed)
    except ValueError as error:
        raise Fatal(str(error)) from None
    changed()
    return providers
