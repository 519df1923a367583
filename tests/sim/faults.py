"""Every fault, by its kind."""

from tests.sim.scenario import BRIDGE, FIRST_IN_POOL, POOL_PREFIX

PROGRAMS = ("plugin", "netagent", "publisher", "kubelet", "runtime")
KINDS = {}
# These leave every program, and the paths between them, at full speed.
LOCAL = set()


def kind(name, *, is_local=False):
    def register(function):
        KINDS[name] = function
        if is_local:
            LOCAL.add(name)
        return function

    return register


def _window(name, model, field, *, is_local=False):
    """The model misbehaves for as long as the fault lasts."""

    def open_window(world, fault):
        owner = getattr(world, model)
        setattr(owner, field, max(getattr(owner, field), world.clock.now + fault.lasts_s))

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
_window("sandbox-fails", "runtime", "failing_until")
_window("listing-fails", "runtime", "listing_fails_until", is_local=True)
_window("silent-dhcp", "network", "dhcp_silent_until", is_local=True)
_window("wrong-dhcp", "network", "dhcp_wrong_until", is_local=True)
_window("silent-gateway", "network", "silent_until", is_local=True)
_window("profiles-fail", "profiles", "failing_until", is_local=True)


@kind("kill")
def _kill(world, fault):
    if fault.target in PROGRAMS:
        world.stop(fault.target, fault.lasts_s)
    else:
        getattr(world, fault.target).kill(fault.lasts_s)


@kind("terminate")
def _terminate(world, fault):
    """With no target, both at once, as when nicbus's pod is deleted."""
    for name in [fault.target] if fault.target else ["plugin", "netagent"]:
        world.process.start(world.terminate(name, fault.lasts_s))


@kind("turn-cdi-on")
def _turn_cdi_on(world, fault):
    world.stop("runtime", fault.lasts_s)
    world.runtime.has_cdi = True


@kind("freeze")
def _freeze(world, fault):
    if fault.target not in PROGRAMS:
        getattr(world, fault.target).freeze(fault.lasts_s)
    elif process := world.process_of(fault.target):
        process.freeze(fault.lasts_s)
        world.frozen_at[fault.target] = world.clock.now
        world.frozen_until[fault.target] = process.frozen_until


@kind("upgrade-runtime")
def _upgrade_runtime(world, fault):
    world.stop("runtime", fault.lasts_s)
    if world.runtime.kind == "containerd-1.7":
        world.runtime.kind = "containerd-2.3"


@kind("reboot")
def _reboot(world, fault):
    for name in PROGRAMS:
        early_s = 0 if name in ("kubelet", "runtime") else world.clock.chance.random()
        world.stop(name, fault.lasts_s * (1 + early_s) / 2)
    world.bus.kill(fault.lasts_s / 2)
    for model in (world.runtime, world.kernel, world.disk):
        model.reboot()


@kind("delete-journal")
def _delete_journal(world, fault):
    world.disk.has_vanished = True
    world.promises.restores.journal_vanished()


def _pod(world, fault):
    pods = world.control_plane.pods
    return pods[fault.target] if fault.target < len(pods) else None


@kind("kill-sandbox", is_local=True)
def _kill_sandbox(world, fault):
    if pod := _pod(world, fault):
        world.runtime.kill_sandbox(pod)


@kind("kill-container", is_local=True)
def _kill_container(world, fault):
    if pod := _pod(world, fault):
        world.runtime.end_containers(pod, "failed")
        if pod.spec.restart == "Never":
            pod.excuse = "its container was killed"


@kind("force-delete", is_local=True)
def _force_delete(world, fault):
    if (pod := _pod(world, fault)) and world.api.away_s <= 0:
        world.control_plane.delete(pod, force=True)


@kind("link-vanishes", is_local=True)
def _link_vanishes(world, fault):
    nic = world.kernel.nics[fault.target]
    world.kernel.unplug(nic)
    world.process.call_later(fault.lasts_s, world.kernel.plug, nic)


@kind("slow-link", is_local=True)
def _slow_link(world, fault):
    nic = world.kernel.nics[fault.target]
    nic.slow_until, nic.carrier_s = world.clock.now + fault.lasts_s, min(fault.lasts_s / 2, 8)
    world.troubled_until = max(world.troubled_until, nic.slow_until + nic.carrier_s)


@kind("no-carrier", is_local=True)
def _no_carrier(world, fault):
    nic = world.kernel.nics[fault.target]
    if world.clock.now >= nic.unplugged_until:
        nic.unplugged_since = world.clock.now
    nic.unplugged_until = max(nic.unplugged_until, world.clock.now + fault.lasts_s)
    for at in (world.clock.now, nic.unplugged_until):
        world.kernel.changed_later(nic, at)


@kind("name-taken", is_local=True)
def _name_taken(world, fault):
    world.kernel.take_name(world.kernel.nics[fault.target])


@kind("node-uses-link", is_local=True)
def _node_uses_link(world, fault):
    nic, now = world.kernel.nics[fault.target], world.clock.now
    if nic.link and nic.link.netns is world.kernel.host and now >= nic.used_until:
        nic.used_since, nic.used_until = now, now + fault.lasts_s
        for at in (now, nic.used_until):
            world.kernel.changed_later(nic, at)


@kind("address-taken", is_local=True)
def _address_taken(world, fault):
    address = f"{POOL_PREFIX}{FIRST_IN_POOL + fault.target}"
    world.network.other_hosts[address] = "02:00:00:00:01:02"
    world.process.call_later(fault.lasts_s, world.network.other_hosts.pop, address, None)


# The operator, and a workload


@kind("rename", is_local=True)
def _rename(world, fault):
    """To a name that --share does not select."""
    world.operator.rename(world.kernel.nics[fault.target], f"lan-{fault.target}", fault.lasts_s)


@kind("rename-within-share", is_local=True)
def _rename_within_share(world, fault):
    world.operator.rename(world.kernel.nics[fault.target], f"{fault.target}b", fault.lasts_s)


@kind("set-down", is_local=True)
def _set_down(world, fault):
    world.operator.set_down(world.kernel.nics[fault.target], fault.lasts_s)


@kind("set-mtu", is_local=True)
def _set_mtu(world, fault):
    world.operator.set_mtu(world.kernel.nics[fault.target], fault.lasts_s)


@kind("remake-bridge", is_local=True)
def _remake_bridge(world, fault):
    bridge = world.kernel.nics[BRIDGE]
    world.promises.changes.expect_recovery(bridge)
    world.kernel.unplug(bridge)
    world.process.call_later(fault.lasts_s, world.kernel.plug, bridge)


@kind("detach-ports", is_local=True)
def _detach_ports(world, fault):
    world.operator.detach_ports(world.kernel.nics[BRIDGE])


@kind("mistype-class", is_local=True)
def _mistype_class(world, fault):
    world.device_class.mistype(fault.lasts_s, then_delete=False)


@kind("delete-mistyped-class", is_local=True)
def _delete_mistyped_class(world, fault):
    world.device_class.mistype(fault.lasts_s, then_delete=True)


@kind("child-down", is_local=True)
def _child_down(world, fault):
    world.operator.set_child_down(fault.target, fault.lasts_s)
