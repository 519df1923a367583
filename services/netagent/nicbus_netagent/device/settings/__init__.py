"""The config's settings, one module each. `protocol.Setting` lists the stages that they run in."""

from nicbus.bus.claim_messages import Allocation
from nicbus_netagent.device.settings.bond import BondPort
from nicbus_netagent.device.settings.cluster_routes import ClusterRoutes
from nicbus_netagent.device.settings.default_route import DefaultRoute
from nicbus_netagent.device.settings.ebpf import DisableEbpfPrograms
from nicbus_netagent.device.settings.egress_limit import EgressLimit
from nicbus_netagent.device.settings.ingress_limit import IngressLimit
from nicbus_netagent.device.settings.link_flags import LinkFlags
from nicbus_netagent.device.settings.link_sizes import LinkSizes
from nicbus_netagent.device.settings.link_sysctls import LinkSysctls
from nicbus_netagent.device.settings.node_routes import NodeRoutes
from nicbus_netagent.device.settings.offloads import Offloads
from nicbus_netagent.device.settings.protocol import Setting
from nicbus_netagent.device.settings.source_routing import NoSubnetRoutes, SourceRouting
from nicbus_netagent.device.settings.spoof_check import SpoofCheck
from nicbus_netagent.device.settings.traffic_class import TrafficClass
from nicbus_netagent.device.settings.vf_settings import VfSettings
from nicbus_netagent.device.settings.vrf import VrfPort
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace

# Within each stage the settings run in this order.
SETTINGS: tuple[Setting, ...] = (
    VfSettings(),
    LinkSizes(),  # Before BondPort, which takes its first port's MTU.
    BondPort(),
    DisableEbpfPrograms(),
    LinkSysctls(),
    LinkFlags(),
    VrfPort(),
    Offloads(),
    SpoofCheck(),
    IngressLimit(),
    EgressLimit(),
    DefaultRoute(),  # After VrfPort, which moves the routes planned so far into its table.
    SourceRouting(),
    NoSubnetRoutes(),  # After SourceRouting, which copies them.
    ClusterRoutes(),  # After all that plan routes.
    NodeRoutes(),
    TrafficClass(),
)


def used_by(allocation: Allocation) -> list[Setting]:
    return [setting for setting in SETTINGS if setting.is_used(allocation)]


def of(record: DeviceRecord) -> list[Setting]:
    """The settings that the record's config uses and that apply to its kind of device."""
    has_link = record.mode in ("move", "child")
    return [setting for setting in used_by(record.allocation) if has_link or not setting.needs_link]


def failover_group(allocation: Allocation) -> str:
    """The name that the devices share which stand in for each other. Empty for a lone device."""
    groups = (setting.failover_group(allocation) for setting in used_by(allocation))
    return next(filter(None, groups), "")


def upper_link(pod: Namespace, allocation: Allocation, link: Link) -> Link | None:
    """The link that a setting has put on top of this one, and that has its addresses."""
    uppers = (setting.upper_link(pod, link) for setting in used_by(allocation))
    return next(filter(None, uppers), None)
