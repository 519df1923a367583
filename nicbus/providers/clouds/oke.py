"""Oracle Cloud: where the host stands in the RDMA network."""

from collections.abc import Mapping
from ipaddress import ip_interface
from typing import TYPE_CHECKING

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.config.faults import Fault
from nicbus.config.model import Config, Interface
from nicbus.config.sections.ranges import Range
from nicbus.providers.answers import Identity
from nicbus.providers.cloud import Cloud, optional
from nicbus.providers.http import Response
from nicbus.providers.options import OKE_PARENTS, oke_children

if TYPE_CHECKING:
    from nicbus.providers.child_profiles import Child

MAX_SUFFIX = 60
TOPOLOGY = {
    "customerHPCIslandId": "hpcIslandId",
    "customerNetworkBlock": "networkBlockId",
    "customerLocalBlock": "localBlockId",
    "customerGpuMemoryFabric": "gpuMemoryFabricId",
}


class _Fabric(msgspec.Struct):
    ipv6: bool | None = None
    planes: int | None = None


class _Instance(msgspec.Struct):
    shape: str | None = None


class _Host(msgspec.Struct, rename="camel"):
    network_block_id: str | None = None
    rack_id: str | None = None
    rdma_topology_data: dict[str, object] | None = None
    rdma_fabric_data: _Fabric | None = None


class Oke(Cloud):
    name = "OKE"
    firmware = (("chassis_asset_tag", "OracleCloud.com"),)

    profile = "oke-rdma"

    _place: Mapping[str, Attribute] = {}

    async def _get(self, path: str) -> Response:
        return await self.http.call("GET", f"/opc/v2/{path}/", {"Authorization": "Bearer Oracle"})

    async def probe(self) -> None:
        await self._get("instance")

    async def fetch(self, faults: list[Fault]) -> None:
        answer = await optional(self._get("host"))
        host = answer.json(_Host) if answer else _Host()
        instance = await optional(self._get("instance"))
        shape = instance.json(_Instance).shape if instance else ""
        place: dict[str, Attribute] = {"rackId": host.rack_id or "", "shape": shape or ""}
        if (fabric := host.rdma_fabric_data) and None not in (fabric.ipv6, fabric.planes):
            place |= {"rdmaFabricIpv6": bool(fabric.ipv6), "rdmaFabricPlanes": fabric.planes or 0}
            place["rdmaChildIpv4Cidr"] = "" if fabric.ipv6 else str(oke_children(self.settings))
        if (topology := host.rdma_topology_data) is None:
            place["networkBlockId"] = host.network_block_id or ""
        else:
            place |= {
                name: _suffix(key, topology.get(key), faults) for key, name in TOPOLOGY.items()
            }
        self._place = place

    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        return {f"oke.dra.net/{name}": value for name, value in self._place.items()}

    def child_config(self, child: "Child") -> Config:
        """A rail's child has its parent's place in another range, or is in its parent's /64."""
        name, own = child.parent.if_name, Interface(type="IPVLAN")
        ips = [ip_interface(cidr).ip for cidr in child.network.addresses]
        parents = [ip for ip in ips if ip in OKE_PARENTS]
        if not (name.startswith("rdma") or parents) or not child.needs_address:
            return Config(interface=own)
        if self._place.get("rdmaFabricIpv6"):
            if not (prefix := child.ipv6_prefix(64)):
                raise ValueError(f"{name} has no IPv6 prefix yet")
            pool = Range(subnet=prefix, exclude=tuple(str(ip) for ip in ips if ip.version == 6))
            return child.layer(
                [pool], [child.ipv6_gateway], Interface(type="IPVLAN", accept_ra=False)
            )
        if not parents:
            raise ValueError(f"{name} has no address in {OKE_PARENTS} yet")
        children, offset = oke_children(self.settings), int(parents[0]) - int(OKE_PARENTS[0])
        if offset >= children.num_addresses:
            raise ValueError(f"the child range {children} has no room for {parents[0]}: widen it")
        address = f"{children[offset]}/{children.prefixlen}"
        return child.layer((), (), Interface(type="IPVLAN", addresses=(address,)))


def _suffix(key: str, ocid: object, faults: list[Fault]) -> str:
    if isinstance(ocid, str) and "ocid" in ocid and "." in ocid:
        return ocid.rpartition(".")[2][-MAX_SUFFIX:]
    if ocid:
        faults.append(Fault(f"rdmaTopologyData.{key}", ocid, "expected an OCID"))
    return ""


CLOUD = Oke
