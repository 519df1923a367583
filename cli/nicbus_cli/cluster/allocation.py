"""Why the scheduler can't allocate a claim, found by evaluating it against the slices."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nicbus import DRIVER
from nicbus.base.text import count, some
from nicbus.config.faults import show
from nicbus.kube import selectors
from nicbus.kube.claims import Choice, Constraint, DetailedClaim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.objects import is_tolerated
from nicbus.kube.selectors import Selector
from nicbus_cli.cluster import capacity
from nicbus_cli.cluster.reader import TAINT_RULE, Device, Users, by_node, may_be_ours, user_of

CANNOT_TELL = "nicbus can't evaluate"
_REMEDIES = {
    "NoCarrier": "check the cable and the switch port",
    "RDMAPortDown": "check the cable and the subnet manager",
    "Degraded": "check the cable and the optics, or wait until the link has been quiet",
    "DeviceMissing": "plug it in again",
    "Unreachable": "fix the network or the class whose `verify` failed; see that pod's Events",
    "DriverNotReady": "see `nicbus get nodes --unhealthy`",
}


class Unallocatable(Exception):
    """Its arguments are lines: the cause, and then details and remedies."""


@dataclass
class Offer:
    """What a claim may be given."""

    devices: list[Device]  # On the nodes that its pod may run on.
    elsewhere: list[Device]
    classes: dict[str, DeviceClass]
    users: Users


class _Met(NamedTuple):
    """A request that could be met, were it the pod's only one."""

    claim: DetailedClaim
    name: str
    choice: Choice
    free: dict[str, list[Device]]  # By node.


_Wanted = list[tuple[Choice, list[Device]]]  # Requests, each with its free devices on one node.


def reasons(claims: Sequence[DetailedClaim], offer: Offer) -> list[str]:
    """Lines that say why the claims wait. Empty where nothing of nicbus's stands in the way."""
    lines: list[str] = []
    met: list[_Met] = []
    for claim in claims:
        for request in claim.spec.devices.requests:
            refusals = []
            for name, choice in request.choices.items():
                try:
                    if may_be_ours(offer.classes.get(choice.device_class_name)):
                        met.append(_Met(claim, name, choice, by_node(_free_for(choice, offer))))
                    break
                except Unallocatable as error:
                    cause, *details = error.args
                    refusals.append(f"claim {claim.metadata.name}, request {name}: {cause}")
                    refusals += (f"  {line}" for line in details)
            else:
                lines += refusals
    return lines or list(_conflicts(met, offer.users))


def _free_for(choice: Choice, offer: Offer) -> list[Device]:
    """The devices that the request could be given now. Raises Unallocatable."""
    if (device_class := offer.classes.get(choice.device_class_name)) is None:
        near = difflib.get_close_matches(choice.device_class_name, offer.classes, n=3, cutoff=0.5)
        hint = f"Did you mean {' or '.join(near)}?" if near else "Make it, or name another."
        raise Unallocatable(f"there is no DeviceClass {choice.device_class_name}", hint)
    if not offer.devices and not offer.elsewhere:
        hint = "See `nicbus get nodes`, and `nicbus devices` on a node for what it withholds."
        raise Unallocatable("no node publishes a device", hint)
    of_class = f"class {choice.device_class_name}'s"
    texts = [(of_class, selector.cel.expression) for selector in device_class.spec.selectors]
    texts += (("its", selector.cel.expression) for selector in choice.selectors)
    matching = offer.devices + offer.elsewhere
    for whose, expression in texts:
        matching = _selected(matching, expression, whose)
    allowed = {device.node for device in offer.devices}
    if not (usable := [device for device in matching if device.node in allowed]):
        raise Unallocatable(
            f"only nodes that the pod may not run on have one: {some([*by_node(matching)])}",
            "Check the pod's nodeSelector, affinity and tolerations, and for a cordon.",
        )
    refusals = [capacity.refusal(device, choice) for device in usable]
    if all(refusals):
        _, why = max(zip(usable, refusals, strict=True), key=lambda pair: capacity.total(pair[0]))
        raise Unallocatable(why, "Ask for less, or select other devices.")
    usable = [device for device, why in zip(usable, refusals, strict=True) if not why]
    return _available(usable, choice, offer.users)


def _selected(devices: list[Device], expression: str, whose: str) -> list[Device]:
    """Raises Unallocatable, with the first clause that leaves no device."""
    try:
        whole = Selector(expression)
        parts = [Selector(clause) for clause in selectors.clauses(expression)]
    except ValueError as error:
        raise Unallocatable(f"{CANNOT_TELL} {whose} selector: {error}") from None
    outcomes = [(device, whole(device.entry)) for device in devices]
    failed = [(device, outcome) for device, outcome in outcomes if outcome.error]
    if (matching := [device for device, outcome in outcomes if outcome]) and not failed:
        return matching
    for part in parts:
        if not (passing := [device for device in devices if part(device.entry)]):
            others = f"none of the {len(devices)} devices that are left"
            raise Unallocatable(
                f"{whose} clause `{part.expression}` matches {others}", *_nearest(part, devices)
            )
        devices = passing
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
    numbers = [int(digits) for digits in re.findall(r"(?<![\w\"'.])\d+\b", text)]

    def distance(value: object) -> float:
        if isinstance(value, int) and numbers:
            return abs(value - numbers[0])
        return -max(
            (difflib.SequenceMatcher(None, word, str(value)).ratio() for word in wanted), default=0
        )

    for full_name in selectors.attributes_in(clause.expression):
        name = full_name.removeprefix(f"{DRIVER}/")
        values = (device.get(full_name) for device in devices)
        counts = Counter(str(v) if isinstance(v, list) else v for v in values if v is not None)
        if counts:
            nearest = sorted(counts, key=distance)
            listed = some([f"{show(value)} ({counts[value]})" for value in nearest], 5)
            yield f"The nearest values of {name} are {listed}."
        elif name not in selectors.ATTRIBUTES and (near := selectors.nearest_attribute(name)):
            yield f"No device has an attribute {name}: did you mean {near}?"
        else:
            yield f"None of them has the attribute {name}."


