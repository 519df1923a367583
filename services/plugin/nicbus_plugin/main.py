"""`nicbus plugin`: joins the parts that face the kubelet and the runtime."""

from nicbus.bus import subjects
from nicbus.kube.client import Api, connect
from nicbus.providers import Providers
from nicbus.reasons import Reason
from nicbus.service import Fatal, Job, Service, run_service
from nicbus.tasks import PriorityGate
from nicbus_plugin.attacher import Attacher
from nicbus_plugin.claims import Claims
from nicbus_plugin.head_start import HeadStart
from nicbus_plugin.inventory import Devices
from nicbus_plugin.ipam import Allocator
from nicbus_plugin.kubelet.dra import DraPlugin
from nicbus_plugin.kubelet.health import Health
from nicbus_plugin.kubelet.sockets import Sockets
from nicbus_plugin.nri.hooks import Hooks
from nicbus_plugin.nri.link import Link
from nicbus_plugin.pods import Pods
from nicbus_plugin.reconcile import Reconciler
from nicbus_plugin.resolve import Resolver
from nicbus_plugin.rivals import Rivals
from nicbus_plugin.sandboxes import Sandboxes
from nicbus_plugin.status import Statuses
from nicbus_plugin.unprepare import Unpreparer


def main(argv: list[str]) -> int:
    return run_service("plugin", argv, serve)


async def serve(service: Service) -> None:
    api = await connect(service.settings)
    try:
        await service.run(jobs(service, api))
    finally:
        await api.close()


def jobs(service: Service, api: Api) -> dict[str, Job]:
    settings = service.settings
    # The runtime's calls take it: every pod on the node waits for them, and for 2 s at most.
    gate = PriorityGate(patience_s=3.0)
    pods, devices = Pods(service, api, gate), Devices(service)
    statuses = Statuses(api, pods.is_staying, gate)
    sandboxes = Sandboxes(settings, pods, statuses)
    providers = _providers(service)
    resolver = Resolver(service, devices, providers, Allocator(api, settings.node_name))
    claims = Claims(service, pods, resolver, sandboxes, statuses)
    attacher = Attacher(service, pods, claims, sandboxes, statuses)
    reconciler = Reconciler(service, api, pods, claims, sandboxes, attacher, statuses)

    pods.on_claim.append(statuses.seen)
    devices.on_change.append(lambda: providers.set_devices([*(devices.by_name or {}).values()]))
    devices.on_return.append(reconciler.soon)
    service.bus.follow(subjects.ATTACHMENT, reconciler.hear)

    def nri_changed(ok: bool, message: str) -> None:
        claims.nri_trouble = "" if ok else message
        service.check("nri", ok, message)

    nri_changed(False, "not connected yet")
    hooks = Hooks(pods, sandboxes, attacher, reconciler.soon, gate)
    link = Link(settings.nri_socket, hooks, nri_changed)
    dra = DraPlugin(
        HeadStart(pods, claims, sandboxes, gate).prepare,
        Unpreparer(service, pods, claims, sandboxes, statuses).unprepare,
    )
    health = Health(service.bus, pods, devices)
    sockets = Sockets(service, [*dra.handlers(), *health.handlers()])

    rivals = Rivals(service, sockets.endpoint)
    return {
        "pods": pods.watch.run,
        "inventory": devices.run,
        "providers": providers.run,
        "sandboxes": reconciler.run_sandboxes,
        "claims": reconciler.run_claims,
        "health": health.run,
        "rivals": rivals.run,
        "kubelet": rivals.once_alone(sockets.run),
        "nri": rivals.once_alone(link.run),
    }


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
