"""The calls of DraNet's webhook protocol, and the checks on their answers."""

from typing import Any

import msgspec

from nicbus.base.attributes import Attribute, Version
from nicbus.config.faults import ConfigError, Fault, child
from nicbus.config.model import Config
from nicbus.config.parse import parse
from nicbus.providers.address import Address
from nicbus.providers.answers import MAX_ATTRIBUTES, BadAnswer, Identity, admit
from nicbus.providers.http import Http, Response

REQUEST_S = 10.0
# DraNet ignores these keys in an answer, and only a DeviceClass or a claim may set them.
NOT_FROM_PROVIDERS = ("vf", "ipam")

_TYPES = {"string": str, "int": int, "bool": bool, "version": str}


class Roles(msgspec.Struct, frozen=True):
    cloud: bool
    profile: bool


class Webhook:
    def __init__(self, address: Address) -> None:
        self.http = Http(address, REQUEST_S)
        self.roles: Roles | None = None  # From the last answer to `health`.

    def __str__(self) -> str:
        return f"provider webhook at {self.http.address.shown}"

    async def health(self, timeout_s: float | None = None) -> Roles:
        answer = await self.http.call("GET", "/health", timeout_s=timeout_s)
        roles = {key.lower(): value for key, value in _object(answer).items()}
        for key in ("cloudProvider", "profileProvider"):
            if not isinstance(value := roles.get(key.lower()), bool | None):
                raise BadAnswer(f"{answer.call}: {Fault(key, value, 'use true or false')}")
        self.roles = Roles(bool(roles.get("cloudprovider")), bool(roles.get("profileprovider")))
        return self.roles

    async def post(self, call: str, body: object, timeout_s: float | None = None) -> Response:
        headers, data = {"Content-Type": "application/json"}, msgspec.json.encode(body)
        return await self.http.call("POST", f"/{call}", headers, data, timeout_s=timeout_s)

    async def attributes(self, device: Identity, faults: list[Fault]) -> dict[str, Attribute]:
        # This call alone names the link, and not the published device.
        answer = await self.post("GetDeviceAttributes", identify(device) | {"name": device.if_name})
        given = _object(answer)
        if len(given) > MAX_ATTRIBUTES:
            count = f"{len(given)} attributes, and a device can have {MAX_ATTRIBUTES}"
            raise BadAnswer(f"{answer.call} answered with {count}")
        typed = {name: _typed(name, value, faults) for name, value in given.items()}
        return admit({name: value for name, value in typed.items() if value is not None}, faults)

    async def config(self, device: Identity, timeout_s: float | None = None) -> Config:
        return read_config(await self.post("GetDeviceConfig", identify(device), timeout_s))


def identify(device: Identity) -> dict[str, str]:
    optional = {"mac_address": device.mac, "pci_address": device.pci_address}
    return {"name": device.name} | {key: value for key, value in optional.items() if value}


def write_config(config: Config) -> dict[str, Any]:
    written: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(config))
    interface = written.setdefault("interface", {})
    if config.interface.addressing == "DHCP":
        interface["dhcp"] = True  # The only spelling that a server written for DraNet knows.
    if config.interface.accept_ra is not None:
        interface["acceptRA"] = config.interface.accept_ra_level  # DraNet's is a number.
    return written


def read_config(answer: Response) -> Config:
    given = {k: v for k, v in _object(answer).items() if k.lower() not in NOT_FROM_PROVIDERS}
    try:
        return parse(given, ignore_unknown=True)
    except ConfigError as error:
        raise BadAnswer(f"{answer.call}: {ConfigError(error.faults[:5])}") from None


def _object(answer: Response) -> dict[str, object]:
    # Go writes an empty map or pointer as null.
    return {} if answer.body.strip() == b"null" else answer.json(dict[str, object])


def _typed(name: str, value: object, faults: list[Fault]) -> Attribute | None:
    fields = value.items() if isinstance(value, dict) else ()
    match [(key.lower(), item) for key, item in fields if item is not None]:
        case [("version", str(text))]:
            return Version(version=text)
        case [(kind, str() | int() as item)] if type(item) is _TYPES.get(kind):
            return item
    remedy = 'use exactly one of {"string": "a"}, {"int": 1}, {"bool": true}, {"version": "1.0.0"}'
    faults.append(Fault(child("", name), value, remedy))
    return None
