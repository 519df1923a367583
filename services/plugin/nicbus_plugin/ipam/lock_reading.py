"""The locks on a claim's fixed addresses, read for all of its devices at once."""

from collections.abc import Collection, Iterable
from ipaddress import ip_interface

from nicbus.config.addresses import Address
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Lock


class LockReading:
    """For one attempt at one claim. Nothing is read before it is needed, and nothing twice."""

    def __init__(self, expected: Iterable[str] = ()) -> None:
        """`expected` has the addresses, with prefix lengths, that are likely to be asked for."""
        self._expected = [ip_interface(cidr).ip for cidr in expected]
        self._read: set[Address] = set()
        self._locks: list[Lock] = []

    async def locks_on(self, store: LockStore, cidrs: Collection[str]) -> list[Lock]:
        """In every space. Raises ApiError."""
        asked = [ip_interface(cidr).ip for cidr in cidrs]
        if not self._read.issuperset(asked):
            unread = [ip for ip in dict.fromkeys(asked + self._expected) if ip not in self._read]
            self._locks += await store.find_all(unread)
            self._read.update(unread)
        return [lock for lock in self._locks if lock.address in asked]
