"""Why the scheduler can't allocate a claim, found by evaluating it against the slices."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nicbus import DRIVER
from nicbus.base.text import count, some
from nicbus.config.faults import show
from nicbus.kube import selectors
from nicbus.kube.claims import Choice, Constraint, DetailedClaim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.objects import is_tolerated
from nicbus.kube.quantity import parse_quantity
from nicbus.kube.selectors import Selector
from nicbus_cli.cluster.reader import Device, Users, by_node, user_of
from nicbus_cli.cluster.tables import is_ours

_REMEDIES = {
    "NoCarrier": "check the cable and the switch port",
    "RDMAPortDown": "check the cable and the subnet manager",
    "DeviceMissing": "plug it in again",
    "DriverNotReady": "see `nicbus get nodes --unhealthy`",
}


class Unallocatable(Exception):
    """With the lines that say why."""


@dataclass
class Offer:
    """What a claim may be given."""

    devices: list[Device]  # On the nodes that its pod may run on.
    elsewhere: list[Device]
    classes: dict[str, DeviceClass]
    users: Users


def reasons(claims: Sequence[DetailedClaim], offer: Offer) -> list[str]:
    """Empty where nothing of the driver's stands in the way."""
    lines: list[str] = []
    met: list[tuple[DetailedClaim, str, Choice, list[Device]]] = []
    for claim in claims:
        for request in claim.spec.devices.requests:
            said = []
            for name, ask in request.choices.items():
                try:
                    if is_ours(offer.classes.get(ask.device_class_name)):
                        met.append((claim, name, ask, _free_for(ask, offer)))
                    break
                except Unallocatable as error:
                    first, *rest = error.args
                    said += [f"claim {claim.metadata.name}, request {name}: {first}"]
                    said += (f"  {line}" for line in rest)
            else:
                lines += said
    return lines or list(_together(met))


def _free_for(ask: Choice, offer: Offer) -> list[Device]:
    if (device_class := offer.classes.get(ask.device_class_name)) is None:
        near = difflib.get_close_matches(ask.device_class_name, offer.classes, n=3, cutoff=0.5)
        hint = f"Did you mean {' or '.join(near)}?" if near else "Make it, or name another."
        raise Unallocatable(f"there is no DeviceClass {ask.device_class_name}", hint)
    if not offer.devices and not offer.elsewhere:
        hint = "See `nicbus get nodes`, and `nicbus devices` on a node for what it withholds."
        raise Unallocatable("no node publishes a device", hint)
    texts = [
        (f"class {ask.device_class_name}'s", one.cel.expression)
        for one in device_class.spec.selectors
    ]
    texts += (("its", one.cel.expression) for one in ask.selectors)
    matching = offer.devices + offer.elsewhere
    for whose, expression in texts:
        matching = _selected(matching, expression, whose)
    allowed = {one.node for one in offer.devices}
    if not (near_by := [one for one in matching if one.node in allowed]):
        raise Unallocatable(
            f"only nodes that the pod may not run on have one: {some([*by_node(matching)])}",
            "Check the pod's nodeSelector, affinity and tolerations, and for a cordon.",
        )
    return _available(near_by, ask, offer.users)


def _selected(devices: list[Device], expression: str, whose: str) -> list[Device]:
    try:
        whole = Selector(expression)
        parts = [Selector(clause) for clause in selectors.clauses(expression)]
    except ValueError as error:
        raise Unallocatable(f"nicbus can't evaluate {whose} selector: {error}") from None
    outcomes = [(one, whole(one.entry)) for one in devices]
    failed = [(one, outcome) for one, outcome in outcomes if outcome.error]
    if (matching := [one for one, outcome in outcomes if outcome]) and not failed:
        return matching
    for part in parts:
        if not (left := [one for one in devices if part(one.entry)]):
            others = f"none of the {len(devices)} devices that are left"
            raise Unallocatable(
                f"{whose} clause `{part.expression}` matches {others}", *_nearest(part, devices)
            )
        devices = left
    device, outcome = failed[0]
    raise Unallocatable(
        f"{whose} selector fails on {device} and {len(failed) - 1} more, which stops the "
        f"scheduler: {outcome.error}",
        f'Guard it, as in device.attributes["{DRIVER}"].?{outcome.missing or "NAME"}.orValue("").',
    )


def _nearest(clause: Selector, devices: list[Device]) -> Iterator[str]:
    """What the devices have for the attributes that the clause reads."""
    text = re.sub(r"""attributes\s*\[[^]]*\]|orValue\([^)]*\)""", "", clause.expression)
    wanted = re.findall(r"""["']([^"']*)["']""", text)
    numbers = [int(one) for one in re.findall(r"(?<![\w\"'.])\d+\b", text)]

    def distance(value: object) -> float:
        if isinstance(value, int) and numbers:
            return abs(value - numbers[0])
        return -max(
            (difflib.SequenceMatcher(None, one, str(value)).ratio() for one in wanted), default=0
        )

    for full_name in selectors.attributes_in(clause.expression):
        name = full_name.removeprefix(f"{DRIVER}/")
        found = (one.get(full_name) for one in devices)
        counts = Counter(str(v) if isinstance(v, list) else v for v in found if v is not None)
        if counts:
            nearest = sorted(counts, key=distance)
            listed = some([f"{show(value)} ({counts[value]})" for value in nearest], 5)
            yield f"The nearest values of {name} are {listed}."
        elif name not in selectors.ATTRIBUTES and (near := selectors.nearest_attribute(name)):
            yield f"No device has an attribute {name}: did you mean {near}?"
        else:
            yield f"None of them has the attribute {name}."


