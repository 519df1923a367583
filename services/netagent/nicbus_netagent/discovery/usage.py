"""Uses of the node's links that no event tells of, and when to look for them.

There is a look with each full rescan, before a link is given to a pod, and a moment after a link
has changed. Any connection stops a claim, but only one that lasts changes the inventory.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence

from nicbus_netagent.discovery.connections import Connections, Use
from nicbus_netagent.discovery.foreign_children import ForeignChildren
from nicbus_netagent.discovery.table import Table
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.netns import Namespace

#: @topic Links that the node uses
#: These are withheld too, unless `--offer-links` names them:
#:
#: - A tunnel or an overlay, such as vxlan, geneve, GRE, WireGuard, tun or tap. One with no address
#:   may be shared, unless it is `external`.
#: - An `ifb` link, or a link of a known container network: `docker0`, `cni0`, `kube-bridge`,
#:   `cilium_*`, `flannel.*`, `flannel-*`, `*.calico`, `*.cali`, `antrea-*`, `ovn-k8s-*`,
#:   `nodelocaldns`, `kube-ipvs0` and `kube-dummy-if`. These are never shared.
#: - A dummy link on whose address the node serves.
#: - A link that leads to an NFS mount's server, or carries a connection that the node began, as for
#:   iSCSI, Ceph or NVMe-oF. It leaves its slice once a connection has lasted 5 s, and returns 30 s
#:   after the last one. A pod waits if any such connection is open when it starts.
#: - The parent of a link in another network namespace, such as another plugin's macvlan.
#:
#: A link that merely has addresses and routes is offered, and its pod inherits them. Meanwhile,
#: copies marked `proto 213` stand in for the node's IPv4 routes that used the link as a source or
#: as one of several hops. A route that leaves by one claimed link, with a source address on
#: another, returns only when that address does.
#:
#: nicbus can't see every use. Keep a link out with `--filter` if it serves one of these:
#:
#: - a server that only listens, or a program that sends by an unconnected or raw socket, or by RDMA
#:   from user space;
#: - firewall, tc or IPsec rules, or a WireGuard tunnel's way out;
#: - another plugin that has no pod on the node yet, or whose namespaces are not under `/run/netns`;
#: - any connection, if the kernel lacks `tcp_diag` or `udp_diag`.

log = logging.getLogger(__name__)

AFTER_CHANGE_S = 2.0
LASTING_S = 5.0
RECONNECT_S = 30.0  # How long a link stays withheld once it is seen to have no connection.


class Damper:
    """From what each look finds to the links that are withheld. It has no clock and does no I/O."""

    def __init__(self) -> None:
        self.withheld: dict[int, str] = {}  # Why, by index.
        self._seen_since: dict[Use, float] | None = None
        self._unused_since: dict[int, float] = {}

    def update(self, uses: Sequence[Use], now: float) -> float:
        """Returns when another look could change the answer, even if nothing else happens."""
        # What is there at the start may be years old, and must not be offered for a moment.
        earlier = dict.fromkeys(uses, -math.inf) if self._seen_since is None else self._seen_since
        self._seen_since = {use: earlier.get(use, now) for use in uses}
        lasting: dict[int, list[str]] = {}
        for use, since in self._seen_since.items():
            if now >= since + LASTING_S:
                lasting.setdefault(use.if_index, []).append(use.why)
        young = {
            use: moment for use, moment in self._seen_since.items() if use.if_index not in lasting
        }
        unused = self.withheld.keys() - lasting.keys()
        self._unused_since = {index: self._unused_since.get(index, now) for index in unused}
        # A young connection may be the old one's successor, so it gets its time to prove that.
        ends_at = {index: since + RECONNECT_S for index, since in self._unused_since.items()}
        for use, since in young.items():
            if since < self._unused_since.get(use.if_index, -math.inf) + RECONNECT_S + LASTING_S:
                ends_at[use.if_index] = max(ends_at[use.if_index], since + LASTING_S)
        ends_at = {index: moment for index, moment in ends_at.items() if now < moment}
        before = self.withheld
        self.withheld = {index: before[index] for index in ends_at}
        for index, reasons in lasting.items():
            self.withheld[index] = before[index] if before.get(index) in reasons else reasons[0]
        return min([*(since + LASTING_S for since in young.values()), *ends_at.values(), math.inf])


class Usage:
    def __init__(self, ns: Namespace, table: Table) -> None:
        self._connections, self._damper = Connections(ns, table), Damper()
        self._foreign_children = ForeignChildren(ns)
        self.withheld: dict[int, str] = {}  # Why the inventory leaves a link out, by its index.
        self.just_now: dict[int, str] = {}  # Every use at the last look, however young.
        self.looked_at, self.due_at = -math.inf, math.inf

    def close(self) -> None:
        self._foreign_children.forget()

    def note_rescan(self) -> None:
        self._foreign_children.forget()
        self.due_at = -math.inf

    def note_change(self) -> None:
        self.due_at = min(self.due_at, time.monotonic() + AFTER_CHANGE_S)

    def look(
        self, could_leave: Callable[[int], bool], own_parents: set[int], *, has_rdma: bool
    ) -> set[int]:
        """Returns the links whose entry in `withheld` has changed."""
        began_at = time.monotonic()
        try:
            uses = self._connections.read(has_rdma=has_rdma)
            parents = self._foreign_children.read()
        except KernelError as error:
            log.warning("can't see which links the node uses, and will try again: %s", error)
            self.due_at = began_at + AFTER_CHANGE_S
            return set()
        uses = [use for use in uses if could_leave(use.if_index)]
        parents = {index: why for index, why in parents.items() if index not in own_parents}
        self.looked_at, self.due_at = began_at, self._damper.update(uses, began_at)
        self.just_now = {use.if_index: use.why for use in reversed(uses)}
        before, self.withheld = self.withheld, self._damper.withheld | parents
        return {index for index, _ in before.items() ^ self.withheld.items()}
