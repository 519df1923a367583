"""What a device may not have, because the node or another claim on it has that already."""

from collections.abc import Iterator, Sequence

from nicbus.bus.messages import Code, Obstacle, Refused
from nicbus.config.tenants import Limits
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import fit, kinds
from nicbus_netagent.discovery import names
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord


def _bare(cidrs: Sequence[str]) -> list[str]:
    return [cidr.partition("/")[0] for cidr in cidrs if cidr]


def inherited(device: DeviceRecord) -> list[str]:
    """The bare addresses that its pod would take over from the host's link."""
    interface, attributes = device.allocation.config.interface, device.device.attributes
    if (
        not kinds.of(device).moves_link
        or interface.addresses
        or interface.addressing not in (None, "Static")
    ):
        return []
    return _bare(
        f"{attributes.get('dra.net/ipv4', '')},{attributes.get('dra.net/ipv6', '')}".split(",")
    )


def node_link_with(agent: Agent, device: DeviceRecord, address_or_mac: str) -> str | None:
    """The node's link that has the address or MAC, unless that link leaves for the pod."""
    owner = agent.discovery.owner_of(address_or_mac)
    is_leaving = owner == device.device.if_name and not kinds.of(device).shares_host_device
    return None if is_leaving else owner


def with_node(agent: Agent, device: DeviceRecord) -> Iterator[Refused]:
    """A claim may not take an address or a MAC by which the node is known."""
    config = device.allocation.config
    asked = dict.fromkeys(_bare(config.interface.addresses), "interface.addresses")
    if config.interface.hardware_addr:
        asked[config.interface.hardware_addr] = "interface.hardwareAddr"
    for value, field in asked.items():
        if not (owner := node_link_with(agent, device, value)):
            continue
        message = f"device {device.name}: {field} has {value}, which is the node's own, on {owner}"
        if config.ipam and config.ipam.ranges and field == "interface.addresses":
            yield Refused(Code.ADDRESS_IN_USE, message, obstacle=Obstacle(addresses=(value,)))
        else:
            yield Refused(Code.INVALID, f"{message}: use another")
    if not (inherited_ips := inherited(device)):
        return
    limits = Limits.of((), agent.settings.reserved_subnets)
    for ip in inherited_ips:
        if subnet := limits.reserving(ip):
            yield Refused(
                Code.INVALID,
                f"device {device.name}: the pod would inherit {ip}, and --reserved-subnets has "
                f"{subnet}: give it interface.addresses, or interface.addressing: Unnumbered",
            )
        # Links that are all offered whole may share an address, as each has its own network.
        if (owner := node_link_with(agent, device, ip)) and not agent.discovery.is_movable(owner):
            yield Refused(
                Code.UNAVAILABLE,
                f"device {device.name}: the pod would inherit {ip}, which is the node's own, on "
                f"{owner}: give it interface.addresses, or interface.addressing: Unnumbered",
            )


def with_siblings(
    agent: Agent, record: ClaimRecord, device: DeviceRecord, own: Sequence[DeviceRecord]
) -> Iterator[Refused]:
    """A parent's children must be alike.

    The kernel refuses a macvlan beside an ipvlan, and gives a new ipvlan's mode to its siblings.
    """
    if not kinds.of(device).shares_host_device:
        return
    others = [
        pair for pair in agent.store.users_of(device.name) if pair[0].claim.uid != record.claim.uid
    ]
    wanted, vlan_id = fit.family_of(device), device.allocation.config.interface.vlan_id
    for user, other in (*((record, sibling) for sibling in own if sibling is not device), *others):
        is_sibling = other.name == device.name and kinds.of(other).shares_host_device
        if not is_sibling or other.allocation.config.interface.vlan_id != vlan_id:
            continue
        if kinds.of(device).takes_vlan or kinds.of(other).takes_vlan:
            why = (
                f"claim {user.claim} has VLAN {vlan_id} of {device.link.name}, and a child of type "
                "VLAN has its VLAN alone. Pods share a VLAN with type Macvlan or IPVLAN"
            )
        elif wanted and fit.family_of(other) not in ("", wanted):
            why = (
                f"the config asks for {wanted}, but claim {user.claim} has "
                f"{fit.family_of(other)} on {device.link.name}, and a parent's children must be "
                "alike: ask for the same, or select another parent"
            )
        else:
            continue
        code = Code.INVALID if user is record else Code.UNAVAILABLE
        yield Refused(code, f"device {device.name}: {why}")
        return


def _segment(device: DeviceRecord) -> tuple[str, int] | None:
    """The host's device and the VLAN that it sends by. Where a whole NIC leads is not known."""
    config, saved = device.allocation.config, device.snapshot
    if kinds.of(device).shares_host_device:
        return device.name, config.interface.vlan_id
    if not (pf_address := device.device.attributes.get("dra.net/pfPciAddress")):
        return None
    pf = names.of_function(str(pf_address))
    if config.vf and config.vf.vlan is not None:
        return pf, config.vf.vlan
    return pf, (saved.vf and saved.vf.state.vlan) or 0


def _are_on_one_network(device: DeviceRecord, other: DeviceRecord) -> bool:
    """By name, or by their link and VLAN: different names can't part two pods on one wire."""
    name, segment = device.allocation.config.network, _segment(device)
    if name and name == other.allocation.config.network:
        return True
    return segment is not None and segment == _segment(other)


def _identities(device: DeviceRecord) -> list[str]:
    interface = device.allocation.config.interface
    leased = [device.lease.address] if device.lease and not device.lease_lost else []
    return [*_bare((*interface.addresses, *leased)), *filter(None, [interface.hardware_addr])]


def with_other_pods(agent: Agent, claim_uid: str, device: DeviceRecord) -> Iterator[Refused]:
    """An address or a MAC that another claim has on the same network of this node."""
    wanted = set(_identities(device))
    is_network_known = device.allocation.config.network or _segment(device)
    if not (wanted and is_network_known) or device.allocation.allows_duplicates:
        return
    for record in agent.store:
        if record.claim.uid == claim_uid or record.boot_id != agent.store.boot_id:
            continue
        for other in record.devices:
            taken = sorted(wanted.intersection((*_identities(other), *inherited(other), other.mac)))
            if not taken or not _are_on_one_network(device, other):
                continue
            pod = f" of pod {record.sandbox.pod}" if record.sandbox else ""
            by = "" if other.mac in taken else f" by {other.mac},"
            message = (
                f"device {device.name}: {' and '.join(taken)} is in use{by} for claim "
                f"{record.claim}{pod} on the same network: use another, or wait for that one to end"
            )
            ips = tuple(identity for identity in taken if identity != other.mac)
            code = Code.ADDRESS_IN_USE if ips else Code.UNAVAILABLE
            yield Refused(code, message, obstacle=Obstacle(addresses=ips))
            return
