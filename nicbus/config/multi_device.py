"""A claim with several devices: each one's name, and the values that only one can have."""

from collections.abc import Iterator, Mapping, Sequence

from nicbus.config import placeholders
from nicbus.config.faults import Fault
from nicbus.config.fields import settings_of
from nicbus.config.forms import Unfit
from nicbus.config.model import Config, Interface
from nicbus.config.parse import examine
from nicbus.config.sections.link import INTERFACE_NAME, NAME
from nicbus.config.select import Entry, covers

#: @topic Several devices
#: In `interface.name`, `{index}` is the device's place in its request, from 0. `{request}` is the
#: request's name, without a subrequest's. Quote such a name in YAML.
#:
#: Devices are in *rail order*: by PCI address and then by name, with `data9` before `data10`. So
#: `rail{index}` names the same slot alike on every node. One config that gives several devices the
#: same name, address or MAC is refused. Separate configs may give the same address or MAC.

MAX_DEVICES = 32  # The API's limit for one claim.


def named(config: Config, request: str, index: int) -> Config:
    """The config of one of the request's devices, counted from 0."""
    if not (name := config.interface.name):
        return config
    name = placeholders.fill(name, {"index": str(index), "request": request.partition("/")[0]})
    return NAME.replaced(config, name)


def faults(
    entries: Sequence[Entry], configs: Mapping[str, Config], counts: Mapping[str, int]
) -> Iterator[Fault]:
    """`configs` and `counts` have each request's merged config and its number of devices."""
    yield from _name_faults(configs, counts)
    for setting in settings_of(Config):
        yield from setting.request_conflicts(configs)
    if sum(counts.values()) > 1:
        for entry in entries:
            given = examine(entry.parameters)[0].interface
            requests = _requests_reached(entry, entries, configs)
            yield from _repeated_values(given, _interfaces(requests, configs, counts))


def _name_faults(configs: Mapping[str, Config], counts: Mapping[str, int]) -> Iterator[Fault]:
    request_by_name: dict[str, str] = {}
    for request, config in configs.items():
        for index in range(min(counts[request], MAX_DEVICES)):
            if not (name := named(config, request, index).interface.name):
                break
            if remedy := _remedy_if_unfit(name) or _remedy_if_taken(name, request, request_by_name):
                yield NAME.fault(config, remedy)
                break
            request_by_name[name] = request


def _remedy_if_unfit(name: str) -> str:
    try:
        INTERFACE_NAME.read(name)
    except Unfit as unfit:
        return f"that makes {name}, so {unfit}"
    return ""


def _remedy_if_taken(name: str, request: str, request_by_name: Mapping[str, str]) -> str:
    if name not in request_by_name:
        return ""
    if request_by_name[name] == request:
        example = f"{name[:13].rstrip('0123456789')}{{index}}"
        return f"request {request} has several devices, so put {{index}} in it, as in {example}"
    return (
        f"requests {request_by_name[name]} and {request} would both have {name}, so put "
        "{request} in it, or give each a config of its own"
    )


def _requests_reached(
    entry: Entry, entries: Sequence[Entry], configs: Mapping[str, Config]
) -> list[str]:
    # The scheduler copies a class's config for each request that uses the class.
    copies = [
        other
        for other in entries
        if other.source == "FromClass" and other.parameters == entry.parameters
    ]
    return [
        request
        for request in configs
        if any(covers(copy.requests, request) for copy in (entry, *copies))
    ]


def _interfaces(
    requests: Sequence[str], configs: Mapping[str, Config], counts: Mapping[str, int]
) -> list[tuple[Interface, int]]:
    """What the requests' devices become in the pod, and how many there are of each."""
    separate: list[tuple[Interface, int]] = []
    joint: dict[str, tuple[Interface, int]] = {}
    for request in requests:
        config = configs[request]
        names = (setting.joint_interface(config) for setting in settings_of(Config))
        if name := next(filter(None, names), None):
            joint[name] = (config.interface, 1)
        else:
            separate.append((config.interface, counts[request]))
    return [*separate, *joint.values()]


def _repeated_values(
    given: Interface, interfaces: Sequence[tuple[Interface, int]]
) -> Iterator[Fault]:
    """Values that one config gives to several interfaces. Two configs may agree on purpose."""
    mac = given.hardware_addr
    if mac and sum(count for link, count in interfaces if link.hardware_addr == mac) > 1:
        remedy = "several devices would have this MAC, so leave it out, or make a request for each"
        yield Fault("interface.hardwareAddr", mac, remedy)
    for address in given.addresses:
        if sum(count for link, count in interfaces if address in link.addresses) > 1:
            remedy = (
                "several devices would have this address, so use ipam.ranges or DHCP, "
                "or make a request for each"
            )
            yield Fault("interface.addresses", address, remedy)
            break