def _lacking(device: Device, ask: Choice, users: Users) -> str:
    """The capacity of which a shared device has too little left."""
    wanted = {
        k.removeprefix(f"{DRIVER}/"): parse_quantity(v) for k, v in ask.capacity.requests.items()
    }
    if device.entry.allow_multiple_allocations:
        wanted = {"interfaces": 1} | wanted
    for name, amount in wanted.items():
        capacity = device.entry.capacity.get(name)
        taken = (result.consumed_capacity for _, result in users.get(device.key, ()))
        used = sum(parse_quantity(one.get(name, 0)) for one in taken)
        if capacity is None or used + amount > int(capacity.value):
            return name
    return ""


def _available(devices: list[Device], ask: Choice, users: Users) -> list[Device]:
    tainted, held, full, free = (list[Device]() for _ in range(4))
    for device in devices:
        is_taken = device.key in users and not device.entry.allow_multiple_allocations
        if not all(is_tolerated(taint, ask.tolerations) for taint in device.entry.taints):
            tainted.append(device)
        elif is_taken and not ask.admin_access:
            held.append(device)
        else:
            (full if _lacking(device, ask, users) else free).append(device)
    totals, left = Counter(one.node for one in devices), Counter(one.node for one in free)
    is_all = ask.allocation_mode == "All"
    if any(n >= (totals[node] if is_all else ask.count) for node, n in left.items()):
        return free
    if not is_all and ask.count > (most := max(totals.values())):
        raise Unallocatable(
            f"it asks for {ask.count} devices, and no node has more than {most} that match",
            f"Lower its count to {most}, or widen its selectors.",
        )
    wanted = "all of a node's" if is_all else count(ask.count, "device")
    most = max(left.values(), default=0)
    are_free = f"no node has more than {most} free" if most else "none is free"
    lines = [f"it asks for {wanted}, and of the {len(devices)} that match {are_free}"]
    for reason in dict.fromkeys(one.taints[0] for one in tainted):
        names = [str(one) for one in tainted if one.taints[0] == reason]
        remedy = _REMEDIES.get(reason, "see the Node's Events")
        lines.append(f"Tainted for {reason}: {some(names)}. To mend it, {remedy}.")
    if held:
        holders = list(dict.fromkeys(user_of(users[one.key][0][0]) for one in held))
        lines.append(f"{len(held)} held by {some(holders)}. The pod starts once enough are free.")
    if full:
        names = [f"{one} ({_lacking(one, ask, users)})" for one in full]
        lines.append(f"Too little capacity is left on {some(names)}. Ask for less, or wait.")
    raise Unallocatable(*lines)


def _together(met: list[tuple[DetailedClaim, str, Choice, list[Device]]]) -> Iterator[str]:
    """Requests that can each be met may yet not be on one node."""
    places = [(claim, name, ask, by_node(free)) for claim, name, ask, free in met]
    names = some([name for _, name, _, _ in met], 6)
    nodes = [
        node
        for node in (places[0][3] if places else ())
        if _has_room([(ask, free.get(node, [])) for _, _, ask, free in places])
    ]
    if places and not nodes:
        yield f"requests {names} can each be met, but no one node has free devices for them all"
        yield "  See `nicbus get nodes` for how many are free."
        return
    for claim in {id(claim): claim for claim, *_ in met}.values():
        for constraint in claim.spec.devices.constraints:
            covered = [
                (ask, free)
                for owner, name, ask, free in places
                if owner is claim
                and (
                    not constraint.requests
                    or {name, name.partition("/")[0]} & {*constraint.requests}
                )
            ]
            if covered and not any(_can_hold(constraint, covered, node) for node in nodes):
                attribute = constraint.match_attribute or constraint.distinct_attribute
                unmet = f"no node's free devices meet its constraint on {attribute}"
                yield f"claim {claim.metadata.name}: {unmet}"
                yield "  Compare that attribute in `nicbus get devices -o json`."


def _has_room(wanted: list[tuple[Choice, list[Device]]]) -> bool:
    if any(len(free) < ask.count for ask, free in wanted):
        return False
    whole = [
        pair for pair in wanted if not any(d.entry.allow_multiple_allocations for d in pair[1])
    ]
    distinct = {one.key for _, free in whole for one in free}
    return len(distinct) >= sum(ask.count for ask, _ in whole if not ask.admin_access)


def _can_hold(
    constraint: Constraint, covered: list[tuple[Choice, dict[str, list[Device]]]], node: str
) -> bool:
    attribute = constraint.match_attribute or constraint.distinct_attribute
    here = [(ask, free.get(node, [])) for ask, free in covered]
    values = [one.get(attribute) for _, free in here for one in free]
    if constraint.distinct_attribute:
        return len({str(one) for one in values if one is not None}) >= sum(a.count for a, _ in here)
    return any(
        _has_room(
            [(ask, [one for one in free if one.get(attribute) == value]) for ask, free in here]
        )
        for value in values
        if value is not None
    )
