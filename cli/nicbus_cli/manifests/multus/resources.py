"""The SR-IOV device plugin's resources, from its ConfigMap or the operator's policies."""

import json
import re
from dataclasses import dataclass, field

from nicbus_cli.manifests.multus.network import Network, any_of, is_one_of, said
from nicbus_cli.manifests.multus.source import Settings, Source

_ANY_VF = 'device.attributes["dra.net"].?vfIndex.hasValue()'
_USER_SPACE = ("vfio-pci", "igb_uio", "uio_pci_generic")
_USUAL_NODES = ("feature.node.kubernetes.io/network-sriov.capable", "kubernetes.io/os")
_MOST_VFS = 1024


@dataclass
class Resource:
    source: Source
    line: int
    prefix: str
    name: str
    choices: list[str] = field(default_factory=list)  # A device matches if one of them is true.
    is_vfio: bool = False
    mtu: int | None = None


def variable(resource: str) -> str:
    """The one in which the device plugin tells a container its devices."""
    return "PCIDEVICE_" + re.sub(r"\W", "_", resource, flags=re.ASCII).upper()


class Resources:
    def __init__(self) -> None:
        self.by_name: dict[str, Resource] = {}  # With no prefix: the plugin's flag may set any.
        self.used: set[str] = set()
        self.has_bound_vfs = False  # To vfio-pci, by something other than nicbus.
        self._vf_rules: list[tuple[int, int, str]] = []

    @property
    def vf_rules(self) -> list[str]:
        """For --sriov-vfs. Of one PF's policies, the lowest priority wins, then the most VFs."""
        ordered = sorted(self._vf_rules, key=lambda rule: (rule[0], -rule[1], rule[2]))
        counts: dict[str, int] = {}
        for _, count, expression in ordered:
            counts.setdefault(expression, count)
        return [f"{count}: {expression}" for expression, count in counts.items()]

    def find(self, full_name: str) -> Resource | None:
        prefix, slash, name = full_name.rpartition("/")
        found = self.by_name.get(name)
        return found if found and slash and found.prefix in ("", prefix) else None

    def apply(self, network: Network) -> None:
        """Give the network its resource's devices."""
        if network.resource:
            network.config["env"] = {variable(network.resource): "{pciAddresses}"}
        if (resource := self.find(network.resource)) is None:
            what = f"resource {network.resource}" if network.resource else "a resourceName"
            network.source.warn(
                network.line,
                f"no ConfigMap or SriovNetworkNodePolicy that was given has {what}, so the class "
                "selects any VF: give that file too, or narrow the selector",
            )
            network.selectors = [_ANY_VF]
            return
        self.used.add(resource.name)
        network.selectors = [any_of(resource.choices)] if resource.choices else []
        if resource.is_vfio:
            network.config["vf"] = network.config.get("vf", {}) | {"driver": "vfio-pci"}
        network.interface |= said(mtu=resource.mtu)

    def _add(self, given: Settings, prefix: str) -> Resource:
        name = given.text("resourceName")
        return self.by_name.setdefault(name, Resource(given.source, given.line(), prefix, name))

    def read_list(self, config: Settings) -> None:
        for entry in config.children("resourceList"):
            resource = self._add(entry, entry.text("resourcePrefix"))
            if entry.text("deviceType") not in ("", "netDevice"):
                entry.lost("deviceType", "nicbus offers network devices alone")
                continue
            for selectors in entry.children("selectors"):
                resource.choices.append(self._read_selectors(selectors, resource))
            if not entry.peek("selectors"):
                entry.lost("selectors", "give selectors")
            lacking = {"additionalInfo": "use the class's env for more variables"}
            entry.finish("the device plugin", ignored=["excludeTopology"], lacking=lacking)

    def _read_selectors(self, given: Settings, resource: Resource) -> str:
        drivers = given.texts("drivers")
        kernels = ["mlx5_core" if one == "mlx5_ib" else one for one in drivers]
        kernels = [one for one in kernels if one not in _USER_SPACE]
        if drivers and not kernels:
            resource.is_vfio = self.has_bound_vfs = True
            if "vfio-pci" not in drivers:
                given.lost("drivers", "of drivers for user space nicbus has vfio-pci")
        elif len(kernels) < len(drivers):
            given.warn("drivers", "the class selects only those of the kernel's network drivers")
        clauses = [
            *_ids(given.texts("vendors"), given.texts("devices")),
            *_of_pfs(given, "pfNames", "pfName"),
            *_of_pfs(given, "rootDevices", "pfPciAddress"),
        ]
        lists: dict[str, list[str] | list[bool]] = {
            "driver": ["vfio-pci"] if drivers and not kernels else kernels,
            "pciAddress": [one.lower() for one in given.texts("pciAddresses")],
            "encapsulation": given.texts("linkTypes"),
            "rdma": [True] if given.flag("isRdma") else [],
        }
        clauses += (is_one_of(name, values) for name, values in lists.items() if values)
        others = ("ddpProfiles", "pKeys", "acpiIndexes", "vdpaType", "auxTypes")
        lacking = dict.fromkeys(others, "devices have no such attribute")
        lacking["needVhostNet"] = "nicbus gives pods no /dev/vhost-net"
        given.finish("the device plugin", lacking=lacking)
        return " && ".join(clauses) or _ANY_VF

    def read_policy(self, spec: Settings) -> None:
        resource, nics = self._add(spec, ""), spec.child("nicSelector")
        resource.mtu = spec.number("mtu") or None
        if resource.mtu:
            spec.warn(
                "mtu", "the pods get it, but nicbus does not set the PF's: do so on the nodes"
            )
        resource.is_vfio = spec.text("deviceType") == "vfio-pci"
        by_pf = [*_of_pfs(nics, "pfNames", "pfName"), *_of_pfs(nics, "rootDevices", "pfPciAddress")]
        vendors, products = nics.texts("vendor"), nics.texts("deviceID")
        if products and not by_pf:
            nics.warn("deviceID", "a VF does not tell its PF's id, so the class goes by the vendor")
        clauses = [*(by_pf or [_ANY_VF]), *_ids(vendors, [])]
        resource.choices.append(" && ".join(clauses))
        spec.flag("isRdma")  # An RDMA device comes with its link.
        count, priority = spec.number("numVfs"), spec.number("priority") or 0
        if count and not spec.flag("externallyManaged"):
            self._vf_rules.append((priority, count, _selecting_pfs(nics)))
        if set(spec.child("nodeSelector")) - set(_USUAL_NODES):
            spec.warn(
                "nodeSelector", "the class and args.sriovVFs hold on every node that has nicbus"
            )
        for key, usual in (("eSwitchMode", "legacy"), ("linkType", "eth")):
            if spec.text(key).lower() not in ("", usual):
                spec.lost(key, "nicbus does not change a NIC's mode: set it on the nodes")
        nics.finish("the operator", lacking={"netFilter": "devices have no such attribute"})
        lacking = dict.fromkeys(("needVhostNet", "vdpaType", "bridge"), "it has no counterpart")
        spec.finish("the operator", ignored=["excludeTopology"], lacking=lacking)


