"""A pod's bonds. Links that name the same one are its ports."""

import errno
from typing import get_args

from nicbus.config.sections.bond import Bond, BondMode, FailOverMac, HashPolicy, LacpRate
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

_IFLA_BOND_MODE = 1


def _number(words: object, word: str | None) -> int:
    return get_args(words).index(word) if word else 0


def join(pod: Namespace, port: Link, bond: Bond) -> Link:
    """Make the link a port, and the bond if the pod lacks it. It takes its first port's MAC."""
    mode = _number(BondMode, bond.mode)
    with step(f"make it a port of bond {bond.name}"):
        while (master := links.get(pod.route, bond.name)) is None:
            _create(pod, bond, mode, port.mtu)
        if master.kind != "bond" or master.setting(_IFLA_BOND_MODE) != mode:
            raise StepFailed(
                f"the pod's {bond.name} is not a bond of mode {bond.mode}: "
                "change interface.bond.name"
            )
        links.set_up(pod.route, port.index, False)
        links.change(pod.route, port.index, master=master.index)
        return master


def _create(pod: Namespace, bond: Bond, mode: int, mtu: int) -> None:
    data: dict[str, object] = {
        "IFLA_BOND_MODE": mode,
        "IFLA_BOND_MIIMON": bond.miimon,
        "IFLA_BOND_FAIL_OVER_MAC": _number(FailOverMac, bond.fail_over_mac),
        "IFLA_BOND_XMIT_HASH_POLICY": _number(HashPolicy, bond.xmit_hash_policy),
    }
    if bond.mode == "802.3ad":
        data["IFLA_BOND_AD_LACP_RATE"] = _number(LacpRate, bond.lacp_rate)
    try:
        links.create(pod.route, bond.name, "bond", data, mtu=mtu)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        raise OSError(error.errno, f"{error.strerror}: load the kernel's bonding module") from None


def remove_if_empty(pod: Namespace, record: DeviceRecord) -> None:
    if bond := record.allocation.config.interface.bond:
        with step(f"delete bond {bond.name}"):
            master = links.get(pod.route, bond.name)
            if master and master.kind == "bond" and not links.dump(pod.route, master=master.index):
                links.delete(pod.route, master.index)
