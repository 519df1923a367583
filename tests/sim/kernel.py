"""The kernel's links and namespaces, the network beyond them, and netagent's calls to both."""

import asyncio
import contextlib
import errno
import functools
import itertools
import time

from msgspec.structs import replace

from nicbus.bus.messages import Code, Refused, Unhealthy
from nicbus_netagent.claims.seams import Outcome
from nicbus_netagent.device import fit, kinds
from nicbus_netagent.device.kinds.protocol import MISSING
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import DeviceRecord, PodInterface, Snapshot
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.wire.dhcp_codec import Lease
from tests.sim.scenario import NODE_ADDRESS

SHARED = "shared0"
NO_CARRIER = Unhealthy("NoCarrier", "it has no carrier")
MOVE_S = 0.017

_message = functools.cache(lambda cidr: Address.from_cidr(cidr).payload)
_cidr = functools.cache(lambda message: str(Address(message)))


class Nic:
    """The hardware. Its link can vanish, and come back as a new one."""

    def __init__(self, number, name, is_up):
        self.name, self.mac = name, f"02:00:00:00:00:{number:02x}"
        self.on_host = (1500, is_up, (f"198.51.100.{number}/24",) if is_up else (), False)
        self.link = None
        self.vanished_at = self.slow_until = self.unplugged_until = self.used_until = 0.0
        self.used_since = self.unplugged_since = self.carrier_s = 0.0


class Link:
    def __init__(self, nic, name, index, *, is_child=False):
        self.nic, self.name, self.index, self.is_child = nic, name, index, is_child
        self.netns, self.carrier_at, self.moved_at = None, 0.0, 0.0
        self.mtu, self.is_up, self.addresses, self.lacks_ipv6 = 1500, False, (), False
        self.vlan_id = 0  # Of a child of type VLAN.
        self.bond = None  # The pod's bond that it is a port of.
        self.serves = None  # The allocation that it is whole for, in a pod.
        self.is_delivered = False  # A container has been let in on it.

    @property
    def settings(self):
        return self.mtu, self.is_up, self.addresses, self.lacks_ipv6

    @settings.setter
    def settings(self, values):
        self.mtu, self.is_up, self.addresses, self.lacks_ipv6 = values

    def has_carrier(self, now):
        return self.is_up and now >= self.carrier_at and now >= self.nic.unplugged_until

    def has_been_dead(self, now):
        """Ever since it entered its pod."""
        is_unplugged = self.nic.unplugged_since <= self.moved_at and now < self.nic.unplugged_until
        return is_unplugged or now < self.carrier_at


class Netns:
    def __init__(self, inode, path):
        self.inode, self.path, self.is_mounted = inode, path, True
        self.links, self.followers, self.sandbox = {}, [], None
        self.lost = {}  # When each device vanished from it, by name.

    def named(self, name):
        return next((link for link in self.links.values() if link.name == name), None)


