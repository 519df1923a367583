"""`defaultRoute`: gateways whose routes go before the default routes that the pod has by eth0."""

from nicbus.bus.claim_messages import Allocation
from nicbus_netagent.device.plan import METRIC_BEFORE_ETH0, Plan
from nicbus_netagent.device.settings.protocol import Setting
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.routes import Route


class DefaultRoute(Setting):
    def is_used(self, allocation: Allocation) -> bool:
        return bool(allocation.config.default_route)

    def plan(self, record: DeviceRecord, plan: Plan) -> Plan:
        defaults = tuple(map(_default_via, record.allocation.config.default_route or ()))
        return plan._replace(routes=[*plan.routes, *defaults], chosen_defaults=defaults)


def _default_via(gateway: str) -> Route:
    if ":" in gateway:
        return Route.make("::/0", gateway=gateway, metric=METRIC_BEFORE_ETH0)
    return Route.make("0.0.0.0/0", gateway=gateway)