def _lacking(device: Device, choice: Choice, users: Users) -> str:
    """The name of a capacity of which the device has too little left, or else nothing."""
    remaining = capacity.left(device, users)
    needs = capacity.wanted(device, choice).items()
    return next((name for name, amount in needs if amount > remaining.get(name, -1)), "")


def _available(devices: list[Device], choice: Choice, users: Users) -> list[Device]:
    """The free ones among matching devices. Raises Unallocatable if no node has enough."""
    tainted, held, full, free = (list[Device]() for _ in range(4))
    for device in devices:
        is_taken = device.key in users and not device.entry.allow_multiple_allocations
        if not all(is_tolerated(taint, choice.tolerations) for taint in device.entry.taints):
            tainted.append(device)
        elif is_taken and not choice.admin_access:
            held.append(device)
        else:
            (full if _lacking(device, choice, users) else free).append(device)
    totals, free_by_node = (
        Counter(device.node for device in devices),
        Counter(device.node for device in free),
    )
    is_all = choice.allocation_mode == "All"
    if any(n >= (totals[node] if is_all else choice.count) for node, n in free_by_node.items()):
        return free
    if not is_all and choice.count > (most := max(totals.values())):
        raise Unallocatable(
            f"it asks for {choice.count} devices, and no node has more than {most} that match",
            f"Lower its count to {most}, or widen its selectors.",
        )
    wanted = "all of a node's" if is_all else count(choice.count, "device")
    most = max(free_by_node.values(), default=0)
    are_free = f"no node has more than {most} free" if most else "none is free"
    shortage = f"of the {len(devices)} that match, {are_free}"
    if len(devices) == 1:
        shortage = "the only one that matches is not free"
    lines = [f"it asks for {wanted}, and {shortage}"]
    for reason in dict.fromkeys(device.taints[0] for device in tainted):
        names = [str(device) for device in tainted if device.taints[0] == reason]
        usual = "delete that rule" if reason.startswith(TAINT_RULE) else "see the Node's Events"
        remedy = _REMEDIES.get(reason, usual)
        lines.append(f"Tainted for {reason}: {some(names)}. To mend it, {remedy}.")
    if held:
        holders = list(dict.fromkeys(user_of(users[device.key][0][0]) for device in held))
        lines.append(f"{len(held)} held by {some(holders)}. The pod starts once enough are free.")
    if full:
        names = [f"{device} ({_lacking(device, choice, users)})" for device in full]
        lines.append(f"Too little capacity is left on {some(names)}. Ask for less, or wait.")
    raise Unallocatable(*lines)


def _conflicts(met: list[_Met], users: Users) -> Iterator[str]:
    """Why requests that can each be met can't all be met on one node."""
    if not met:
        return
    nodes = [node for node in met[0].free if _has_room(_on_node(met, node))]
    names = some([request.name for request in met], 6)
    if not nodes:
        yield f"requests {names} can each be met, but no one node has free devices for them all"
        yield "  See `nicbus get nodes` for how many are free."
        return
    if not (nodes := [node for node in nodes if capacity.all_fit(_on_node(met, node), users)]):
        yield f"requests {names} together ask for more capacity than any node's links have left"
        yield "  Ask for less, or wait for other pods to end."
        return
    for claim in {id(request.claim): request.claim for request in met}.values():
        own = [request for request in met if request.claim is claim]
        for constraint in claim.spec.devices.constraints:
            covered = [request for request in own if _covers(constraint, request.name)]
            if covered and not any(_can_hold(constraint, _on_node(covered, n)) for n in nodes):
                attribute = constraint.match_attribute or constraint.distinct_attribute
                unmet = f"no node's free devices meet its constraint on {attribute}"
                yield f"claim {claim.metadata.name}: {unmet}"
                yield "  Compare that attribute in `nicbus get devices -o json`."


def _on_node(met: list[_Met], node: str) -> _Wanted:
    return [(request.choice, request.free.get(node, [])) for request in met]


def _covers(constraint: Constraint, request: str) -> bool:
    """A constraint on a request covers its subrequests. One that names no request covers all."""
    names = {request, request.partition("/")[0]}
    return not constraint.requests or not names.isdisjoint(constraint.requests)


def _has_room(wanted: _Wanted) -> bool:
    if any(len(free) < choice.count for choice, free in wanted):
        return False
    exclusive = [
        (choice, free)
        for choice, free in wanted
        if not any(device.entry.allow_multiple_allocations for device in free)
    ]
    distinct = {device.key for _, free in exclusive for device in free}
    return len(distinct) >= sum(choice.count for choice, _ in exclusive if not choice.admin_access)


def _can_hold(constraint: Constraint, wanted: _Wanted) -> bool:
    attribute = constraint.match_attribute or constraint.distinct_attribute
    candidates = (device for _, free in wanted for device in free)
    values = [value for device in candidates if (value := device.get(attribute)) is not None]
    if constraint.distinct_attribute:
        return len(set(map(str, values))) >= sum(choice.count for choice, _ in wanted)

    def narrowed_to(value: object) -> _Wanted:
        return [
            (choice, [device for device in free if device.get(attribute) == value])
            for choice, free in wanted
        ]

    return any(_has_room(narrowed_to(value)) for value in values)
