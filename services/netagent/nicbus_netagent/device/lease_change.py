"""Making a pod's link follow a DHCP lease that changed, ended or came back."""

from collections.abc import Callable

from msgspec.structs import replace

from nicbus.settings.model import Settings
from nicbus_netagent.device import planner
from nicbus_netagent.device.plan import Plan, gateways
from nicbus_netagent.device.pod import network, pod_link
from nicbus_netagent.device.settings.protocol import PodLink
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire.announce import announce
from nicbus_netagent.wire.port import Port


def follow(
    open_pod: Callable[[], Namespace], before: DeviceRecord, after: DeviceRecord, flags: Settings
) -> None:
    """A plain renewal touches nothing, so that the workload's own changes stay."""
    before, after = _without_lost_lease(before), _without_lost_lease(after)
    old, new = planner.make(before), planner.make(after)
    has_same_network = _addresses_and_routes(old) == _addresses_and_routes(new)
    if after.interface is None or (
        has_same_network and gateways(before, old) == gateways(after, new)
    ):
        return
    with step("change the pod's address"), open_pod() as pod:
        link = PodLink(pod, after, new, flags, after.interface)
        if has_same_network:  # Only the router is another, which a setting may have made use of.
            network.run_after_routes(link)
            return
        network.replace_ipv4(link, old)
        pod_link.finish([link])
        port = Port(pod, link.interface.addressed.index, link.interface.mac)
        announce(port, list(map(str, new.addresses)))


def _without_lost_lease(record: DeviceRecord) -> DeviceRecord:
    return replace(record, lease=None) if record.lease_lost else record


def _addresses_and_routes(plan: Plan) -> list[bytes]:
    addresses = [address.payload for address in plan.addresses]
    return addresses + [route.payload for route in plan.required_routes]
