"""This node's Node: the slices' owner, and the addresses whose links must never be offered."""

import asyncio
import logging
import random
from collections.abc import Callable
from typing import NoReturn

from msgspec.structs import replace

from nicbus.bus.messages import AskInventory
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError, Backoff
from nicbus.kube.nodes import DetailedNode, Node
from nicbus.kube.paths import API_SERVER_ENDPOINTS, node_path
from nicbus.kube.services import EndpointSlice
from nicbus.service.service import Service
from nicbus.settings import vf_rules

log = logging.getLogger(__name__)

READ_EVERY_S = 300.0


class NodeReader:
    def __init__(self, service: Service, api: Api) -> None:
        self._service, self._api = service, api
        self._uid = ""
        self._shape = DetailedNode if vf_rules.reads_labels(service.settings.sriov_vfs) else Node
        service.check("node", False, "the Node has not been read yet")

    def forget_uid(self) -> None:
        self._uid = ""

    async def uid(self) -> str:
        return self._uid or (await self._read_node()).metadata.uid

    async def _read_node(self) -> Node:
        name = self._service.settings.node_name
        try:
            node = await self._api.get(node_path(name), type=self._shape)
        except ApiError as error:
            if error.status != 404:
                raise
            remedy = "set --hostname-override to the name that the kubelet registers"
            raise ApiError(0, f"there is no Node {name}: {remedy}") from None
        self._uid = node.metadata.uid
        return node

    async def _read_api_servers(self, last: tuple[str, ...]) -> tuple[str, ...]:
        try:
            endpoint_slice = await self._api.get(API_SERVER_ENDPOINTS, type=EndpointSlice)
        except ApiError as error:
            if error.transient:
                raise
            log.info("the API servers' own addresses are not known: %s", error)
            return last
        return tuple(
            sorted(a for endpoint in endpoint_slice.endpoints or () for a in endpoint.addresses)
        )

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
            own = node.addresses("InternalIP", "ExternalIP")
            ask = AskInventory(node_addresses=tuple(sorted(own)), api_server_addresses=servers)
            if isinstance(node, DetailedNode):
                ask = replace(ask, node_labels=dict(node.metadata.labels))
            self._service.check("node", True)
            if ask != last:
                on_change(last := ask)
            # A Node that has only just registered may get its addresses from a cloud controller.
            pause_s = READ_EVERY_S if ask.node_addresses else READ_EVERY_S / 20
            await asyncio.sleep(pause_s * random.uniform(0.8, 1.2))
