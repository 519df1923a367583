"""Fits a config to what DraNet gave a pod that still runs, where nicbus would choose otherwise."""

from ipaddress import ip_interface, ip_network

from msgspec.structs import replace

from nicbus.bus.messages import Sandbox
from nicbus.config.sections import ranges
from nicbus.config.sections.ipam import ranges_of
from nicbus.dranet.records import recorded
from nicbus_plugin.resolve.completion import Draft


def with_its_link(draft: Draft, db_path: str, sandbox: Sandbox) -> Draft:
    """DraNet's provider may have chosen an ipvlan, and a VRF's default table differs by version."""
    if not (moved := recorded(draft.device.name, db_path, sandbox.pod.uid)):
        return draft
    link, made = draft.config.interface, moved.config.interface
    if made.type == "IPVLAN" and not link.type:
        link = replace(link, type="IPVLAN")
    if link.vrf and made.vrf and link.vrf.name == made.vrf.name and link.vrf.table is None:
        link = replace(link, vrf=made.vrf)
    return draft._replace(config=replace(draft.config, interface=link))


def with_its_addresses(draft: Draft, db_path: str, sandbox: Sandbox) -> Draft:
    """Ask a cloud's ranges for the addresses that DraNet chose, so that they get their locks."""
    if not (moved := recorded(draft.device.name, db_path, sandbox.pod.uid)):
        return draft
    config, cidrs = draft.config, moved.config.interface.addresses
    if not (cidrs and (sources := ranges_of(config))):
        return draft
    subnets = [ip_network(source.subnet) for source in sources if source.subnet]
    ips = [ip_interface(cidr).ip for cidr in cidrs]
    asked = tuple(f"{ip}/{subnet.prefixlen}" for ip in ips for subnet in subnets if ip in subnet)
    if len(asked) == len(cidrs) and not any(ranges.request_faults(asked, sources)):
        return draft._replace(selected=replace(draft.selected, requested=asked))
    link = replace(config.interface, addresses=cidrs)
    return draft._replace(config=replace(config, interface=link, ipam=None))
