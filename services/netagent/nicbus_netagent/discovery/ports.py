"""Which of a function's links has the function's own name, whichever of them are in pods."""

from collections.abc import Mapping

from nicbus.bus.messages import Device
from nicbus_netagent.discovery import names
from nicbus_netagent.discovery.pci import Function
from nicbus_netagent.discovery.table import LinkFacts


class PortNames:
    def __init__(self, claimed: Mapping[str, Device]) -> None:
        self._claimed = claimed
        self._further: dict[str, set[str]] = {}  # The ports seen behind each function's first.

    def name(self, facts: LinkFacts, function: Function) -> str:
        further = self._further.setdefault(function.address, set())
        port = facts.link.name if facts.link.name in further else facts.hardware.port
        if port in further or not facts.hardware.is_first_port or self._is_taken(facts, function):
            further.add(port)
            return names.of_function(function.address, port)
        return names.of_function(function.address)

    def forget(self, address: str) -> None:
        self._further.pop(address, None)

    def _is_taken(self, facts: LinkFacts, function: Function) -> bool:
        """After a restart, only the claim can show that a port before this one is in a pod."""
        first, link = self._claimed.get(names.of_function(function.address)), facts.link
        if not first or not first.if_name or function.pf_address:
            return False
        is_same = first.if_index == link.index or first.if_name == link.name
        return not is_same and first.mac not in facts.macs
