"""The SR-IOV device plugin's resources, from its ConfigMap or the operator's policies."""

import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from nicbus import DRIVER
from nicbus_cli.manifests.multus import nodes
from nicbus_cli.manifests.multus.network import Network, any_of, is_one_of, omit_empty
from nicbus_cli.manifests.multus.source import InputObject, Source

_ANY_VF = f'device.attributes["{DRIVER}"].?vfIndex.hasValue()'
_USER_SPACE_DRIVERS = ("vfio-pci", "igb_uio", "uio_pci_generic")
_USUAL_NODE_LABELS = ("feature.node.kubernetes.io/network-sriov.capable", "kubernetes.io/os")
_MAX_VFS = 1024


@dataclass
class Resource:
    source: Source
    line: int
    prefix: str
    name: str
    choices: list[str] = field(default_factory=list)  # A device matches if one of them is true.
    is_vfio: bool = False
    mtu: int | None = None
    node_labels: list[dict[str, str]] = field(default_factory=list)  # Of each of its policies.
    is_converted: bool = True


class _Selection(NamedTuple):
    """One of a resource's selectors."""

    expression: str
    allowed: dict[str, set[object]]  # By the selector's key. An empty set allows anything.

    def may_overlap(self, other: "_Selection") -> bool:
        pairs = ((values, other.allowed[key]) for key, values in self.allowed.items())
        return not any(ours and theirs and ours.isdisjoint(theirs) for ours, theirs in pairs)

    def without(self, others: list["_Selection"]) -> str:
        taken = (f"!({other.expression})" for other in others if self.may_overlap(other))
        return " && ".join((self.expression, *taken))


def variable_name(resource: str) -> str:
    """The variable in which the device plugin tells a container its devices."""
    return "PCIDEVICE_" + re.sub(r"\W", "_", resource, flags=re.ASCII).upper()