class Kernel:
    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.chance = world.clock.random("kernel")
        self._numbers, self.boot_id = itertools.count(2), "boot-1"
        self.host = Netns(1, "/proc/1/ns/net")
        self.by_path, self.pins = {}, {}
        self.made = set()  # The marks of those for whom the host has a VLAN or a bridge's port.
        names = [f"nic{n}" for n in range(world.scenario.nics)]
        self.nics = {name: Nic(n + 1, name, n % 3 != 2) for n, name in enumerate(names)}
        self.nics[SHARED] = Nic(200, SHARED, True)
        self.nics[SHARED].on_host = (1500, True, (f"{NODE_ADDRESS}/24",), False)
        self.refusing_attach_until = self.refusing_restore_until = 0.0
        self.dhcp_silent_until = self.dhcp_wrong_until = self.lacking_files_until = 0.0
        self.other_hosts, self.leases = {}, {}  # MACs by address; addresses by client id.
        for nic in self.nics.values():
            self.plug(nic)

    def changed(self, netns, *, a_link_went=False):
        for process, callback in netns.followers:
            process.post(self.clock.now + 0.002, callback, a_link_went)

    def changed_later(self, nic, at):
        def carrier_changed():
            for netns in {link.netns: None for link in self.links_of(nic)}:
                self.changed(netns)

        self.world.process.call_at(at, carrier_changed)

    def pod_links(self):
        namespaces = {**self.by_path, **{netns.path: netns for netns in self.pins.values()}}
        return [link for netns in namespaces.values() for link in netns.links.values()]

    def links_of(self, nic):
        return [one for one in (*self.host.links.values(), *self.pod_links()) if one.nic is nic]

    def put(self, link, netns):
        if before := link.netns:
            del before.links[link.index]
            self.changed(before, a_link_went=True)
        link.netns = netns
        if netns:
            netns.links[link.index] = link
            self.changed(netns)

    def set_up(self, link):
        now, nic = self.clock.now, link.nic
        link.is_up, link.carrier_at = True, now
        if now < nic.slow_until:
            link.carrier_at += nic.carrier_s
            self.changed_later(nic, link.carrier_at)
        self.changed(link.netns)

    # The runtime's work

    def make_netns(self, sandbox_id):
        netns = Netns(next(self._numbers), f"/run/netns/{sandbox_id}")
        self.by_path[netns.path] = netns
        return netns

    def drop_netns(self, netns):
        netns.is_mounted = False
        self.by_path.pop(netns.path, None)
        self.collect(netns)

    def collect(self, netns):
        if not netns.is_mounted and netns not in self.pins.values():
            for link in list(netns.links.values()):
                if not link.is_child:
                    self.world.promises.restores.destroyed(link)
                self.put(link, None)

    # Faults

    def plug(self, nic):
        if nic.link is None:
            nic.link = Link(nic, self.free_name(nic.name), next(self._numbers))
            nic.name, nic.link.settings = nic.link.name, nic.on_host
            self.put(nic.link, self.host)

    def free_name(self, name):
        return next(n for n in (name, f"{name}-r1", f"{name}-r2") if not self.host.named(n))

    def unplug(self, nic):
        for link in self.links_of(nic):
            if link.netns is not self.host:
                self.world.promises.starts.link_vanished(link)
                link.netns.lost[nic.name] = self.clock.now
            self.put(link, None)
        nic.link, nic.vanished_at = None, self.clock.now
        if nic.name == SHARED:
            self.made.clear()

    def take_name(self, nic):
        """A link that is not offered takes the name of one that is in a pod."""
        if nic.link and nic.link.netns is not self.host and not self.host.named(nic.name):
            other = Nic(next(self._numbers) % 50 + 201, nic.name, False)
            other.used_until = float("inf")
            self.plug(other)

    def reboot(self):
        self.boot_id = f"boot-{next(self._numbers)}"
        for netns in (*self.by_path.values(), *self.pins.values()):
            netns.is_mounted, netns.links = False, {}
        self.by_path, self.pins, self.made = {}, {}, set()
        others = {i: one for i, one in self.host.links.items() if one.nic not in self.nics.values()}
        self.host.links, self.host.followers = others, []
        for nic in self.nics.values():
            if nic.link:
                nic.link = None
                self.plug(nic)


