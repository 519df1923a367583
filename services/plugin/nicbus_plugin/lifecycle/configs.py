"""The config that a claim and its class give each request."""

from collections import Counter
from collections.abc import Mapping

from nicbus import DRIVER
from nicbus.bus.messages import Code, Refused
from nicbus.config import multi_device, parse, select
from nicbus.config.faults import ConfigError
from nicbus.config.tenants import Limits
from nicbus.kube.claims import Claim


def user_configs(claim: Claim, limits: Limits = Limits()) -> dict[str, select.Selected]:  # noqa: B008
    """By request. Raises Refused with every fault but those that `forbidden` finds."""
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
    errors: dict[str, ConfigError] = {}
    counts = Counter(result.request for result in claim.to_attach())
    for request in counts:
        try:
            configs[request] = select.merged_for(entries, request, limits)
        except ConfigError as error:
            errors[request] = error
    refuse(errors)
    merged = {request: selected.config for request, selected in configs.items()}
    if together := dict.fromkeys(map(str, multi_device.faults(entries, merged, counts))):
        raise Refused(Code.INVALID, f"the {DRIVER} config is invalid: {'; '.join(together)}")
    return configs


def forbidden(configs: Mapping[str, select.Selected]) -> dict[str, ConfigError]:
    """By request, what the classes or the flags do not let the claim say."""
    return {
        request: ConfigError(selected.forbidden)
        for request, selected in configs.items()
        if selected.forbidden
    }


def refuse(errors: Mapping[str, ConfigError]) -> None:
    messages: dict[str, str] = {}
    for request, error in errors.items():
        messages.setdefault(str(error), f"the config for request {request} is invalid: {error}")
    if messages:
        raise Refused(Code.INVALID, ". Also, ".join(messages.values()))
