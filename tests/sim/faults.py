"""Every fault, by its kind."""

import asyncio

from tests.sim.cluster import locks
from tests.sim.scenario import BRIDGE, FIRST_IN_POOL, FIXED_ADDRESS, POOL_PREFIX, network_name

PROGRAMS = ("plugin", "netagent", "publisher", "kubelet", "runtime")
KINDS = {}
# These leave every program, and the paths between them, at full speed.
LOCAL = set()
OF_CLUSTER = set()  # These strike no one node.


def kind(name, *, is_local=False, of_cluster=False):
    def register(function):
        KINDS[name] = function
        if is_local:
            LOCAL.add(name)
        if of_cluster:
            OF_CLUSTER.add(name)
        return function

    return register


def process_to_trap(node, fault):
    """The process whose steps a fault counts before it strikes."""
    if fault.kind.endswith("-controller"):
        return node.world.controller.process
    return node.process_of(fault.target if fault.target in PROGRAMS else "netagent")


def _model(node, name):
    """One of the node's models, or else of the cluster's."""
    return getattr(node, name, None) or getattr(node.world, name)


def _window(name, model, field, *, is_local=False):
    """The model misbehaves for as long as the fault lasts."""

    def open_window(node, fault):
        owner = _model(node, model)
        setattr(owner, field, max(getattr(owner, field), node.clock.now + fault.lasts_s))

    kind(name, is_local=is_local)(open_window)


_window("lose-messages", "bus", "losing_until")
_window("delay-messages", "bus", "delaying_until")
_window("repeat-messages", "bus", "repeating_until")
_window("slow-api", "api", "lagging_until")
_window("lose-api-answers", "api", "losing_until")
_window("slow-disk", "disk", "slow_until")
_window("full-disk", "disk", "full_until")
_window("full-run-folder", "disk", "run_full_until")
_window("no-descriptors", "kernel", "lacking_files_until")
_window("attach-fails", "kernel", "refusing_attach_until", is_local=True)
_window("restore-fails", "kernel", "refusing_restore_until", is_local=True)
_window("rules-fail", "kernel", "refusing_rules_until")
_window("sandbox-fails", "runtime", "failing_until")
_window("listing-fails", "runtime", "listing_fails_until", is_local=True)
_window("silent-dhcp", "network", "dhcp_silent_until", is_local=True)
_window("wrong-dhcp", "network", "dhcp_wrong_until", is_local=True)
_window("silent-gateway", "network", "silent_until", is_local=True)
_window("profiles-fail", "profiles", "failing_until", is_local=True)


@kind("kill")
def _kill(node, fault):
    if fault.target in PROGRAMS:
        node.stop(fault.target, fault.lasts_s)
    else:
        _model(node, fault.target).kill(fault.lasts_s)


@kind("terminate")
def _terminate(node, fault):
    """With no target, both at once, as when nicbus's pod is deleted."""
    for name in [fault.target] if fault.target else ["plugin", "netagent"]:
        node.world.process.start(node.terminate(name, fault.lasts_s))


@kind("turn-cdi-on")
def _turn_cdi_on(node, fault):
    node.stop("runtime", fault.lasts_s)
    node.runtime.has_cdi = True


@kind("freeze")
def _freeze(node, fault):
    if fault.target not in PROGRAMS:
        _model(node, fault.target).freeze(fault.lasts_s)
    elif process := node.process_of(fault.target):
        process.freeze(fault.lasts_s)
        node.frozen_at[fault.target] = node.clock.now
        node.frozen_until[fault.target] = process.frozen_until


@kind("upgrade-runtime")
def _upgrade_runtime(node, fault):
    node.stop("runtime", fault.lasts_s)
    if node.runtime.kind == "containerd-1.7":
        node.runtime.kind = "containerd-2.3"


@kind("reboot")
def _reboot(node, fault):
    for name in PROGRAMS:
        early_s = 0 if name in ("kubelet", "runtime") else node.clock.chance.random()
        node.stop(name, fault.lasts_s * (1 + early_s) / 2)
    node.bus.kill(fault.lasts_s / 2)
    for model in (node.runtime, node.kernel, node.disk):
        model.reboot()


