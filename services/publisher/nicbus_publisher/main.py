"""`nicbus publisher`: the inventory, with providers' attributes, becomes ResourceSlices."""

from nicbus.base import cel
from nicbus.base.errors import Fatal
from nicbus.base.reasons import Reason
from nicbus.kube.client import check_node_name, connect
from nicbus.providers.facade import Providers
from nicbus.providers.node_facts import NodeFacts
from nicbus.service.service import Service
from nicbus.service.start import run_service
from nicbus_publisher.publisher import Publisher


def _compile_filter(expression: str) -> cel.Predicate | None:
    try:
        return cel.compile(expression) if expression.strip() else None
    except ValueError as error:
        raise Fatal(f"--filter is {expression!r}: {error}") from None


async def serve(service: Service) -> None:
    settings = service.settings
    check_node_name(settings)
    keep = _compile_filter(settings.filter)

    def provider_changed() -> None:
        check = providers.status()
        service.check(check.name, check.ok, check.message, required=check.required)
        publisher.refresh()

    def provider_failed(message: str) -> None:
        service.failures.on_node(Reason.PROVIDER_FAILED, message)

    try:
        providers = Providers(settings, provider_changed, provider_failed)
    except ValueError as error:
        raise Fatal(str(error)) from None
    async with await connect(settings) as api:
        providers.facts = NodeFacts(settings.node_name, api, service.bus)
        publisher = Publisher(service, api, keep, providers.attributes_for, providers.set_devices)
        provider_changed()
        await service.run({**publisher.jobs(), "providers": providers.run})


def main(argv: list[str]) -> int:
    return run_service("publisher", argv, serve)
