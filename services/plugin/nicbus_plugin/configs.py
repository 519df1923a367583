"""The config that a claim and its class give each request."""

from collections import Counter

from nicbus.config import parse, select, several
from nicbus.config.faults import ConfigError
from nicbus.config.tenants import Limits
from nicbus.kube.objects import DRIVER
from nicbus.messages import Code, Refused
from nicbus_plugin.objects import Claim


def user_configs(claim: Claim, limits: Limits = Limits()) -> dict[str, select.Selected]:  # noqa: B008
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
    configs: dict[str, select.Selected] = {}
    faults: dict[str, str] = {}
    counts = Counter(result.request for result in claim.to_attach())
    for request in counts:
        try:
            configs[request] = select.for_request(entries, request, limits)
        except ConfigError as error:
            faults.setdefault(str(error), f"the config for request {request} is invalid: {error}")
    if faults:
        raise Refused(Code.INVALID, ". Also, ".join(faults.values()))
    merged = {request: selected.config for request, selected in configs.items()}
    if together := dict.fromkeys(map(str, several.faults(entries, merged, counts))):
        raise Refused(Code.INVALID, f"the {DRIVER} config is invalid: {'; '.join(together)}")
    return configs