@kind("delete-journal")
def _delete_journal(node, fault):
    node.disk.has_vanished = True
    node.promises.restores.journal_vanished()


def _pod(node, fault):
    pods = node.world.control_plane.pods
    return pods[fault.target] if fault.target < len(pods) else None


@kind("kill-sandbox", is_local=True)
def _kill_sandbox(node, fault):
    if (pod := _pod(node, fault)) and pod.node:
        pod.node.runtime.kill_sandbox(pod)


@kind("kill-container", is_local=True)
def _kill_container(node, fault):
    if pod := _pod(node, fault):
        if pod.node:
            pod.node.runtime.end_containers(pod, "failed")
        if pod.spec.restart == "Never":
            pod.excuse = "its container was killed"


@kind("force-delete", is_local=True)
def _force_delete(node, fault):
    if (pod := _pod(node, fault)) and node.world.api.away_s <= 0:
        node.world.control_plane.delete(pod, force=True)


@kind("link-vanishes", is_local=True)
def _link_vanishes(node, fault):
    nic = node.kernel.nics[fault.target]
    node.kernel.unplug(nic)
    node.world.process.call_later(fault.lasts_s, node.kernel.plug, nic)


@kind("slow-link", is_local=True)
def _slow_link(node, fault):
    nic = node.kernel.nics[fault.target]
    nic.slow_until, nic.carrier_s = node.clock.now + fault.lasts_s, min(fault.lasts_s / 2, 8)
    node.world.troubled_until = max(node.world.troubled_until, nic.slow_until + nic.carrier_s)


@kind("no-carrier", is_local=True)
def _no_carrier(node, fault):
    nic = node.kernel.nics[fault.target]
    if node.clock.now >= nic.unplugged_until:
        nic.unplugged_since = node.clock.now
    nic.unplugged_until = max(nic.unplugged_until, node.clock.now + fault.lasts_s)
    for at in (node.clock.now, nic.unplugged_until):
        node.kernel.changed_later(nic, at)


@kind("name-taken", is_local=True)
def _name_taken(node, fault):
    node.kernel.take_name(node.kernel.nics[fault.target])


@kind("node-uses-link", is_local=True)
def _node_uses_link(node, fault):
    nic, now = node.kernel.nics[fault.target], node.clock.now
    if nic.link and nic.link.netns is node.kernel.host and now >= nic.used_until:
        nic.used_since, nic.used_until = now, now + fault.lasts_s
        for at in (now, nic.used_until):
            node.kernel.changed_later(nic, at)


def _take_address(node, fault, hosts):
    """The target is a position in the pool, or "fixed"."""
    if fault.target == "fixed":
        address = FIXED_ADDRESS.partition("/")[0]
    else:
        address = f"{POOL_PREFIX}{FIRST_IN_POOL + fault.target}"
    hosts[address] = "02:00:00:00:01:02"
    node.world.process.call_later(fault.lasts_s, hosts.pop, address, None)


@kind("address-taken", is_local=True)
def _address_taken(node, fault):
    _take_address(node, fault, node.world.network.other_hosts)


@kind("address-taken-by-slow-host", is_local=True)
def _address_taken_by_slow_host(node, fault):
    _take_address(node, fault, node.world.network.slow_hosts)


# The operator, and a workload


@kind("rename", is_local=True)
def _rename(node, fault):
    """To a name that --share does not select."""
    node.operator.rename(node.kernel.nics[fault.target], f"lan-{fault.target}", fault.lasts_s)


@kind("rename-within-share", is_local=True)
def _rename_within_share(node, fault):
    node.operator.rename(node.kernel.nics[fault.target], f"{fault.target}b", fault.lasts_s)


@kind("set-down", is_local=True)
def _set_down(node, fault):
    node.operator.set_down(node.kernel.nics[fault.target], fault.lasts_s)


@kind("set-mtu", is_local=True)
def _set_mtu(node, fault):
    node.operator.set_mtu(node.kernel.nics[fault.target], fault.lasts_s)


@kind("remake-bridge", is_local=True)
def _remake_bridge(node, fault):
    bridge = node.kernel.nics[BRIDGE]
    node.promises.changes.expect_recovery(bridge)
    node.kernel.unplug(bridge)
    node.world.process.call_later(fault.lasts_s, node.kernel.plug, bridge)


