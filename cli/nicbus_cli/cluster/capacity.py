"""What a request takes of a shared device's capacities, as the scheduler counts it."""

import itertools
import math

from nicbus import DRIVER
from nicbus.kube.claims import Choice
from nicbus.kube.quantity import parse_quantity
from nicbus_cli.cluster.reader import Device, Users

_MOST_PLACINGS = 10_000


def _asked(choice: Choice) -> dict[str, str | int]:
    requests = choice.capacity.requests.items()
    return {name.removeprefix(f"{DRIVER}/"): amount for name, amount in requests}


def wanted(device: Device, choice: Choice) -> dict[str, int]:
    amounts = {name: parse_quantity(amount) for name, amount in _asked(choice).items()}
    return {"interfaces": 1} | amounts if device.entry.allow_multiple_allocations else amounts


def left(device: Device, users: Users) -> dict[str, int]:
    taken = [result.consumed_capacity for _, result in users.get(device.key, ())]
    return {
        name: int(capacity.value) - sum(parse_quantity(amounts.get(name, 0)) for amounts in taken)
        for name, capacity in device.entry.capacity.items()
    }


def total(device: Device) -> int:
    """For choosing the largest of several devices."""
    return sum(left(device, {}).values())


def refusal(device: Device, choice: Choice) -> str:
    """Why the device could not meet the request even with no other user. Empty if it could."""
    for name, amount in _asked(choice).items():
        asking = f"it asks for {amount} of {name}"
        if (capacity := device.entry.capacity.get(name)) is None:
            others = " and ".join(device.entry.capacity) or "none, as it is not shared"
            return f"{asking}, and no matching device has that capacity: {device} has {others}"
        allowed = capacity.request_policy.valid_values if capacity.request_policy else ()
        if allowed and parse_quantity(amount) > (most := max(map(parse_quantity, allowed))):
            return f"{asking}, and one request may take at most {most}"
        if parse_quantity(amount) > int(capacity.value):
            return f"{asking}, and the most that a matching device has is {_short(capacity.value)}"
    return ""


def _short(number: str) -> str:
    for suffix, zeros in (("G", 9), ("M", 6), ("k", 3)):
        if number.endswith("0" * zeros):
            return number[:-zeros] + suffix
    return number


def all_fit(requests: list[tuple[Choice, list[Device]]], users: Users) -> bool:
    """Whether each request can have its count of its devices at once. True if too hard to tell."""
    shared = [
        (choice, devices)
        for choice, devices in requests
        if all(device.entry.allow_multiple_allocations for device in devices)
    ]
    ways = math.prod(math.comb(len(devices), choice.count) for choice, devices in shared)
    if len(shared) < 2 or ways > _MOST_PLACINGS:
        return True
    room = {device.key: left(device, users) for _, devices in shared for device in devices}
    picks = (itertools.combinations(devices, choice.count) for choice, devices in shared)
    for placing in itertools.product(*picks):
        remaining = {key: dict(amounts) for key, amounts in room.items()}
        for (choice, _), devices in zip(shared, placing, strict=True):
            for device in devices:
                for name, amount in wanted(device, choice).items():
                    remaining[device.key][name] -= amount
        if all(amount >= 0 for amounts in remaining.values() for amount in amounts.values()):
            return True
    return False
