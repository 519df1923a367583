"""Labels each Node with `dra.net/leaf-group`: the same for nodes under the same set of switches.

The switch last heard on each rail is kept in an annotation of the Node. So the label outlasts a
silent switch, a link that is dead or withdrawn, and a restart of the controller or the kubelet.
"""

import hashlib
import json
import re
import time
from collections.abc import Iterable, Mapping

import msgspec

from nicbus import DRIVER
from nicbus.kube import paths
from nicbus.kube.client import Ignored
from nicbus.kube.errors import unless_gone
from nicbus.kube.nodes import LEAF_GROUP
from nicbus.kube.objects import Fields, Meta, Object
from nicbus.kube.reconciler import Again, Reconciler
from nicbus.kube.resource_slice import Value
from nicbus_controller.cache import Cache
from nicbus_controller.term import Jobs, Term

#: @annotation dra.net/leaf-switches (Node): Each rail's last switch, so that the leaf group
#: outlasts a dead or silent link. A link that is no longer offered is forgotten after an hour.
SWITCHES = f"{DRIVER}/leaf-switches"
SETTLE_S = 45.0  # Switches send LLDP each 30 s, and not in step.
FORGET_S = 3600.0  # For a link that the node no longer offers, while it offers others.

_WRITES_AT_ONCE = 8


class _Labels(Fields, kw_only=True):
    group: str = msgspec.field(default="", name=LEAF_GROUP)


class _Annotations(Fields, kw_only=True):
    switches: str = msgspec.field(default="", name=SWITCHES)


class _NodeMeta(Meta, kw_only=True):
    labels: _Labels = msgspec.field(default_factory=_Labels)
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


class _Node(Object, kw_only=True):
    metadata: _NodeMeta

    @property
    def remembered(self) -> dict[str, str]:
        try:
            return msgspec.json.decode(self.metadata.annotations.switches, type=dict[str, str])
        except msgspec.DecodeError:
            return {}


class _Attributes(Fields, kw_only=True):
    switch: Value = msgspec.field(default=Value(), name=f"{DRIVER}/switch")
    pf_name: Value = msgspec.field(default=Value(), name=f"{DRIVER}/pfName")
    rdma: Value = msgspec.field(default=Value(), name=f"{DRIVER}/rdma")
    default_route: Value = msgspec.field(default=Value(), name=f"{DRIVER}/defaultRoute")


class _Device(Fields, kw_only=True):
    name: str
    attributes: _Attributes = msgspec.field(default_factory=_Attributes)


class _Spec(Fields, kw_only=True):
    node_name: str = ""
    devices: tuple[_Device, ...] = ()


class _Slice(Object, kw_only=True):
    spec: _Spec


def group_of(switches: Iterable[str]) -> str:
    """A label's value, which begins with the first switch's name for the reader's sake."""
    if not (names := sorted(set(switches))):
        return ""
    digest = hashlib.sha256(json.dumps(names).encode()).hexdigest()[:10]
    return f"{re.sub('[^A-Za-z0-9]+', '-', names[0])[:40].strip('-')}-{digest}".lstrip("-")


def _rails(devices: list[_Device]) -> dict[str, str]:
    """Each rail's switch, or "" where none is heard. A storage or management link is no rail."""
    with_rdma = [device for device in devices if device.attributes.rdma.flag]
    secondary = [device for device in devices if not device.attributes.default_route.flag]
    return {
        device.attributes.pf_name.text or device.name: device.attributes.switch.text or ""
        for device in with_rdma or secondary or devices
    }


class _Labeller:
    def __init__(self, term: Term) -> None:
        self._term, ours = term, f"spec.driver={DRIVER}"
        self._nodes = term.caches.add(Cache(term.api, paths.NODES, _Node))
        slices = term.caches.add(Cache(term.api, paths.SLICES, _Slice, field_selector=ours))
        self._slices = slices.index(lambda piece: [piece.spec.node_name])
        # These are by node: since when its group should change, and when each link went.
        self._unsettled_since: dict[str, float] = {}
        self._gone_since: dict[str, dict[str, float]] = {}
        self.reconciler: Reconciler[str, None] = Reconciler(
            "leaf groups", update=self._label, at_once=_WRITES_AT_ONCE
        )
        self._nodes.subscribe(lambda *sides: self._look_at(n.metadata.name for n in sides if n))
        slices.subscribe(lambda *sides: self._look_at(s.spec.node_name for s in sides if s))

    def _look_at(self, names: Iterable[str]) -> None:
        for name in names:
            self.reconciler.update(name, None)

    async def _label(self, name: str, _: None) -> Again | None:
        await self._term.caches.wait_until_current()
        node, now = self._nodes.get(name), time.monotonic()
        rails = _rails([device for piece in self._slices[name] for device in piece.spec.devices])
        is_set_by_hand = (
            node and node.metadata.labels.group and not node.metadata.annotations.switches
        )
        if not node or not rails or is_set_by_hand:
            self._unsettled_since.pop(name, None)
            self._gone_since.pop(name, None)
            return None
        switches = self._still_remembered(node, rails, now)
        switches |= {rail: switch for rail, switch in rails.items() if switch}
        group = group_of(switches.values())
        is_change = group not in (node.metadata.labels.group, group_of(node.remembered.values()))
        if is_change and not all(rails.values()):
            if (wait_s := self._unsettled_since.setdefault(name, now) + SETTLE_S - now) > 0:
                return Again(wait_s)
        else:
            self._unsettled_since.pop(name, None)
        if (switches, group) != (node.remembered, node.metadata.labels.group):
            await self._write(name, group, switches)
        gone = self._gone_since.get(name, {}).values()
        return Again(max(min(gone) + FORGET_S - now, SETTLE_S)) if gone else None

    def _still_remembered(
        self, node: _Node, rails: Mapping[str, str], now: float
    ) -> dict[str, str]:
        name, remembered = node.metadata.name, node.remembered
        earlier = self._gone_since.pop(name, {})
        if gone := {rail: earlier.get(rail, now) for rail in remembered.keys() - rails.keys()}:
            self._gone_since[name] = gone
        return {r: switch for r, switch in remembered.items() if now < gone.get(r, now) + FORGET_S}

    async def _write(self, name: str, group: str, switches: Mapping[str, str]) -> None:
        noted = json.dumps(switches, sort_keys=True) if switches else None
        patch = {
            "metadata": {"labels": {LEAF_GROUP: group or None}, "annotations": {SWITCHES: noted}}
        }
        await unless_gone(self._term.api.patch(paths.node_path(name), patch, type=Ignored))


def leaf_groups(term: Term) -> Jobs:
    return {"leaf groups": _Labeller(term).reconciler.run}
