"""What a provider may ask of the service that it runs in."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from nicbus.bus.client import Bus
from nicbus.bus.messages import Ref
from nicbus.kube.client import Api
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.paths import RESOURCES, node_path, path_of

if TYPE_CHECKING:
    from nicbus.bus.claim_messages import Network

_ANSWER_S = 2.0


class NodeFacts:
    """Its methods raise ApiError or Refused."""

    def __init__(self, node_name: str, api: Api, bus: Bus) -> None:
        self._node_name, self._api, self._bus = node_name, api, bus

    async def labels(self) -> Mapping[str, str]:
        node = await self._api.get(node_path(self._node_name), type=DetailedNode)
        return node.metadata.labels

    async def whole_claim(self, claim: Ref) -> dict[str, object]:
        path = path_of(RESOURCES, "resourceclaims", claim.namespace, claim.name)
        return await self._api.get(path, type=dict[str, object])

    async def network_of(self, device: str, routes_into: str = "") -> "Network":
        from nicbus.bus import claim_messages, claim_subjects  # The publisher never asks.

        question = claim_messages.AskNetwork(device, routes_into)
        return await self._bus.request(claim_subjects.GET_NETWORK, question, _ANSWER_S)
