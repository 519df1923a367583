"""Checks a claim's own addresses against the subnets and gateways of the DeviceClasses."""

from collections.abc import Sequence

from nicbus import DRIVER
from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import AskNetwork, Network
from nicbus.bus.client import Bus
from nicbus.bus.messages import Code, Refused
from nicbus.config.faults import ConfigError
from nicbus.config.model import Config
from nicbus.kube.client import Api
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.errors import ApiError
from nicbus.kube.pages import each
from nicbus.kube.paths import DEVICE_CLASSES, SLICES
from nicbus.kube.resource_slice import Entry, Slice
from nicbus.networks import reserved
from nicbus.networks.classes import config_of, digest_of
from nicbus.networks.reserved import Reserved, Wanted
from nicbus_plugin.lifecycle.timing import REQUEST_S


class Classes:
    """For one attempt at one claim. Nothing is read before it is needed, and nothing twice.

    Its methods raise Refused and ApiError.
    """

    def __init__(self, api: Api, bus: Bus, node_name: str) -> None:
        self._api, self._bus, self._node_name = api, bus, node_name
        self._classes: list[DeviceClass] | None = None
        self._published: dict[str, Entry] | None = None
        self._links: dict[str, Network] = {}

    async def require_unreserved(self, device: str, wanted: Wanted, own_class: Config) -> None:
        own = await self._reserved(own_class, device)
        for device_class in await self._listed():
            if config_of(device_class.spec.config).reserve_subnets is False:
                continue
            name = device_class.metadata.name
            other = await self._reserved(config_of(device_class.spec.config), device)
            if faults := list(reserved.pool_faults(wanted, own, other, name)):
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
        for device_class in await self._listed():
            named = (await self._reserved(config_of(device_class.spec.config), device)).gateways
            if named and (await self._selects(device_class, device))[0]:
                gateways += named
        return tuple(dict.fromkeys(gateways))

    async def digests(self, device: str) -> tuple[str, ...]:
        """The digest of each class that selects the device and has a config."""
        digests = []
        for device_class in await self._listed():
            has_config = any(entry.own_parameters for entry in device_class.spec.config)
            if has_config and (await self._selects(device_class, device))[0]:
                digests.append(digest_of(device_class.spec.config))
        return tuple(digests)

    async def _listed(self) -> Sequence[DeviceClass]:
        if self._classes is None:
            try:
                self._classes = [
                    item async for item in each(self._api, DEVICE_CLASSES, DeviceClass, {})
                ]
            except ApiError as error:
                if error.status != 403:
                    raise
                raise Refused(
                    Code.UNAVAILABLE,
                    "a claim's own addresses are checked against the DeviceClasses' subnets, and "
                    f"nicbus may not read those: let its role list deviceclasses ({error})",
                ) from None
        return self._classes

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
        # Imported here, as the CEL runtime costs 15 MiB and few claims get this far.
        from nicbus.kube import selectors

        if (entry := (await self._devices()).get(device)) is None:
            return True, "no ResourceSlice of the node has the device now"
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

    async def _devices(self) -> dict[str, Entry]:
        if self._published is None:
            query = {"fieldSelector": f"spec.driver={DRIVER},spec.nodeName={self._node_name}"}
            slices = [piece.spec async for piece in each(self._api, SLICES, Slice, query)]
            slices.sort(key=lambda spec: spec.pool.generation)
            self._published = {entry.name: entry for spec in slices for entry in spec.devices}
        return self._published
