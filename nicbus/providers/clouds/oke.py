"""Oracle Cloud: where the host stands in the RDMA network."""

from collections.abc import Mapping

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.config.faults import Fault
from nicbus.providers.answers import Identity
from nicbus.providers.cloud import Cloud, optional
from nicbus.providers.http import Response

MAX_SUFFIX = 60
TOPOLOGY = {
    "customerHPCIslandId": "hpcIslandId",
    "customerNetworkBlock": "networkBlockId",
    "customerLocalBlock": "localBlockId",
    "customerGpuMemoryFabric": "gpuMemoryFabricId",
}


class _Host(msgspec.Struct, rename="camel"):
    network_block_id: str | None = None
    rack_id: str | None = None
    rdma_topology_data: dict[str, object] | None = None


class Oke(Cloud):
    name = "OKE"
    firmware = (("chassis_asset_tag", "OracleCloud.com"),)

    _place: Mapping[str, str] = {}

    async def _get(self, path: str) -> Response:
        return await self.http.call("GET", f"/opc/v2/{path}/", {"Authorization": "Bearer Oracle"})

    async def probe(self) -> None:
        await self._get("instance")

    async def fetch(self, faults: list[Fault]) -> None:
        answer = await optional(self._get("host"))
        host = answer.json(_Host) if answer else _Host()
        place = {"rackId": host.rack_id or ""}
        if (topology := host.rdma_topology_data) is None:
            place["networkBlockId"] = host.network_block_id or ""
        else:
            place |= {
                name: _suffix(key, topology.get(key), faults) for key, name in TOPOLOGY.items()
            }
        self._place = place

    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        return {f"oke.dra.net/{name}": value for name, value in self._place.items()}


def _suffix(key: str, ocid: object, faults: list[Fault]) -> str:
    if isinstance(ocid, str) and "ocid" in ocid and "." in ocid:
        return ocid.rpartition(".")[2][-MAX_SUFFIX:]
    if ocid:
        faults.append(Fault(f"rdmaTopologyData.{key}", ocid, "expected an OCID"))
    return ""


CLOUD = Oke