@kind("detach-ports", is_local=True)
def _detach_ports(node, fault):
    node.operator.detach_ports(node.kernel.nics[BRIDGE])


@kind("mistype-class", is_local=True)
def _mistype_class(node, fault):
    node.world.verified_class.mistype(fault.lasts_s, then_delete=False)


@kind("delete-mistyped-class", is_local=True)
def _delete_mistyped_class(node, fault):
    node.world.verified_class.mistype(fault.lasts_s, then_delete=True)


@kind("child-down", is_local=True)
def _child_down(node, fault):
    node.operator.set_child_down(fault.target, fault.lasts_s)


# Policies


@kind("relabel", is_local=True, of_cluster=True)
def _relabel(node, fault):
    world = node.world
    if (pod := _pod(node, fault)) and pod.created_at and not pod.is_gone and world.api.away_s <= 0:
        pod.relabel("db" if pod.label == "web" else "web", world.clock.now)
        world.note("user", "labels", pod.name, pod.label)
        world.api.write_pod(pod)


@kind("flush-rules", is_local=True, of_cluster=True)
def _flush_rules(node, fault):
    """As a workload with NET_ADMIN can."""
    if (pod := _pod(node, fault)) and pod.started_at and pod in pod.node.runtime.sandboxes:
        netns = pod.node.runtime.sandboxes[pod][-1].netns
        if netns.ingress:
            netns.rules, netns.peer_sets, netns.rules_flushed = {}, {}, True
            pod.node.kernel.changed(netns)
            node.world.rules.flushed(netns)


# The cluster's nodes


@kind("cut-off")
def _cut_off(node, fault):
    node.cut_off(fault.lasts_s)


@kind("delete-node")
def _delete_node(node, fault):
    """The machine runs on, and its kubelet registers it again when it is restarted."""
    if node.world.api.away_s <= 0:
        node.world.node_lifecycle.delete(node)
        node.world.process.call_later(fault.lasts_s, node.stop, "kubelet", 0)


@kind("retire-node", is_local=True)
def _retire_node(node, fault):
    """It is switched off. Later the operator deletes its Node, and adds another."""
    world = node.world

    async def replace_it():
        await asyncio.sleep(fault.lasts_s)
        await world.api.available()
        world.node_lifecycle.delete(node)
        world.add_node(1)
        world.trouble_for(5)

    node.retire()
    world.process.start(replace_it())


@kind("stale-watch", of_cluster=True)
def _stale_watch(node, fault):
    """The watches of one resource fall behind all others."""
    if (store := node.world.api.stores.get(fault.target)) is not None:
        store.stale_until = max(store.stale_until, node.clock.now + fault.lasts_s)


# The controller. No pod's start or end may wait for it.


@kind("kill-controller", is_local=True, of_cluster=True)
def _kill_controller(node, fault):
    node.world.controller.kill(fault.lasts_s)


@kind("freeze-controller", is_local=True, of_cluster=True)
def _freeze_controller(node, fault):
    node.world.controller.freeze(fault.lasts_s)


# The operator, and the pools


@kind("delete-lock", is_local=True, of_cluster=True)
def _delete_lock(node, fault):
    world = node.world
    if world.api.away_s <= 0 and (stored := list(world.api.locks)):
        lock = locks.read(stored[fault.target % len(stored)])
        world.note("operator", "deletes the lock of", str(lock))
        world.counts["locks deleted"] += 1
        world.api.locks.remove(lock.name)
        world.addresses.lock_deleted(lock)


@kind("widen-class", is_local=True, of_cluster=True)
def _widen_class(node, fault):
    node.world.classes[fault.target].widen()


@kind("renumber-class", is_local=True, of_cluster=True)
def _renumber_class(node, fault):
    node.world.classes[fault.target].renumber()


@kind("name-network", is_local=True, of_cluster=True)
def _name_network(node, fault):
    """In each class on that class's network, if it has no name yet."""
    classes = [node.world.classes[spec.name] for spec in node.world.scenario.classes]
    is_separate = node.world.classes[fault.target].spec.is_separate
    for device_class in classes:
        if device_class.spec.is_separate == is_separate and not device_class.spec.network:
            device_class.name_network(network_name(is_separate=is_separate))
