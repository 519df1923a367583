"""The config that a claim and its class give each request."""

from nicbus.config import parse, select
from nicbus.config.faults import ConfigError
from nicbus.config.model import Config
from nicbus.kube.objects import DRIVER
from nicbus.messages import Code, Refused
from nicbus_plugin.objects import Claim


def user_configs(claim: Claim) -> dict[str, Config]:
    """By request. Raises Refused with the faults of all of them."""
    allocated = claim.status.allocation.devices.config if claim.status.allocation else ()
    try:
        entries = [
            select.Entry(
                "FromClass" if entry.source == "FromClass" else "FromClaim",
                entry.requests,
                parse.decode(bytes(entry.opaque.parameters)),
            )
            for entry in allocated
            if entry.opaque and entry.opaque.driver == DRIVER
        ]
    except ConfigError as error:
        raise Refused(Code.INVALID, f"the {DRIVER} config is invalid: {error}") from None
    configs: dict[str, Config] = {}
    faults: dict[str, str] = {}
    for request in dict.fromkeys(result.request for result in claim.to_attach()):
        try:
            configs[request] = select.for_request(entries, request).config
        except ConfigError as error:
            faults.setdefault(str(error), f"the config for request {request} is invalid: {error}")
    if faults:
        raise Refused(Code.INVALID, ". Also, ".join(faults.values()))
    return configs
