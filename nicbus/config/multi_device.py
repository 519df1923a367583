"""A claim with several devices: each one's name, and the values that only one can have."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from nicbus.config import placeholders, value_types
from nicbus.config.faults import Fault
from nicbus.config.forms import Unfit
from nicbus.config.model import Config
from nicbus.config.parse import examine
from nicbus.config.select import Entry, covers

MAX_DEVICES = 32  # The API's limit for one claim.


def named(config: Config, request: str, index: int) -> Config:
    """The config of one of the request's devices, counted from 0."""
    if not (name := config.interface.name):
        return config
    name = placeholders.fill(name, {"index": str(index), "request": request.partition("/")[0]})
    return replace(config, interface=replace(config.interface, name=name))


def faults(
    entries: Sequence[Entry], configs: Mapping[str, Config], counts: Mapping[str, int]
) -> Iterator[Fault]:
    """`configs` and `counts` have each request's merged config and its number of devices."""
    yield from _name_faults(configs, counts)
    yield from _bond_faults(configs)
    if sum(counts.values()) > 1:
        yield from _shared_values(entries, configs, counts)


def bonded(configs: Sequence[Config]) -> list[tuple[Config, bool]]:
    """Of a claim's devices in their order. A bond's first port has the bond's addresses, routes
    and checks. The others, for which the flag is true, keep what they need to be ports."""
    firsts: set[str] = set()
    result = []
    for config in configs:
        link = config.interface
        if is_further := bool(link.bond and link.bond.name in firsts):
            link = replace(
                link,
                addressing="Unnumbered",
                addresses=(),
                dhcp=None,
                dhcp_default_route=None,
                hardware_addr=None,
            )
            config = Config(
                interface=link,
                ethtool=config.ethtool,
                vf=config.vf,
                env=config.env,
                rdma=config.rdma,
            )
        elif link.bond:
            firsts.add(link.bond.name)
        result.append((config, is_further))
    return result


def _bond_faults(configs: Mapping[str, Config]) -> Iterator[Fault]:
    firsts: dict[str, str] = {}
    for request, config in configs.items():
        if bond := config.interface.bond:
            first = firsts.setdefault(bond.name, request)
            if _of_bond(config) != _of_bond(configs[first]):
                remedy = (
                    f"requests {first} and {request} are its ports, and differ in the bond's "
                    "settings, addresses, routes or MTU: give them one config"
                )
                yield Fault("interface.bond.name", bond.name, remedy)


def _of_bond(config: Config) -> tuple[object, ...]:
    link = config.interface
    addressing = (link.addresses, bool(link.dhcp), config.ipam, config.profile)
    return link.bond, link.mtu, link.vrf, *addressing, config.routes, config.default_route


def _name_faults(configs: Mapping[str, Config], counts: Mapping[str, int]) -> Iterator[Fault]:
    takers: dict[str, str] = {}
    for request, config in configs.items():
        for index in range(min(counts[request], MAX_DEVICES)):
            if not (name := named(config, request, index).interface.name):
                break
            if remedy := _unfit(name) or _taken(name, request, takers):
                yield Fault("interface.name", config.interface.name, remedy)
                break
            takers[name] = request


def _unfit(name: str) -> str:
    try:
        value_types.INTERFACE_NAME.read(name)
    except Unfit as unfit:
        return f"that makes {name}, so {unfit}"
    return ""


def _taken(name: str, request: str, takers: Mapping[str, str]) -> str:
    if name not in takers:
        return ""
    if takers[name] == request:
        example = f"{name[:13].rstrip('0123456789')}{{index}}"
        return f"request {request} has several devices, so put {{index}} in it, as in {example}"
    return (
        f"requests {takers[name]} and {request} would both have {name}, so put {{request}} in "
        "it, or give each a config of its own"
    )


def _shared_values(
    entries: Sequence[Entry], configs: Mapping[str, Config], counts: Mapping[str, int]
) -> Iterator[Fault]:
    """Two configs may each give the same value on purpose, as for the ports of a bond."""
    for entry in entries:
        said = examine(entry.parameters)[0].interface
        # The scheduler copies a class's config for each request that uses the class.
        copies = [
            e for e in entries if e.source == "FromClass" and e.parameters == entry.parameters
        ]
        links = [
            (config.interface, counts[request])
            for request, config in configs.items()
            if any(covers(one.requests, request) for one in (entry, *copies))
        ]
        bonds = {link.bond.name: (link, 1) for link, _ in links if link.bond}
        links = [*(pair for pair in links if not pair[0].bond), *bonds.values()]
        mac = said.hardware_addr
        if mac and sum(count for link, count in links if link.hardware_addr == mac) > 1:
            remedy = (
                "several devices would have this MAC, so leave it out, or make a request for each"
            )
            yield Fault("interface.hardwareAddr", mac, remedy)
        for address in said.addresses:
            if sum(count for link, count in links if address in link.addresses) > 1:
                remedy = (
                    "several devices would have this address, so use ipam.ranges or DHCP, "
                    "or make a request for each"
                )
                yield Fault("interface.addresses", address, remedy)
                break
