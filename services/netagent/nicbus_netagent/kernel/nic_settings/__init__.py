"""The settings of a link that nicbus never sets itself, but that a workload with NET_ADMIN can.

Each module has groups of them (`nic.Group`). Only what differs from the record is written, and a
group that the record lacks is left alone: an older release made it, or the driver did not answer.
A setting that the driver refuses is reported, and does not keep the device from its next pod.
"""

# These stay as the workload left them, and raise no Event, since netagent can't see the change:
# - a setting that the driver did not report on the node, such as a forced speed with no carrier;
# - pause for each direction while pause is negotiated, as drivers then report what the peer agreed
#   to;
# - whether the RSS table counts as set by hand. After a table was written back, fewer channels need
#   `ethtool -X NIC default` first;
# - an RSS context above 64 before Linux 6.12, which can't list contexts;
# - DCB while the firmware negotiates it, and its older CEE form;
# - the EEPROM, firmware and PHY registers, devlink parameters, hardware shapers, NAPI settings, the
#   options of an ipvlan or a tunnel, and files in sysfs.

import contextlib
import errno
import time
from collections.abc import Callable, Iterable, Iterator

from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.nic_settings import (
    dcb,
    driver,
    flow_rules,
    link_options,
    macs,
    mpls,
    port,
    programs,
    rss,
)
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values, is_unsupported

State = dict[str, Values]  # By the group's name.

_OF_EVERY_LINK = (programs.ATTACHED, link_options.OPTIONS, macs.EXTRA, mpls.ROUTES)
# In the order of writing. Those that reset the NIC come first, and rules after their contexts.
_OF_HARDWARE = (
    *port.GROUPS,
    dcb.SETTINGS,
    *driver.GROUPS,
    rss.MAIN_CONTEXT,
    rss.CONTEXTS,
    rss.HASH_FIELDS,
    flow_rules.RULES,
)
_GROUPS = (*_OF_HARDWARE, *_OF_EVERY_LINK)
# These have no such settings, or report their parent's, which stays the node's to change.
_WITHOUT_HARDWARE = ("veth", "vlan", "macvlan", "macvtap", "ipvlan", "ipvtap")
# What a workload set in these can make the kernel refuse the saved MTU, features or channels, or
# keep the carrier off.
_IN_THE_WAY = (programs.ATTACHED, link_options.OPTIONS, flow_rules.RULES, rss.CONTEXTS)

_IN_RESET, _RESET_S, _RESET_POLL_S = (errno.EAGAIN, errno.EBUSY), 6.0, 0.2


def read(ns: Namespace, link: Link) -> State:
    state = {}
    with Nic(ns, link.index) as nic:
        for group in _OF_EVERY_LINK if link.kind in _WITHOUT_HARDWARE else _GROUPS:
            with contextlib.suppress(OSError):  # Drivers say "not supported" in several ways.
                if (values := _read(nic, group)) or group.is_list:
                    state[group.name] = values
    return state


def without_programs(state: State) -> State:
    """The same state, but with no XDP or TCX program attached."""
    return {name: {} if name == programs.ATTACHED.name else state[name] for name in state}


def clear_the_way(ns: Namespace, index: int, saved: State) -> None:
    """The first step, before the link's other settings. `restore` reports what fails here."""
    with Nic(ns, index) as nic:
        _write_differing(nic, _IN_THE_WAY, saved)
        with contextlib.suppress(OSError):
            rss.free_queues(nic, saved.get(rss.MAIN_CONTEXT.name, {}))


def restore(
    ns: Namespace, link: Link, saved: State, *, had_carrier: bool, await_carrier: Callable[[], None]
) -> list[str]:
    """Returns a note for each setting that is not as it was. Some drivers need the link up."""
    with Nic(ns, link.index) as nic:
        if not (changed := [group for group in _GROUPS if _differences(nic, group, saved)]):
            return []
        is_wire_changed = had_carrier and any(group.follows_carrier for group in changed)
        if is_wire_changed:
            await_carrier()  # The difference may be only that the carrier is yet to come.
        _write_differing(nic, _GROUPS, saved)
        if is_wire_changed:
            await_carrier()
        # Again, as one setting can bar another or reset it.
        refusals = _write_through_resets(nic, saved)
        has_carrier = (links.get(ns.route, link.index) or link).carrier
        return list(_notes(nic, saved, refusals, is_wire_alike=has_carrier == had_carrier))


def _read(nic: Nic, group: Group) -> Values:
    try:
        return group.read(nic)
    except OSError as error:
        if group.is_list and is_unsupported(error):  # As for flow rules while ntuple is off.
            return {}
        raise


def _differences(nic: Nic, group: Group, saved: State) -> dict[str, tuple[bytes, bytes]]:
    """The saved and the present value of each setting that differs. Those to be removed lead."""
    if (wanted := saved.get(group.name)) is None:
        return {}
    try:
        present = _read(nic, group)
    except OSError:
        present = {}
    surplus = {name: b"" for name in present if group.is_list and name not in wanted}
    pairs = {name: (value, present.get(name, b"")) for name, value in (surplus | wanted).items()}
    return {name: pair for name, pair in pairs.items() if not group.is_unchanged(*pair)}


def _write_differing(nic: Nic, groups: Iterable[Group], saved: State) -> dict[str, OSError]:
    """Returns the refusals, by setting."""
    refusals = {}
    nic.forget_name()
    for group in groups:
        for name, (wanted, present) in _differences(nic, group, saved).items():
            try:
                group.write(nic, name, wanted, present)
            except OSError as error:
                refusals[name] = error
    return refusals


def _write_through_resets(nic: Nic, saved: State) -> dict[str, OSError]:
    deadline = time.monotonic() + _RESET_S
    while True:
        refusals = _write_differing(nic, _GROUPS, saved)
        is_in_reset = any(error.errno in _IN_RESET for error in refusals.values())
        if not is_in_reset or time.monotonic() >= deadline:
            return refusals
        time.sleep(_RESET_POLL_S)


def _notes(
    nic: Nic, saved: State, refusals: dict[str, OSError], *, is_wire_alike: bool
) -> Iterator[str]:
    for group in _GROUPS:
        for name, (wanted, _) in _differences(nic, group, saved).items():
            whose = "the workload's " * (group.is_list and not wanted)
            if error := refusals.get(name):
                if not (group.may_be_read_only and is_unsupported(error)):
                    yield f"{whose}{name} ({error.strerror})"
            elif is_wire_alike or not group.follows_carrier:
                yield f"{whose}{name} (the driver kept another value)"
