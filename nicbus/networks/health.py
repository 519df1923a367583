"""Whether an interface works, from the false conditions of its devices."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from nicbus.base.reasons import Reason
from nicbus.bus.messages import UNREACHABLE

# These are about the interface as a whole, though only one of a bond's ports reports them.
_NETWORK_FAULTS = (UNREACHABLE, Reason.LEASE_LOST)


class Fault(Protocol):
    @property
    def reason(self) -> str: ...


F = TypeVar("F", bound=Fault)


def named_cause(interface: str, cause: str) -> str:
    """Some causes, such as a failed `verify`, begin with the interface's name already."""
    return cause if cause.startswith(f"{interface} (") else f"{interface}: {cause}"


def fault_of_interface(faults_by_device: Sequence[Sequence[F]]) -> F | None:
    """Only a bond has several devices, and it works while one of them does."""
    if all(faults_by_device):
        return faults_by_device[0][0]
    faults = (fault for of_device in faults_by_device for fault in of_device)
    return next((fault for fault in faults if fault.reason in _NETWORK_FAULTS), None)
