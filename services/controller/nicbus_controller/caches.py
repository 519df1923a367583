"""The caches that the duties share. A kind that no duty asks for is never listed or watched."""

import asyncio
from collections.abc import Iterator
from functools import cached_property
from typing import Any, TypeVar

from nicbus.kube import paths
from nicbus.kube.claims import Claim
from nicbus.kube.client import Api
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.endpoints import ServingPod
from nicbus.kube.locks import OUR_LOCKS, IPAddress
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import Object
from nicbus_controller.cache import Cache

T = TypeVar("T", bound=Object)


def _if_it_has_claims(pod: ServingPod) -> ServingPod | None:
    return pod if pod.spec.resource_claims or pod.status.extended_resource_claim_status else None


def _if_it_has_our_devices(claim: Claim) -> Claim | None:
    return claim if claim.results() else None


class Caches:
    """A duty asks for its caches as it is made, and not later."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._all: list[Cache[Any]] = []

    def __iter__(self) -> Iterator[Cache[Any]]:
        return iter(self._all)

    def add(self, cache: Cache[T]) -> Cache[T]:
        """Have a duty's own cache run and waited for with the rest."""
        self._all.append(cache)
        return cache

    @cached_property
    def pods(self) -> Cache[ServingPod]:
        """Those that have a claim."""
        return self.add(Cache(self._api, paths.PODS, ServingPod, trim=_if_it_has_claims))

    @cached_property
    def claims(self) -> Cache[Claim]:
        """Those that are allocated a device of this driver."""
        path = paths.path_of(paths.RESOURCES, "resourceclaims")
        return self.add(Cache(self._api, path, Claim, trim=_if_it_has_our_devices))

    @cached_property
    def locks(self) -> Cache[IPAddress]:
        return self.add(Cache(self._api, paths.IP_ADDRESSES, IPAddress, label_selector=OUR_LOCKS))

    @cached_property
    def nodes(self) -> Cache[DetailedNode]:
        return self.add(Cache(self._api, paths.NODES, DetailedNode))

    @cached_property
    def classes(self) -> Cache[DeviceClass]:
        return self.add(Cache(self._api, paths.DEVICE_CLASSES, DeviceClass))

    def empty(self) -> None:
        """At the end of a term, so that its memory is free before the next term's caches fill."""
        for cache in self._all:
            cache.empty()

    @property
    def are_current(self) -> bool:
        return all(cache.watch.current.is_set() for cache in self._all)

    async def wait_until_current(self) -> None:
        """Returns at once unless a watch is broken. Await it before deciding on a write."""
        while not self.are_current:
            await asyncio.gather(*(cache.watch.current.wait() for cache in self._all))
