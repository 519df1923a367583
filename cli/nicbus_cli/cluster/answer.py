"""What `nicbus explain` can print. Each kind of object that it takes has an Explainer."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from nicbus.base.text import escape
from nicbus_cli.cluster import command
from nicbus_cli.cluster.reader import Cluster

_COLUMNS = (
    *("pod", "request", "interface", "addresses", "link", "rdma", "speed", "switch", "port"),
    "network",
)
_WIDE = ("mac", "claim", "device", "pci")


class Answer(Protocol):
    def _asdict(self) -> dict[str, Any]:
        """For `-o json`. A NamedTuple has this."""

    def show(self, *, wide: bool) -> None: ...


# Takes the namespace and the name. It raises Fatal if there is no such object.
Explainer = Callable[[Cluster, str, str], Awaitable[Answer]]


class Explanation(NamedTuple):
    #: The state, in one sentence.
    summary: str
    #: The causes and their remedies.
    reasons: list[str]
    #: Each has `claim`, `request`, `interface`, `addresses`, `network`, `mac`, `device`, `link`,
    #: `pci`, `rdma`, `speed`, `switch`, `port` and `fault`. A workload's also have `pod`.
    interfaces: list[dict[str, str]]

    def show(self, *, wide: bool) -> None:
        print(*map(escape, (self.summary, *self.reasons)), sep="\n")
        columns = [*_COLUMNS, *(_WIDE if wide else ())]
        if columns := [key for key in columns if any(row.get(key) for row in self.interfaces)]:
            rows = [[row[key] for key in columns] for row in self.interfaces]
            command.print_table([key.upper() for key in columns], rows)
