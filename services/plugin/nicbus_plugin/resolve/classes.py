"""Checks a claim's own addresses against the subnets and gateways of the DeviceClasses."""

from collections.abc import Awaitable, Sequence

from nicbus import DRIVER
from nicbus.base.tasks import begin
from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import AskNetwork, Network
from nicbus.bus.client import Bus
from nicbus.bus.messages import Code, Refused
from nicbus.config.faults import ConfigError, Fault
from nicbus.config.model import Config
from nicbus.kube.client import Api
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.pages import each
from nicbus.kube.paths import SLICES
from nicbus.kube.resource_slice import Entry, Slice
from nicbus.networks import reserved
from nicbus.networks.classes import config_of, digest_of
from nicbus.networks.reserved import Reserved, Wanted
from nicbus_plugin.ipam.present_classes import PresentClasses
from nicbus_plugin.lifecycle.timing import REQUEST_S


def _addresses(entry: Entry) -> list[str]:
    """Those of the device's link on its node. A list that is too long is cut between addresses."""
    values = (entry.attributes.get(f"{DRIVER}/{name}") for name in ("ipv4", "ipv6"))
    return [cidr for value in values if value and value.text for cidr in value.text.split(",")]


def _selects(device_class: DeviceClass, entry: Entry) -> tuple[bool, str]:
    # Imported here, as the CEL runtime costs 15 MiB and few claims get this far.
    from nicbus.kube import selectors

    doubt = ""
    for selector in device_class.spec.selectors:
        try:
            outcome = selectors.Selector(selector.cel.expression)(entry)
        except ValueError as error:
            doubt = f"nicbus can't evaluate its selector ({error})"
            continue
        if outcome.error and not outcome.missing:
            doubt = f"nicbus can't evaluate its selector ({outcome.error})"
        elif not outcome:
            return False, ""
    return True, doubt


class Classes:
    """For one attempt at one claim. Nothing is read twice.

    Its methods raise Refused and ApiError.
    """

    def __init__(
        self, api: Api, bus: Bus, node_name: str, present: PresentClasses | None = None
    ) -> None:
        self._api, self._bus, self._node_name = api, bus, node_name
        self._present = present or PresentClasses(api)
        self._classes: Sequence[DeviceClass] | None = None
        self._listing: Awaitable[Sequence[DeviceClass]] | None = None
        self._published: dict[str, Entry] | None = None
        self._in_cluster: list[Entry] | None = None
        self._links: dict[str, Network] = {}

    async def require_unreserved(self, device: str, wanted: Wanted, own_class: Config) -> None:
        own = await self._reserved(own_class, device)
        for device_class in await self.listed():
            if config_of(device_class.spec.config).reserve_subnets is False:
                continue
            name = device_class.metadata.name
            other = await self._reserved(config_of(device_class.spec.config), device)
            if faults := list(reserved.pool_faults(wanted, own, other, name)) or (
                await self._link_pool_faults(wanted, own, device_class)
            ):
                applies, doubt = True, ""
            elif faults := list(reserved.faults(wanted, own, other, name)):
                applies, doubt = await self._selects(device_class, device)
            else:
                continue
            message = f"the config for device {device} is refused: {ConfigError(faults)}"
            if doubt:
                message += f". That class is taken to select the device, as {doubt}"
            if applies:
                raise Refused(Code.UNAVAILABLE if doubt else Code.INVALID, message)

    async def gateways(self, device: str) -> tuple[str, ...]:
        """The gateways of the classes that select the device."""
        gateways: list[str] = []
        for device_class in await self.listed():
            named = (await self._reserved(config_of(device_class.spec.config), device)).gateways
            if named and (await self._selects(device_class, device))[0]:
                gateways += named
        return tuple(dict.fromkeys(gateways))

    async def on_network(self, name: str) -> list[Config]:
        """The configs of the classes that name this network."""
        configs = (config_of(device_class.spec.config) for device_class in await self.listed())
        return [config for config in configs if config.network == name]

    async def digests(self, device: str) -> tuple[str, ...]:
        """The digest of each class that selects the device and has a config."""
        digests = []
        for device_class in await self.listed():
            has_config = any(entry.own_parameters for entry in device_class.spec.config)
            if has_config and (await self._selects(device_class, device))[0]:
                digests.append(digest_of(device_class.spec.config))
        return tuple(digests)

    async def listed(self) -> Sequence[DeviceClass]:
        if self._classes is None:
            listing, self._listing = self._listing, None
            self._classes = await (listing or self._present.listed())
        return self._classes

    def list_ahead(self) -> None:
        """For a caller that will need `listed`, and has other things to wait for first."""
        if self._classes is None:
            self._listing = begin(self._present.listed(), "listing the classes")

    async def named(self, name: str) -> DeviceClass | None:
        """A claim may be tried again many times a second, so the answer may be a little old."""
        listed = await self._present.listed(max_age_s=1.0)
        return next((item for item in listed if item.metadata.name == name), None)

    async def selects_all(self, device_class: DeviceClass, devices: Sequence[str]) -> bool:
        """Where that is in doubt, the class is taken to."""
        return all([(await self._selects(device_class, device))[0] for device in devices])

    async def _link_pool_faults(
        self, wanted: Wanted, own: Reserved, device_class: DeviceClass
    ) -> list[Fault]:
        """A `fromLink` range has a pool on each link that its class selects, on any node."""
        config = config_of(device_class.spec.config)
        space = config.network or ""
        if not (wanted.ranges and space == own.space and reserved.has_link_pools(config)):
            return []
        if self._in_cluster is None:
            slices = each(self._api, SLICES, Slice, {"fieldSelector": f"spec.driver={DRIVER}"})
            self._in_cluster = [
                entry async for piece in slices for entry in piece.spec.devices if _addresses(entry)
            ]
        for entry in self._in_cluster:
            other = Reserved(pools=reserved.link_pools(config, _addresses(entry)), space=space)
            faults = list(reserved.pool_faults(wanted, own, other, device_class.metadata.name))
            if faults and _selects(device_class, entry)[0]:
                return faults
        return []

    async def _reserved(self, config: Config, device: str) -> Reserved:
        if not reserved.needs_link(config):
            return reserved.of(config)
        if device not in self._links:
            question = AskNetwork(device)
            self._links[device] = await self._bus.request(
                claim_subjects.GET_NETWORK, question, REQUEST_S
            )
        return reserved.of(config, self._links[device].addresses, self._links[device].gateways)

    async def _selects(self, device_class: DeviceClass, device: str) -> tuple[bool, str]:
        """Whether the class selects the device. If that is in doubt: True, and why it is."""
        if (entry := (await self._devices()).get(device)) is None:
            return True, "no ResourceSlice of the node has the device now"
        return _selects(device_class, entry)

    async def _devices(self) -> dict[str, Entry]:
        if self._published is None:
            query = {"fieldSelector": f"spec.driver={DRIVER},spec.nodeName={self._node_name}"}
            slices = [piece.spec async for piece in each(self._api, SLICES, Slice, query)]
            slices.sort(key=lambda spec: spec.pool.generation)
            self._published = {entry.name: entry for spec in slices for entry in spec.devices}
        return self._published
