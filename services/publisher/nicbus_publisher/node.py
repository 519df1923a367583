"""This node's Node: the slices' owner, and the addresses whose links must never be offered."""

import asyncio
import logging
import random
from collections.abc import Callable
from typing import NoReturn

import msgspec

from nicbus.bus.messages import AskInventory
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError, Backoff
from nicbus.kube.objects import Fields, Object
from nicbus.service.core import Service

log = logging.getLogger(__name__)

READ_EVERY_S = 300.0
_API_SERVERS = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"


class _Address(Fields, kw_only=True):
    type: str
    address: str


class _NodeStatus(Fields, kw_only=True):
    addresses: tuple[_Address, ...] = ()


class _Node(Object, kw_only=True):
    status: _NodeStatus = msgspec.field(default_factory=_NodeStatus)


class _Endpoint(Fields, kw_only=True):
    addresses: tuple[str, ...] = ()


class _EndpointSlice(Fields, kw_only=True):
    endpoints: tuple[_Endpoint, ...] | None = None


class NodeReader:
    def __init__(self, service: Service, api: Api) -> None:
        self._service, self._api = service, api
        self._uid = ""
        service.check("node", False, "the Node has not been read yet")

    def forget_uid(self) -> None:
        self._uid = ""

    async def uid(self) -> str:
        return self._uid or (await self._read_node()).metadata.uid

    async def _read_node(self) -> _Node:
        name = self._service.settings.node_name
        try:
            node = await self._api.get(f"/api/v1/nodes/{name}", type=_Node)
        except ApiError as error:
            if error.status != 404:
                raise
            remedy = "set --hostname-override to the name that the kubelet registers"
            raise ApiError(0, f"there is no Node {name}: {remedy}") from None
        self._uid = node.metadata.uid
        return node

    async def _read_api_servers(self, last: tuple[str, ...]) -> tuple[str, ...]:
        try:
            found = await self._api.get(_API_SERVERS, type=_EndpointSlice)
        except ApiError as error:
            if error.transient:
                raise
            log.info("the API servers' own addresses are not known: %s", error)
            return last
        return tuple(sorted(a for endpoint in found.endpoints or () for a in endpoint.addresses))

    async def follow(self, on_change: Callable[[AskInventory], object]) -> NoReturn:
        backoff, last = Backoff(), None
        while True:
            try:
                node = await self._read_node()
                servers = await self._read_api_servers(last.api_server_addresses if last else ())
            except ApiError as error:
                if last is None:
                    self._service.check("node", False, error.message)
                await asyncio.sleep(backoff.next_s(error))
                continue
            backoff.reset()
            own = (
                a.address for a in node.status.addresses if a.type in ("InternalIP", "ExternalIP")
            )
            ask = AskInventory(node_addresses=tuple(sorted(own)), api_server_addresses=servers)
            self._service.check("node", True)
            if ask != last:
                on_change(last := ask)
            # A Node that has only just registered may get its addresses from a cloud controller.
            pause_s = READ_EVERY_S if ask.node_addresses else READ_EVERY_S / 20
            await asyncio.sleep(pause_s * random.uniform(0.8, 1.2))