class Calls:
    """netagent's `Kernel`. Each change is a step at which netagent can be killed or frozen."""

    def __init__(self, kernel, process):
        self._kernel, self._process, self._step = kernel, process, process.step
        self._host, self._clock, self._promises = kernel.host, kernel.clock, kernel.world.promises
        self.boot_id, self.host_netns_inode = kernel.boot_id, kernel.host.inode

    def _open(self, pod):
        kernel = self._kernel
        for netns in (kernel.pins.get(pod.sandbox.id), kernel.by_path.get(pod.sandbox.netns)):
            if netns and netns.inode == pod.inode:
                return netns
        return None

    def _require(self, pod):
        if (netns := self._open(pod)) is None:
            raise StepFailed("can't open the pod's network namespace: No such file or directory")
        return netns

    def _on_host(self, device):
        mac = device.link.permanent_mac
        return next((one for one in self._host.links.values() if one.nic.mac == mac), None)

    @staticmethod
    def _in_pod(netns, device):
        link = netns and device.interface and netns.links.get(device.interface.index)
        if link and link.is_child == (device.mode == "child"):
            return link if link.is_child or link.nic.mac == device.link.permanent_mac else None
        return None

    # Namespaces

    def netns_inode(self, path):
        return netns.inode if (netns := self._kernel.by_path.get(path)) else 0

    def pin(self, pod):
        self._step()
        if (netns := self._open(pod)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        self._kernel.pins[pod.sandbox.id] = netns

    def unpin(self, sandbox_id):
        self._step()
        if netns := self._kernel.pins.pop(sandbox_id, None):
            self._kernel.collect(netns)

    def keep_only_pins(self, sandbox_ids):
        kept = set(sandbox_ids)
        for sandbox_id in [one for one in self._kernel.pins if one not in kept]:
            self.unpin(sandbox_id)

    # Into a pod and back

    def examine(self, claim_uid, found, away, *, outline):
        self._step(0.001 if outline else 0.004)
        examined = []
        for allocation, device in found:
            if (link := self._host.links.get(device.if_index)) is None:
                raise StepFailed(f"can't read device {device.name}: No such device")
            mode = fit.mode_of(allocation, device)
            saved = links.Link(
                index=link.index,
                name=link.name,
                type=links.ARPHRD_ETHER,
                kind="bridge" if link.name == SHARED else "",
                flags=links.IFF_UP * link.is_up,
                mac=link.nic.mac,
                permanent_mac=link.nic.mac,
                mtu=link.mtu,
                min_mtu=68,
                max_mtu=9216,
            )
            snapshot = Snapshot(0, saved)
            if mode == "child" or not outline:
                snapshot = Snapshot(
                    time.time(),
                    saved,
                    addresses=tuple(_message(one) for one in link.addresses if mode == "move"),
                    sysctls={"ipv6/conf/disable_ipv6": str(int(link.lacks_ipv6))},
                )
            mac = fit.mac_for(claim_uid, allocation, mode, saved)
            mark = fit.mark_for(claim_uid, allocation)
            record = DeviceRecord(allocation, mode, device, snapshot, mac, mark=mark)
            examined.append((record, list(fit.faults(record, None))))
        return examined

    def recognise(self, pod, claim_uid, wanted):
        """No model leaves a device in a pod that the journal does not know."""
        self._step(0.002)
        self._require(pod)
        return [None for _ in wanted]

    def plan(self, devices):
        return [self._addresses(device) for device in devices]

    @staticmethod
    def _addresses(device):
        interface = device.allocation.config.interface
        if interface.addressing == "Unnumbered":
            return ()
        if interface.dhcp:
            return (device.lease.address,) if device.lease and not device.lease_lost else ()
        return interface.addresses or tuple(map(_cidr, device.snapshot.addresses))

    def choose_interfaces(self, pod, devices, kept=()):
        self._step(0.001)
        netns, chosen = self._require(pod), []
        taken = {*netns.links, *(one.index for one in kept)}
        free = (n for n in itertools.count(1000) if n not in taken)
        for device in devices:
            link = self._host.links.get(device.link.index)
            if link is None or link.name != device.link.name:
                return None
            index = next(free)
            chosen.append(PodInterface(f"net{index - 1000}", index))
        return chosen

    def attach(self, pod, devices, plans):
        netns, kernel = self._require(pod), self._kernel
        for device in devices:
            self._step(0.001 if device.mode == "child" else MOVE_S)
            self._put_in(netns, device)
        for device, addresses in zip(devices, plans, strict=True):
            self._step(0.001)
            link = self._whole(netns, device)
            link.mtu = device.allocation.config.interface.mtu or link.mtu
            link.addresses, link.bond = addresses, device.allocation.config.interface.bond
            self._promises.addresses.configured(link)
            self._step(0.001)
            if self._clock.now < kernel.refusing_attach_until:
                raise StepFailed(f"device {device.name}: can't set it up: Input/output error")
            if device.lease and device.lease.routes:
                raise StepFailed(f"device {device.name}: can't add a route: Invalid gateway")
            kernel.set_up(self._whole(netns, device))
            link.serves = (device.name, device.allocation.share_id)
        return [
            replace(device.interface, mac=device.mac, ips=addresses)
            for device, addresses in zip(devices, plans, strict=True)
        ]

    def _whole(self, netns, device):
        if (link := self._in_pod(netns, device)) is None:
            raise StepFailed(f"device {device.name}: can't set it up: No such device")
        return link

    def _put_in(self, netns, device):
        kernel, place = self._kernel, device.interface
        link = self._host.links.get(device.link.index)
        if link is None or place.index in netns.links:
            raise StepFailed(f"device {device.name}: can't move it: No such device")
        if device.mode == "child":
            said = device.allocation.config.interface
            link = Link(link.nic, place.name, place.index, is_child=True)
            if said.type == "VLAN":
                link.vlan_id = said.vlan_id
                self._promises.addresses.takes_vlan(link, device)
            elif kinds.of(device).needs_waking(device):
                kernel.made.add(device.mark)
        else:
            self._promises.restores.leaves_host(link)
            kernel.put(link, None)
            link.name, link.index, link.is_up, link.addresses = place.name, place.index, False, ()
        link.moved_at = self._clock.now
        kernel.world.note("kernel", "puts", device.name, "in", netns.sandbox.id)
        kernel.put(link, netns)
        kernel.collect(netns)

    def restore(self, pod, device):
        kernel = self._kernel
        self._step(0.001)
        if self._clock.now < kernel.refusing_restore_until:
            self._promises.reports.restore_failed()
            raise StepFailed("can't bring it back to the node: Input/output error")
        if self._in_pod(pod and self._open(pod), device):
            self._step(MOVE_S)
        if link := self._in_pod(pod and self._open(pod), device):
            kernel.world.note("kernel", "takes", device.name, "from", pod.sandbox.id)
            self._promises.restores.leaves_pod(link)
            kernel.put(link, None)
            if not link.is_child:
                link.nic.name = link.name = kernel.free_name(device.link.name)
                link.index, link.is_up, link.addresses = device.link.index, False, ()
                link.serves, link.is_delivered = None, False
                kernel.put(link, self._host)
        if device.mode == "child":
            if device.mark in kernel.made:
                self._step(MOVE_S)
                kernel.made.discard(device.mark)
            return Outcome()
        self._step(0.003)
        if (link := self._on_host(device)) is None:
            return Outcome(lost=True)
        saved = device.snapshot
        link.mtu, link.addresses = saved.link.mtu, tuple(map(_cidr, saved.addresses))
        link.lacks_ipv6 = saved.sysctls.get("ipv6/conf/disable_ipv6") == "1"
        if saved.link.up and not link.is_up:
            kernel.set_up(link)
        link.is_up = saved.link.up
        kernel.changed(self._host)
        self._step()
        if link.name == device.link.name:
            return Outcome()
        self._promises.reports.came_back_renamed(link)
        return Outcome(renamed_to=link.name)

    # In a pod

    def faults(self, pod, devices):
        self._step(0.0005)
        if (netns := self._open(pod)) is None:
            return []
        found = [self._in_pod(netns, device) for device in devices]
        return [self._fault(link) for link in found]

    def _fault(self, link):
        if link is None:
            return MISSING
        is_well = link.is_child or not link.is_up or link.has_carrier(self._clock.now)
        return None if is_well else NO_CARRIER

    def not_ready(self, pod, devices):
        self._step(0.0005)
        netns, now = self._require(pod), self._clock.now
        expected = [(one, self._in_pod(netns, one)) for one in devices]
        return {
            device.name: f"{link.name} has no carrier"
            for device, link in expected
            if link and link.is_up and not link.has_carrier(now)
        }

    def addresses_in_pod(self, pod, devices):
        found = (self._in_pod(self._open(pod), device) for device in devices)
        return [list(self._present(link).addresses) for link in found]

    @staticmethod
    def _present(link):
        if link is None:
            raise OSError(errno.ENODEV, "No such device")
        return link

    async def find_duplicates(self, pod, device, cidrs):
        return {}  # Every fixed address is on the shared link, where netagent knows its users.

    @contextlib.contextmanager
    def follow_links(self, pod, on_change):
        if self._clock.now < self._kernel.lacking_files_until:
            raise OSError(errno.EMFILE, "Too many open files")
        if (netns := self._open(pod)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        follower = (self._process, lambda went: follower in netns.followers and on_change(went))
        netns.followers.append(follower)
        try:
            yield
        finally:
            netns.followers.remove(follower)

    async def hear_switches(self, pod, devices):
        pass

    def announce(self, pod, devices):
        pass

    async def keep_lease(self, pod, device, on_lease, on_lost, on_unusable):
        while True:
            await asyncio.sleep(max(device.lease.renew_at - time.time(), 0))
            device = replace(device, lease=self._lease(device.lease.client_id, is_wrong=False))
            await on_lease(device.lease)

    def change_lease(self, pod, before, after):
        self._step(0.001)
        if link := self._in_pod(self._open(pod), after):
            link.addresses = self._addresses(after)

    # On a device's network

    def _port(self, device):
        self._step()
        if (link := self._on_host(device)) is None:
            raise OSError(errno.ENODEV, f"{device.link.name} has gone")
        return link

    def needs_waking(self, device):
        return kinds.of(device).needs_waking(device)

    async def wake(self, device):
        link = self._port(device)
        if device.mode == "child":
            self._kernel.made.add(device.mark)
            self._step()
            return
        link.lacks_ipv6 = True
        self._step()
        self._kernel.set_up(link)
        await asyncio.sleep(min(link.carrier_at - self._clock.now, 10))

    def _lease(self, client_id, *, is_wrong):
        leases, now = self._kernel.leases, time.time()
        return Lease(
            address=leases.setdefault(client_id, f"203.0.113.{len(leases) % 250 + 2}/24"),
            server="203.0.113.1",
            server_mac="02:00:00:00:01:01",
            routes=(("10.9.0.0/16", "10.8.0.1"),) * is_wrong,
            acquired_at=now,
            renew_at=now + 20_000,
            rebind_at=now + 35_000,
            expires_at=now + 43_200,
            client_id=client_id,
        )

    async def acquire_lease(self, device, client_id):
        kernel, now = self._kernel, self._clock.now
        link = self._port(device)
        wait_s = max(kernel.dhcp_silent_until, link.carrier_at, link.nic.unplugged_until, now) - now
        await asyncio.sleep(min(wait_s + 0.01 + kernel.chance.random() ** 6 * 3, 20))
        self._port(device)
        if wait_s > 20:
            raise Refused(Code.UNAVAILABLE, "no DHCP lease within 20 s: no server answered")
        return self._lease(client_id, is_wrong=self._clock.now < kernel.dhcp_wrong_until)

    async def release_lease(self, device):
        self._port(device)
        await asyncio.sleep(0.002)

    async def find_owners(self, device, addresses, own_macs):
        kernel, nic = self._kernel, self._port(device).nic
        await asyncio.sleep(0.1)
        owners = dict(kernel.other_hosts)
        for link in kernel.pod_links():
            if link.nic is not nic and link.is_up:
                owners |= {cidr.partition("/")[0]: link.nic.mac for cidr in link.addresses}
        return {ip: owners[ip] for ip in addresses if ip in owners}
