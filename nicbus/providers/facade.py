"""Chooses the node's provider, and answers for it.

The publisher and the plugin each have a `Providers`. The imports inside functions save memory: the
modules for clouds and webhooks, and the config's model, are loaded only where they may be needed.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NoReturn

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Check, Code, Device, Ref, Refused
from nicbus.config.faults import show
from nicbus.kube.errors import ApiError, Backoff
from nicbus.providers import clouds
from nicbus.providers.address import Address, parse_address
from nicbus.providers.answers import BadAnswer, Identity, ProviderError
from nicbus.providers.notifications import Notifier
from nicbus.providers.source import CKS_LABEL, Source
from nicbus.settings.model import Settings

if TYPE_CHECKING:
    from nicbus.bus.claim_messages import Hold
    from nicbus.config.model import Config
    from nicbus.providers.cloud import Cloud
    from nicbus.providers.node_facts import NodeFacts
    from nicbus.providers.webhook import Webhook

log = logging.getLogger(__name__)

# The longest wait in one call. The caller hears the cause, and can ask again.
MAX_WAIT_S = 12.0
REPLY_S = 0.25


class Providers:
    """`on_change` is called when attributes or the status may have changed, `on_fault` once for
    each new fault. Raises ValueError for flags that can't work.
    """

    def __init__(
        self, settings: Settings, on_change: Callable[[], None], on_fault: Callable[[str], None]
    ) -> None:
        self._settings = settings
        self.facts: NodeFacts | None = None  # Its service gives these, before `run`.
        if settings.cloud_provider_options:
            from nicbus.providers import options

            options.check(settings)
        self._notifier = Notifier(on_change, on_fault)
        self._webhook = _make_webhook(settings)
        self._clouds = _make_clouds(settings)
        self._devices: set[Identity] = set()
        # None while detection holds the devices back.
        self._source: Source | None = None
        self._source_chosen = asyncio.Event()
        is_cks = settings.cloud_provider_hint == "CKS"
        self._describes = bool(self._clouds or self._webhook or is_cks)
        if not (self._clouds or is_cks):
            self._source = self._source_off_cloud()
        elif self._clouds and settings.cloud_provider_hint:
            self._source = self._source_on(self._clouds[0])

    def set_devices(self, devices: Sequence[Device]) -> None:
        if self._describes:
            self._devices = {Identity.of(device) for device in devices if device.use != "none"}
            if self._source:
                self._source.set_devices(self._devices)

    def attributes_for(self, device: Device) -> dict[str, Attribute] | None:
        """None while the device must be withheld. The caller must not change the result."""
        if device.use == "none" or not self._describes:
            return {}
        return self._source.attributes_for(Identity.of(device)) if self._source else None

    def status(self) -> Check:
        faults = list(self._notifier.faults.values())
        if self._lacks_cloud_role():
            faults.append(f"{self._webhook} describes no devices: /health lacks cloudProvider")
        if faults:
            message = faults[0] + (f" (and {len(faults) - 1} more)" if faults[1:] else "")
        else:
            message = self._source.name if self._source else "detecting the cloud"
        return Check(name="provider", ok=not faults, message=message, required=False)

    def _lacks_cloud_role(self) -> bool:
        roles = self._webhook and self._webhook.roles
        return self._settings.cloud_provider_hint == "webhook" and bool(roles and not roles.cloud)

    async def config_for(self, device: Device) -> Config:
        """The layer beneath the user's config. Raises Refused."""
        failure = f"the provider's config for {device.name} is not known"
        try:
            async with asyncio.timeout(_patience_s()):
                return await (await self._chosen()).config_for(Identity.of(device))
        except TimeoutError:
            cause = self._notifier.faults.get("cloud") or self._notifier.faults.get("webhook")
            name = self._source.name if self._source else "detection"
            message = f"{failure}: {cause or f'provider {name} has not answered yet'}"
            raise Refused(Code.UNAVAILABLE, message) from None
        except ProviderError as error:
            code = Code.INVALID if isinstance(error, BadAnswer) else Code.UNAVAILABLE
            raise Refused(code, f"{failure}: {self._webhook}: {error}") from None

    def has_cloud_profile(self, device: Device, config: Config) -> bool:
        """Whether the cloud's own profile has a say in the config. Call it after `config_for`."""
        cloud = self._source and self._source.cloud
        if not (cloud and cloud.profile) or self._settings.profile_provider != "cloud":
            return False
        if config.profile:
            return config.profile == cloud.profile
        if config.interface.type in (None, "Passthrough"):
            return cloud.gives_only_children(device) or bool(cloud.against_moving(device))
        return config.interface.type == "IPVLAN"

    async def with_cloud_profile(self, device: Device, config: Config) -> Config:
        """Put the cloud's own profile beneath the config, if it has a say. Raises Refused."""
        source, facts = self._source, self.facts
        if not (source and source.cloud and facts and self.has_cloud_profile(device, config)):
            return config
        from nicbus.config.merge import merge
        from nicbus.providers.child_profiles import Child

        cloud = source.cloud
        if why := cloud.why_it_must_stay(device, config):
            raise Refused(Code.INVALID, f"device {device.name} must stay on its node: {why}")
        network = await facts.network_of(device.name, cloud.child_range)
        child = Child(Identity.of(device), network, config)
        try:
            async with asyncio.timeout(_patience_s()):
                layer = await source.child_config(child)
        except (TimeoutError, ValueError) as error:
            cause = str(error) or f"provider {source.name} has not answered yet"
            message = f"the profile {cloud.profile} can't serve device {device.name}: {cause}"
            raise Refused(Code.UNAVAILABLE, message) from None
        return merge(layer, replace(config, profile=None))

    async def allocate_profile(
        self,
        claim: Ref,
        device: Device,
        config: Config,
        intend: Callable[[Hold], Awaitable[None]],
    ) -> Config:
        """The profile's own layer, to be merged beneath `config`. Raises Refused.

        `intend` may have been called even so: the server may hold what it failed to tell.
        """
        webhook = await self._profile_provider()
        if webhook is None:
            message = (
                f"profile is {show(config.profile)}, but this node has no profile provider: leave "
                "it out, or start nicbus with --profile-provider=webhook and --webhook-url"
            )
            raise Refused(Code.INVALID, message)
        from nicbus.providers import profiles

        whole = await self.facts.whole_claim(claim) if self.facts else None
        return await profiles.allocate(webhook, claim, Identity.of(device), config, intend, whole)

    async def release_profile(self, claim: Ref, hold: Hold) -> None:
        """Raises Refused if the hold must be kept for another try."""
        from nicbus.providers import profiles
        from nicbus.providers.webhook import Webhook

        # The flag may have been dropped since the profile was taken.
        webhook = self._webhook or Webhook(parse_address(hold.data["url"], "a hold", unix=True))
        try:
            await profiles.release(webhook, claim, hold)
        finally:
            if webhook is not self._webhook:
                await webhook.http.close()

    async def _profile_provider(self) -> Webhook | None:
        role = self._settings.profile_provider
        if role != "cloud" or not self._webhook:
            return self._webhook if role == "webhook" else None
        return self._webhook if (await self._chosen()).name == "webhook" else None

    async def _chosen(self) -> Source:
        while self._source is None:
            await self._notifier.next_change()
        return self._source

    async def run(self) -> NoReturn:
        try:
            async with asyncio.TaskGroup() as group:
                if self._source is None:
                    group.create_task(self._detect())
                while True:
                    self._source_chosen.clear()
                    running = group.create_task((self._source or Source()).run())
                    await self._source_chosen.wait()
                    running.cancel()
        finally:
            for provider in (*self._clouds, self._webhook):
                if provider:
                    await provider.http.close()

    async def _detect(self) -> None:
        if self._settings.cloud_provider_hint == "CKS":
            self._choose_coreweave()
            return
        from nicbus.providers.detect import Detector

        def go_without() -> None:
            if self._source is None:
                self._choose(self._source_off_cloud())

        by_label = asyncio.create_task(self._detect_coreweave())
        try:
            detected = await Detector(self._clouds, go_without).run()
            await (asyncio.sleep(0) if detected else by_label)
        finally:
            by_label.cancel()
        if detected:
            self._choose(self._source_on(detected))
        for cloud in self._clouds:
            if cloud is not detected:
                await cloud.http.close()

    async def _detect_coreweave(self) -> None:
        backoff = Backoff()
        while self.facts:
            try:
                labels = await self.facts.labels()
            except ApiError as error:
                await asyncio.sleep(backoff.next_s(error))
                continue
            if labels.get(CKS_LABEL):
                self._choose_coreweave()
            return

    def _choose_coreweave(self) -> None:
        from nicbus.providers.coreweave import CoreWeave

        assert self.facts is not None
        self._choose(CoreWeave(self.facts, self._notifier))

    def _choose(self, source: Source) -> None:
        log.info("the cloud provider is %s", source.name)
        self._source = source
        self._notifier.all_mended()
        source.set_devices(self._devices)
        self._source_chosen.set()
        self._notifier.changed()

    def _source_on(self, cloud: Cloud) -> Source:
        from nicbus.providers.cloud_source import CloudSource

        return CloudSource(cloud, self._notifier)

    def _source_off_cloud(self) -> Source:
        if not self._webhook or self._settings.cloud_provider_hint == "NONE":
            return Source()
        from nicbus.providers.webhook_source import WebhookSource

        return WebhookSource(
            self._webhook, self._notifier, self._settings.inventory_max_poll_interval
        )


def _patience_s() -> float:
    return max(min(context.remaining_s() - REPLY_S, MAX_WAIT_S), 0)


def _make_webhook(settings: Settings) -> Webhook | None:
    if not settings.webhook_url:
        for flag in ("cloud_provider_hint", "profile_provider"):
            if getattr(settings, flag) == "webhook":
                raise ValueError(f"--{flag.replace('_', '-')}=webhook needs --webhook-url")
        return None
    from nicbus.providers.webhook import Webhook

    return Webhook(parse_address(settings.webhook_url, "--webhook-url", unix=True))


def _make_clouds(settings: Settings) -> list[Cloud]:
    endpoints: dict[str, Address] = {}
    for name, url in settings.metadata_endpoints.items():
        if name.upper() not in clouds.NAMES:
            raise ValueError(f"--metadata-endpoints has {name!r}: use {', '.join(clouds.NAMES)}")
        endpoints[name.upper()] = parse_address(url, f"{name} in --metadata-endpoints")
    names = [name for name in clouds.NAMES if settings.cloud_provider_hint in ("", name)]
    if not names:
        return []
    from nicbus.providers.detect import make_cloud

    return [make_cloud(name, settings, endpoints) for name in names]
