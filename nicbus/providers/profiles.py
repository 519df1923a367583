"""Takes and gives back a webhook's profiles. Each is in the journal before it is asked for."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from nicbus.base import context
from nicbus.bus.claim_messages import Hold
from nicbus.bus.messages import Code, Ref, Refused
from nicbus.config.faults import show
from nicbus.config.merge import merge
from nicbus.config.model import Config
from nicbus.providers.answers import BadAnswer, BadStatus, Identity, ProviderError
from nicbus.providers.http import Response
from nicbus.providers.webhook import Webhook, identify, read_config, write_config

HOLD_KIND = "profile"
# Kept back from the caller's deadline, so that it hears the cause and not its own timeout.
REPLY_S = 0.25


async def allocate(
    webhook: Webhook,
    claim: Ref,
    device: Identity,
    config: Config,
    intend: Callable[[Hold], Awaitable[None]],
    whole_claim: dict[str, object] | None = None,
) -> Config:
    """A server for DraNet 1.6 is told the claim by `whole_claim`, and an older one by its UID."""

    def hold(held: Config, *, granted: bool) -> Hold:
        data = {
            "url": webhook.http.address.shown,
            "device": identify(device),
            "config": write_config(held),
            "granted": granted,
        }
        return Hold(kind=HOLD_KIND, key=device.name, data=data)

    try:
        await _require_role(webhook, config)
        await intend(asked := hold(config, granted=False))
        answer = read_config(await _post(webhook, "GetProfileConfig", claim, asked, whole_claim))
    except ProviderError as error:
        message = f"{webhook} gave no profile {show(config.profile)} for {device.name}: {error}"
        raise Refused(_code(error), message) from None
    # A server may find what to free by the addresses and the name in the release's config.
    final = merge(answer, config)
    name = final.interface.name or device.if_name or None
    await intend(hold(replace(final, interface=replace(final.interface, name=name)), granted=True))
    return answer


async def release(webhook: Webhook, claim: Ref, hold: Hold) -> None:
    try:
        await _post(webhook, "ReleaseProfileConfig", claim, hold)
    except ProviderError as error:
        # A server that refused the profile as unknown or bad says the same of its release.
        is_unknown = isinstance(error, BadStatus) and error.status in (400, 404)
        if is_unknown and not hold.data["granted"]:
            return
        message = f"{webhook} did not release the profile of {hold.key}: {error}"
        raise Refused(Code.UNAVAILABLE, message) from None


async def _require_role(webhook: Webhook, config: Config) -> None:
    if webhook.roles and webhook.roles.profile:
        return
    if not (await webhook.health(context.remaining_s() - REPLY_S)).profile:
        message = (
            f"profile is {show(config.profile)}, but {webhook} resolves no profiles: "
            "its /health must answer profileProvider: true"
        )
        raise Refused(Code.INVALID, message)


async def _post(
    webhook: Webhook, call: str, claim: Ref, hold: Hold, whole_claim: object = None
) -> Response:
    body = {"device": hold.data["device"], "claim_uid": claim.uid, "config": hold.data["config"]}
    body |= {"claim": whole_claim} if whole_claim else {}
    return await webhook.post(call, body, context.remaining_s() - REPLY_S)


def _code(error: ProviderError) -> Code:
    is_final = isinstance(error, BadAnswer) or (isinstance(error, BadStatus) and not error.may_pass)
    return Code.INVALID if is_final else Code.UNAVAILABLE
