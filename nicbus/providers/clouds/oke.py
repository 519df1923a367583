"""Oracle Cloud: where the host stands in the RDMA network, and its rails' ipvlan children."""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Network, ip_interface
from typing import TYPE_CHECKING

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Device
from nicbus.config.faults import Fault
from nicbus.config.model import Config, Interface
from nicbus.config.sections.ranges import Range
from nicbus.providers.answers import Identity, ProviderError
from nicbus.providers.cloud import Cloud, optional, read_sysfs
from nicbus.providers.http import Response
from nicbus.providers.options import OKE_CHILDREN, OKE_PARENTS, oke_children

if TYPE_CHECKING:
    from nicbus.providers.child_profiles import Child

MAX_SUFFIX = 60
_RAIL_NAME = re.compile(r"rdma(_vf_rail)?[0-9]+")  # As Oracle's agent names them.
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


class _Vnic(msgspec.Struct, rename="camel"):
    subnet_cidr_block: str | None = None
    subnet_cidr_blocks: list[str] | None = None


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
    _vnic_subnets: Sequence[str] = ()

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
        with contextlib.suppress(ProviderError):  # Only a check needs these.
            vnics = (await self._get("vnics")).json(list[_Vnic])
            self._vnic_subnets = [
                cidr
                for vnic in vnics
                for cidr in (vnic.subnet_cidr_block, *(vnic.subnet_cidr_blocks or ()))
                if cidr
            ]

    #: @attribute oke.dra.net/rackId (string): The host's rack.
    #: @attribute oke.dra.net/shape (string): The instance's shape.
    #: @attribute oke.dra.net/hpcIslandId (string): Its HPC island. This and the next three are the
    #: last 60 characters of an OCID's last part.
    #: @attribute oke.dra.net/networkBlockId (string): Its network block. A host with no RDMA
    #: topology has the plain id.
    #: @attribute oke.dra.net/localBlockId (string): Its local block.
    #: @attribute oke.dra.net/gpuMemoryFabricId (string): Its GPU memory fabric.
    #: @attribute oke.dra.net/rdmaFabricIpv6 (bool): The RDMA fabric uses IPv6.
    #: @attribute oke.dra.net/rdmaFabricPlanes (int): How many planes that fabric has.
    #: @attribute oke.dra.net/rdmaChildIpv4Cidr (string): The range of ipvlan children on an IPv4
    #: fabric.
    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        return {f"oke.dra.net/{name}": value for name, value in self._place.items()}

    def gives_only_children(self, device: Device) -> bool:
        """The node's health checks need its rails. Ordinary VNICs have the same hardware."""
        is_ethernet = device.attributes.get("dra.net/encapsulation") != "infiniband"
        if not (device.if_name and device.pci_address and is_ethernet):
            return False
        if _RAIL_NAME.fullmatch(device.if_name):
            return True
        cidrs = filter(None, str(device.attributes.get("dra.net/ipv4", "")).split(","))
        has_rail_address = any(ip_interface(cidr).ip in OKE_PARENTS for cidr in cidrs)
        return has_rail_address and not any(self.settings.sysfs_root.glob("class/net/rdma[0-9]*"))

    def against_moving(self, device: Device) -> str:
        if not device.pci_address:
            return ""
        sysfs = self.settings.sysfs_root
        function = sysfs / "bus/pci/devices" / device.pci_address
        layers = map(read_sysfs, function.glob("infiniband/*/ports/*/link_layer"))
        if any(layer.strip() == "InfiniBand" for layer in layers):
            need = "OKE's health checks need this InfiniBand NIC"
            if device.if_name:
                return f"{need}, so set --move-ib-interfaces=false and claim its RDMA device"
            if read_sysfs(sysfs / "module/ib_core/parameters/netns_mode").strip() in ("N", "0"):
                return f"{need}, so set the node's RDMA namespace mode to shared"
        links = [link.name for link in function.glob("net/*")]
        if links[1:] and any(name.startswith("rdma") for name in links):
            return "its PCI function has several links of a rail, so claim the rail's VF"
        return ""

    @property
    def child_range(self) -> str:
        return str(oke_children(self.settings))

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
            if child.needs_routes and not child.ipv6_gateway:
                raise ValueError(f"{name} has no IPv6 router yet")
            pool = Range(subnet=prefix, exclude=tuple(str(ip) for ip in ips if ip.version == 6))
            return child.layer(
                [pool], [child.ipv6_gateway], Interface(type="IPVLAN", accept_ra=False)
            )
        if not parents:
            raise ValueError(f"{name} has no address in {OKE_PARENTS} yet")
        children, offset = oke_children(self.settings), int(parents[0]) - int(OKE_PARENTS[0])
        if offset >= children.num_addresses:
            raise ValueError(f"the child range {children} has no room for {parents[0]}: widen it")
        if rival := child.network.overlapping_route or self._used_within(children):
            raise ValueError(
                f"the child range {children} overlaps {rival}, which this node uses: give all "
                f"nodes another, with --cloud-provider-options={OKE_CHILDREN}=CIDR"
            )
        address = f"{children[offset]}/{children.prefixlen}"
        return child.layer((), (), Interface(type="IPVLAN", addresses=(address,)))

    def _used_within(self, children: IPv4Network) -> str:
        """A VNIC's subnet or the API server's address, which a child's route would hide."""
        for cidr in (*self._vnic_subnets, os.environ.get("KUBERNETES_SERVICE_HOST", "")):
            with contextlib.suppress(ValueError):
                if children.overlaps(IPv4Network(cidr, strict=False)):
                    return cidr
        return ""


def _suffix(key: str, ocid: object, faults: list[Fault]) -> str:
    if isinstance(ocid, str) and "ocid" in ocid and "." in ocid:
        return ocid.rpartition(".")[2][-MAX_SUFFIX:]
    if ocid:
        faults.append(Fault(f"rdmaTopologyData.{key}", ocid, "expected an OCID"))
    return ""


CLOUD = Oke
