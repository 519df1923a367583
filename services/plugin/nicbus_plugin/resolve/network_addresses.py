"""The pools and gateways of an interface's network, which netagent keeps its pod from posing as.

A device's config has only the ranges that it draws from, cut to its node's part.
"""

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation
from nicbus.config.model import Config
from nicbus.config.sections.gateways import gateways_of
from nicbus.config.sections.whole_ranges import whole_ranges_of
from nicbus_plugin.resolve.classes import Classes


async def added_to(allocation: Allocation, of_class: Config, classes: Classes) -> Allocation:
    """Raises Refused and ApiError."""
    if allocation.config.spoof_check is False or allocation.is_further_port:
        return allocation
    configs = [of_class, *(await classes.on_network(of_class.network) if of_class.network else ())]
    own_ranges, own_gateways = (
        list(whole_ranges_of(allocation.config)),
        gateways_of(allocation.config),
    )
    ranges = dict.fromkeys(source for config in configs for source in whole_ranges_of(config))
    gateways = dict.fromkeys(ip for config in configs for ip in gateways_of(config))
    return replace(
        allocation,
        network_ranges=tuple(source for source in ranges if source not in own_ranges),
        network_gateways=tuple(ip for ip in gateways if ip not in own_gateways),
    )
