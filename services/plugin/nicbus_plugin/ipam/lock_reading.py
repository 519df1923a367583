"""The locks on a claim's fixed addresses, read for all of its devices at once."""

from collections.abc import Awaitable, Collection, Iterable
from ipaddress import ip_interface

from nicbus.base.tasks import begin
from nicbus.config.addresses import Address
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Lock


class LockReading:
    """For one attempt at one claim. Nothing is read twice."""

    def __init__(self, expected: Iterable[str] = ()) -> None:
        """`expected` has the addresses, with prefix lengths, that are likely to be asked for."""
        self._expected = [ip_interface(cidr).ip for cidr in expected]
        self._read: set[Address] = set()
        self._locks: list[Lock] = []
        self._ahead: Awaitable[None] | None = None

    def read_ahead(self, store: LockStore) -> None:
        """For a caller that will ask for the expected addresses, and has other work first."""
        if self._expected:
            self._ahead = begin(self._read_new(store, self._expected), "reading locks")

    async def locks_on(self, store: LockStore, cidrs: Collection[str]) -> list[Lock]:
        """In every space. Raises ApiError."""
        asked = [ip_interface(cidr).ip for cidr in cidrs]
        if ahead := self._ahead:
            self._ahead = None
            await ahead
        if not self._read.issuperset(asked):
            await self._read_new(store, asked + self._expected)
        return [lock for lock in self._locks if lock.address in asked]

    async def _read_new(self, store: LockStore, addresses: list[Address]) -> None:
        unread = [ip for ip in dict.fromkeys(addresses) if ip not in self._read]
        self._locks += await store.find_all(unread)
        self._read.update(unread)