def _ids(vendors: list[str], products: list[str]) -> list[str]:
    vendors, products = ([one.lower().zfill(4) for one in ids] for ids in (vendors, products))
    if vendors and products:
        return [is_one_of("pciId", [f"{one}:{other}" for one in vendors for other in products])]
    read = 'device.attributes["dra.net"].?pciId.orValue("")'
    tests = [f"{read}.startsWith({json.dumps(f'{one}:')})" for one in vendors]
    tests += (f"{read}.endsWith({json.dumps(f':{one}')})" for one in products)
    return [any_of(tests)] if tests else []


def _of_pfs(given: Settings, key: str, attribute: str) -> list[str]:
    """Each may have the VFs that it means, as in eth0#0-3,7."""
    choices, whole = [], []
    for text in given.texts(key):
        name, _, parts = text.partition("#")
        spans = [re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", one) for one in parts.split(",")]
        if not parts:
            whole.append(name)
        elif all(spans):
            found = filter(None, spans)
            indexes = {n for one in found for n in range(int(one[1]), int(one[2] or one[1]) + 1)}
            listed = sorted(n for n in indexes if n < _MOST_VFS) or [_MOST_VFS]
            choices.append(f"{is_one_of(attribute, [name])} && {is_one_of('vfIndex', listed)}")
        else:
            given.lost(key, "after # use numbers and spans, as in eth0#0-3,7")
    choices += [is_one_of(attribute, whole)] if whole else []
    return [any_of(choices)] if choices else []


def _selecting_pfs(nics: Settings) -> str:
    """In the shape of --filter."""

    def read(attribute: str) -> str:
        return f'attributes["dra.net/{attribute}"].StringValue'

    clauses = [
        f"{read(attribute)} in {json.dumps([one.partition('#')[0] for one in values])}"
        for attribute, key in (("ifName", "pfNames"), ("pciAddress", "rootDevices"))
        if (values := nics.texts(key))
    ]
    for vendor in nics.texts("vendor"):
        clauses.append(f"{read('pciId')}.startsWith({json.dumps(f'{vendor.lower()}:')})")
    if not nics.texts("pfNames") + nics.texts("rootDevices"):
        for product in nics.texts("deviceID"):
            clauses.append(f"{read('pciId')}.endsWith({json.dumps(f':{product.lower()}')})")
    return " && ".join(clauses) or "true"