class Resources:
    def __init__(self) -> None:
        # The names have no prefix, since a flag of the device plugin may set any.
        self.by_name: dict[str, Resource] = {}
        self.used: set[str] = set()
        self.has_bound_vfs = False  # Something other than nicbus binds VFs to vfio-pci.
        self._vf_rules: list[tuple[int, int, str]] = []  # Priority, count and CEL.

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
        resource = self.by_name.get(name)
        return resource if resource and slash and resource.prefix in ("", prefix) else None

    def apply(self, network: Network) -> None:
        """Give the network its resource's devices."""
        if network.resource:
            network.config["env"] = {variable_name(network.resource): "{pciAddresses}"}
        if network.has_any_prefix:
            resource = self.by_name.get(network.resource.rpartition("/")[2])
        else:
            resource = self.find(network.resource)
        if resource is None:
            what = f"resource {network.resource}" if network.resource else "a resourceName"
            network.source.guess(
                network.line,
                f"no ConfigMap or SriovNetworkNodePolicy that was given has {what}, so the class "
                "selects any VF: give that file too",
            )
            network.selectors = [_ANY_VF]
            return
        self.used.add(resource.name)
        if not resource.is_converted:
            network.source.error(network.line, f"its resource {resource.name} was not converted")
            return
        network.node_labels = resource.node_labels if all(resource.node_labels) else []
        network.selectors = [any_of(resource.choices)] if resource.choices else []
        if resource.is_vfio:
            network.config["vf"] = network.config.get("vf", {}) | {"driver": "vfio-pci"}
        network.interface |= omit_empty(mtu=resource.mtu)

    def _add(self, entry: InputObject, prefix: str) -> Resource:
        name = entry.text("resourceName")
        resource = Resource(entry.source, entry.line(), prefix, name)
        if not re.fullmatch(r"[A-Za-z0-9._-]+", name):  # As in Kubernetes' resource names.
            entry.error("resourceName", "use letters, digits, '-', '_' and '.', with no prefix")
            return resource
        known = self.by_name.setdefault(name, resource)
        if known.prefix != prefix:
            entry.error("resourceName", "another prefix has this name too: convert them apart")
            known.is_converted = False
        return known

    def read_list(self, config: InputObject) -> None:
        """The device plugin gives each device to the first resource that selects it."""
        earlier: list[_Selection] = []
        for entry in config.children("resourceList"):
            if entry.text("deviceType") not in ("", "netDevice"):
                entry.warn("deviceType", "it stays the device plugin's, as it is no network device")
                continue
            errors_before = entry.source.errors
            resource = self._add(entry, entry.text("resourcePrefix"))
            own = [self._read_selectors(each, resource) for each in entry.children("selectors")]
            resource.choices += (selection.without(earlier) for selection in own)
            earlier += own
            if not entry.peek("selectors"):
                entry.error("selectors", "give selectors")
            unsupported = {"additionalInfo": "use the class's env for more variables"}
            entry.report_unused(
                "the device plugin", ignored=["excludeTopology"], unsupported=unsupported
            )
            resource.is_converted &= entry.source.errors == errors_before

    def _read_selectors(self, selectors: InputObject, resource: Resource) -> _Selection:
        drivers = selectors.texts("drivers")
        kernel_drivers = ["mlx5_core" if driver == "mlx5_ib" else driver for driver in drivers]
        kernel_drivers = [driver for driver in kernel_drivers if driver not in _USER_SPACE_DRIVERS]
        if drivers and not kernel_drivers:
            resource.is_vfio = self.has_bound_vfs = True
            if "vfio-pci" not in drivers:
                selectors.lost("drivers", "of drivers for user space nicbus has vfio-pci")
        elif len(kernel_drivers) < len(drivers):
            selectors.lost(
                "drivers", "the class selects only those of the kernel's network drivers"
            )
        clauses = [
            *_id_clauses(selectors.texts("vendors"), selectors.texts("devices")),
            *_pf_clauses(selectors, "pfNames", "pfName"),
            *_pf_clauses(selectors, "rootDevices", "pfPciAddress"),
        ]
        lists: dict[str, list[str] | list[bool]] = {
            "driver": ["vfio-pci"] if drivers and not kernel_drivers else kernel_drivers,
            "pciAddress": [address.lower() for address in selectors.texts("pciAddresses")],
            "encapsulation": selectors.texts("linkTypes"),
            "rdma": [True] if selectors.flag("isRdma") else [],
        }
        clauses += (is_one_of(name, values) for name, values in lists.items() if values)
        others = ("ddpProfiles", "pKeys", "acpiIndexes", "vdpaType", "auxTypes")
        unsupported = dict.fromkeys(others, "devices have no such attribute")
        unsupported["needVhostNet"] = "nicbus gives pods no /dev/vhost-net"
        selectors.report_unused("the device plugin", unsupported=unsupported)
        if not clauses:
            why = "these select every NIC, and the class only VFs: name the devices"
            selectors.source.guess(selectors.line(), why)
        allowed: dict[str, set[object]] = {name: set(values) for name, values in lists.items()}
        for key in ("vendors", "devices"):
            allowed[key] = {number.lower().zfill(4) for number in selectors.texts(key)}
        for key in ("pfNames", "rootDevices"):
            allowed[key] = {
                (name, index)
                for name, spans in _spans_by_pf(selectors, key).items()
                for index in _vf_indexes(spans) or range(_MAX_VFS)
            }
        return _Selection(" && ".join(clauses) or _ANY_VF, allowed)

    def read_policy(self, spec: InputObject) -> None:
        resource, nics = self._add(spec, ""), spec.child("nicSelector")
        resource.mtu = spec.number("mtu") or None
        if resource.mtu:
            spec.warn(
                "mtu", "the pods get it, but nicbus does not set the PF's: do so on the nodes"
            )
        resource.is_vfio = spec.text("deviceType") == "vfio-pci"
        by_pf = [
            *_pf_clauses(nics, "pfNames", "pfName"),
            *_pf_clauses(nics, "rootDevices", "pfPciAddress"),
        ]
        vendors, products = nics.texts("vendor"), nics.texts("deviceID")
        if products and not by_pf:
            nics.guess(
                "deviceID", "a VF does not tell its PF's id, so the class goes by the vendor"
            )
        clauses = [*(by_pf or [_ANY_VF]), *_id_clauses(vendors, [])]
        resource.choices.append(" && ".join(clauses))
        spec.flag("isRdma")  # An RDMA device comes with its link.
        count, priority = spec.number("numVfs"), spec.number("priority") or 0
        selector = spec.child("nodeSelector")
        labels = {key: _label_value(selector.peek(key)) for key in selector}
        resource.node_labels.append(
            {k: v for k, v in labels.items() if k not in _USUAL_NODE_LABELS}
        )
        if len(set(resource.choices)) > 1 and len(set(map(str, resource.node_labels))) > 1:
            why = "a class knows no nodes, so on these it selects the other policies' VFs too"
            spec.guess("nodeSelector", why)
        conditions = [*(nodes.has_label(key, [labels[key]]) for key in labels), *_pf_filter(nics)]
        is_managed = not spec.flag("externallyManaged")
        for key, usual in (("eSwitchMode", "legacy"), ("linkType", "eth")):
            if spec.text(key).lower() not in ("", usual):
                spec.lost(key, "nicbus does not change a NIC's mode: set it on the nodes")
        nics.report_unused(
            "the operator", unsupported={"netFilter": "devices have no such attribute"}
        )
        unsupported = dict.fromkeys(("needVhostNet", "vdpaType", "bridge"), "it has no counterpart")
        spec.report_unused("the operator", ignored=["excludeTopology"], unsupported=unsupported)
        resource.is_converted &= not spec.source.errors
        if count and is_managed and not spec.source.errors:
            self._vf_rules.append((priority, count, " && ".join(conditions) or "true"))


