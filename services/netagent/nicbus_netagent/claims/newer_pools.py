"""The pools and gateways that a claim's network has gained since the claim was allocated."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation, ClassPools
from nicbus.config.sections.gateways import gateways_of
from nicbus.config.sections.whole_ranges import whole_ranges_of
from nicbus_netagent.journal.records import ClaimRecord


def added_to(record: ClaimRecord, classes: Mapping[str, ClassPools]) -> ClaimRecord:
    """`classes` are by name. What a deleted class had gained stays, as its pods may still run."""
    newer = [pools for pools in record.newer_pools if pools.device_class not in classes]
    for device in record.devices:
        newer += _gained(device.allocation, classes)
    return replace(record, newer_pools=tuple(dict.fromkeys(newer)))


def _gained(allocation: Allocation, classes: Mapping[str, ClassPools]) -> Iterator[ClassPools]:
    config, own = allocation.config, classes.get(allocation.device_class)
    if own is None or config.spoof_check is False or allocation.is_further_port:
        return
    names = {own.network, config.network} - {"", None}
    on_network = [pools for pools in classes.values() if pools is own or pools.network in names]
    known = {
        *whole_ranges_of(config),
        *allocation.network_ranges,
        *gateways_of(config),
        *allocation.network_gateways,
    }
    ranges = tuple(source for pools in on_network for source in pools.ranges if source not in known)
    gateways = tuple(ip for pools in on_network for ip in pools.gateways if ip not in known)
    if ranges or gateways:
        yield replace(own, ranges=ranges, gateways=gateways)
