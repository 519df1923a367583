"""Keeps what `Ownership` must know of the cluster, and notes what changes in it."""

import asyncio
import contextlib
from collections.abc import Callable
from ipaddress import ip_address
from typing import NoReturn

import msgspec

from nicbus.kube import paths
from nicbus.kube.locks import IPAddress
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import Fields, Object
from nicbus.kube.pages import PAGE
from nicbus.kube.services import ServiceCidrSpec
from nicbus.kube.watch import Watch
from nicbus.networks.endpoints import ZONE
from nicbus.networks.ownership import Ownership
from nicbus_controller.cache import Cache
from nicbus_controller.term import Term


class _ServiceCidr(Object, kw_only=True):
    spec: ServiceCidrSpec = msgspec.field(default_factory=ServiceCidrSpec)


class _PodIP(Fields, kw_only=True):
    ip: str = ""


class _Eth0Status(Fields, kw_only=True):
    pod_ips: tuple[_PodIP, ...] = msgspec.field(default=(), name="podIPs")


class _Eth0Pod(Object, kw_only=True):
    status: _Eth0Status = msgspec.field(default_factory=_Eth0Status)


def _facts(node: DetailedNode | None) -> object:
    """What of a Node bears on endpoints."""
    return node and (node.metadata.labels.get(ZONE), node.spec.pod_cidrs, node.status.addresses)


class Owners:
    """Many network plugins pay no heed to the Nodes' podCIDRs, so it also watches all pods.

    That watch begins with the first Service, and keeps only the pods outside those subnets.
    `on_change` is given an address whose owner has changed, or None if any may have.
    """

    def __init__(self, term: Term, on_change: Callable[[str | None], object]) -> None:
        self._on_change = on_change
        self._nodes, self._locks = term.caches.nodes, term.caches.locks
        self._service_cidrs = term.caches.add(Cache(term.api, paths.SERVICE_CIDRS, _ServiceCidr))
        self._pods = Watch(
            term.api,
            paths.PODS,
            _Eth0Pod,
            field_selector="spec.hostNetwork=false,status.phase!=Succeeded,status.phase!=Failed",
            on_change=self._pod_changed,
            trim=self._if_outside_subnets,
            page_size=PAGE,
        )
        self._namespaces: dict[str, list[str]] = {}  # Of those pods, by address.
        self._is_needed = asyncio.Event()
        self._ownership: Ownership | None = None
        self._nodes.subscribe(self._node_changed)
        self._locks.subscribe(self._lock_changed)
        self._service_cidrs.subscribe(lambda *_: self._subnets_changed())

    @property
    def ownership(self) -> Ownership:
        self._ownership = self._ownership or Ownership(
            self._nodes,
            (cidr for subnets in self._service_cidrs for cidr in subnets.spec.cidrs),
            self._locks.get,
            lambda address: self._namespaces.get(address, ()),
        )
        return self._ownership

    async def run(self) -> NoReturn:
        await self._is_needed.wait()
        await self._pods.run()

    async def wait_until_current(self) -> None:
        self._is_needed.set()
        await self._pods.current.wait()

    def _if_outside_subnets(self, pod: _Eth0Pod) -> _Eth0Pod | None:
        addresses = (ip_address(entry.ip) for entry in pod.status.pod_ips)
        with contextlib.suppress(ValueError):  # The API server lets leading zeros pass.
            if all(map(self.ownership.cluster_subnet_of, addresses)):
                return None
        pod.metadata.name = pod.metadata.resource_version = ""
        return pod

    def _pod_changed(self, before: _Eth0Pod | None, after: _Eth0Pod | None) -> None:
        if before == after:
            return
        for pod in filter(None, (before, after)):
            for entry in pod.status.pod_ips:
                namespaces = self._namespaces.setdefault(entry.ip, [])
                if pod is after:
                    namespaces.append(pod.metadata.namespace)
                else:
                    namespaces.remove(pod.metadata.namespace)
                if not namespaces:
                    del self._namespaces[entry.ip]
                self._on_change(entry.ip)

    def _lock_changed(self, before: IPAddress | None, after: IPAddress | None) -> None:
        if self._is_needed.is_set() and (lock := after or before):
            self._on_change(str(lock.address))

    def _node_changed(self, before: DetailedNode | None, after: DetailedNode | None) -> None:
        if _facts(before) != _facts(after):
            self._subnets_changed()

    def _subnets_changed(self) -> None:
        self._ownership = None
        self._on_change(None)