def _label_value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _id_clauses(vendors: list[str], products: list[str]) -> list[str]:
    vendors, products = ([number.lower().zfill(4) for number in ids] for ids in (vendors, products))
    if vendors and products:
        return [
            is_one_of(
                "pciId", [f"{vendor}:{product}" for vendor in vendors for product in products]
            )
        ]
    pci_id = f'device.attributes["{DRIVER}"].?pciId.orValue("")'
    tests = [f"{pci_id}.startsWith({json.dumps(f'{vendor}:')})" for vendor in vendors]
    tests += (f"{pci_id}.endsWith({json.dumps(f':{product}')})" for product in products)
    return [any_of(tests)] if tests else []


def _spans_by_pf(selectors: InputObject, key: str) -> dict[str, str]:
    """A PF may name some of its VFs, as in eth0#0-3,7. Only a PF's first entry counts."""
    spans_by_pf: dict[str, str] = {}
    for text in selectors.texts(key):
        name, _, spans = text.partition("#")
        spans_by_pf.setdefault(name.lower() if key == "rootDevices" else name, spans)
    return spans_by_pf


def _pf_clauses(selectors: InputObject, key: str, attribute: str) -> list[str]:
    """The clause, if any, for a list of PFs."""
    choices, whole_pfs = [], []
    for name, spans in _spans_by_pf(selectors, key).items():
        if not spans:
            whole_pfs.append(name)
        elif indexes := _vf_indexes(spans):
            choices.append(f"{is_one_of(attribute, [name])} && {is_one_of('vfIndex', indexes)}")
        else:
            selectors.error(key, "after # use numbers and spans, as in eth0#0-3,7")
    if whole_pfs:
        choices.append(is_one_of(attribute, whole_pfs))
    return [any_of(choices)] if choices else []


def _vf_indexes(spans: str) -> list[int] | None:
    """None if the text is malformed. Spans that hold no VF give an index that no VF has."""
    indexes: set[int] = set()
    for span in spans.split(","):
        if not (match := re.fullmatch(r"([0-9]{1,4})(?:-([0-9]{1,4}))?", span)):
            return None
        indexes.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(index for index in indexes if index < _MAX_VFS) or [_MAX_VFS]


def _pf_filter(nics: InputObject) -> list[str]:
    """Clauses for --sriov-vfs that select the PFs of a policy's `nicSelector`."""

    def read(attribute: str) -> str:
        return f'attributes["{DRIVER}/{attribute}"].StringValue'

    clauses = [
        f"{read(attribute)} in {json.dumps(list(pfs))}"
        for attribute, key in (("ifName", "pfNames"), ("pciAddress", "rootDevices"))
        if (pfs := _spans_by_pf(nics, key))
    ]
    for vendor in nics.texts("vendor"):
        clauses.append(f"{read('pciId')}.startsWith({json.dumps(f'{vendor.lower()}:')})")
    if not nics.texts("pfNames") + nics.texts("rootDevices"):
        for product in nics.texts("deviceID"):
            clauses.append(f"{read('pciId')}.endsWith({json.dumps(f':{product.lower()}')})")
    return clauses
