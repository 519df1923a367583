"""The plugin's resolver, for a claim that was allocated one NIC."""

from types import SimpleNamespace

import msgspec

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Claims
from nicbus.bus.messages import Device
from nicbus.config.merge import merge
from nicbus.config.parse import parse
from nicbus.kube.claims import Claim
from nicbus.settings.model import Settings
from nicbus_plugin.ipam.local_ranges import LocalRanges
from nicbus_plugin.ipam.present_classes import PresentClasses
from nicbus_plugin.resolve.resolver import Resolver


class Lists:
    """An API server that has these objects, by the last part of their path."""

    def __init__(self, **objects):
        self.objects, self.asked = objects, []

    async def get(self, path, *, type, query=None):  # noqa: A002
        self.asked.append(name := path.rpartition("/")[2])
        answer = self.objects.get(name, [])
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, list):
            answer = {"items": [{"metadata": {}} | item for item in answer]}
        body = {"metadata": {}} | answer
        return msgspec.json.decode(msgspec.json.encode(body), type=type)


def netagent(*claims, network=None):
    """A bus to a netagent with this journal, on whose links the host has this network."""

    async def request(call, *_):
        return network if call is claim_subjects.GET_NETWORK else Claims(claims=claims)

    async def publish(_feed, message):
        published.append(message)

    published = []
    return SimpleNamespace(request=request, publish=publish, published=published)


async def allocated(
    own,
    provided=None,
    *,
    of_class=None,
    profile=None,
    claim=None,
    bus=None,
    ipam=None,
    api=None,
    running_in=None,
    has_failed=False,
    was_prepared=False,
    reported=(),
    device_class="own",
    cloud_profile=None,
    db_path="",
    **flags,
):
    """What netagent would get, from the claim's own config, its class's and a provider's."""

    async def get(name):
        return Device(name=name, if_name=name)

    async def no_locks(_addresses):
        return []

    async def has_its_locks(_entry):
        return True

    async def config_for(_device):
        return parse(provided or {}, ignore_unknown=True)

    async def allocate_profile(*_):
        return parse(profile or {}, ignore_unknown=True)

    configs = [
        {"source": source, "opaque": {"driver": "dra.net", "parameters": parameters}}
        for source, parameters in (("FromClass", of_class), ("FromClaim", own))
        if parameters is not None
    ]
    results = [{"request": "nic", "driver": "dra.net", "pool": "n", "device": "data0"}]
    status = {
        "allocation": {"devices": {"results": results, "config": configs}},
        "devices": reported,
    }
    spec = {
        "devices": {"requests": [{"name": "nic", "exactly": {"deviceClassName": device_class}}]}
    }
    manifest = msgspec.json.encode({"metadata": claim or {}, "spec": spec, "status": status})
    settings = Settings(hostname_override="n", db_path=db_path, **flags)
    service = SimpleNamespace(bus=(bus := bus or netagent()), settings=settings)

    async def with_cloud_profile(_device, config):
        return merge(parse(cloud_profile), config)

    providers = SimpleNamespace(
        has_cloud_profile=lambda *_: cloud_profile is not None,
        with_cloud_profile=with_cloud_profile,
        config_for=config_for,
        allocate_profile=allocate_profile,
        attributes_for=lambda _: {},
    )
    devices, ranges = SimpleNamespace(get=get), LocalRanges(bus, None)
    api = api or Lists()
    ipam = ipam or SimpleNamespace()
    ipam.classes = PresentClasses(api)
    vars(ipam).setdefault("locks", SimpleNamespace(find_all=no_locks))
    resolver = Resolver(service, devices, providers, ipam, ranges, api, has_its_locks)
    [allocation] = await resolver.allocations(
        msgspec.json.decode(manifest, type=Claim),
        avoid=(),
        running_in=running_in,
        has_failed=has_failed,
        was_prepared=was_prepared,
    )
    return allocation


async def resolved(own, provided=None, **more):
    return (await allocated(own, provided, **more)).config
