"""`sourceRouting` and its options: choosing the interface by a packet's source address."""

from collections.abc import Iterator

from nicbus.config.faults import Fault
from nicbus.config.forms import Flag
from nicbus.config.sections import rules
from nicbus.config.sections.rules import RULES, Rule
from nicbus.config.sections.vrf import VRF
from nicbus.config.setting import Layers, Override, Section, Setting

FIRST_TABLE = 10000  # Past the VRFs' tables. A link's is this plus its index in the pod.
PRIORITY = 32000  # After most of a config's own rules, and before the main table's.

# Stands for the rules that netagent makes, whose sources are known only in the pod.
_RULE = Rule(priority=PRIORITY, table=FIRST_TABLE)


class _SourceRouting(Setting[bool | None]):
    def conflicts(self, config: Section) -> Iterator[Fault]:
        if self.of(config) and VRF.of(config):
            yield self.fault(config, "leave it out, as interface.vrf does the same")

    def overrides(self, layers: Layers) -> Iterator[Override]:
        """Neither may a claim's rules go before the class's source routing, nor the reverse."""
        if self.of(layers.final):
            yield from rules.detours(layers, self.path, [_RULE])
        elif self.of(layers.of_claim):
            class_rules = RULES.of(layers.final)
            if any(rules.diverts(_RULE, class_rule) for class_rule in class_rules):
                yield self.override(layers.of_claim, RULES.path)


#: @field sourceRouting: It works with every source of addresses, and follows a lease that changes.
#: The main table and the pod's default route stay as they are. It excludes `interface.vrf`.
#:
#: nicbus copies the link's routes into table 10000 plus the link's index, and adds a default route
#: by its first gateway. With no gateway, everything counts as on the link. Rules of priority 32000
#: lead there from each address, and from sockets that are bound to the link. An address from the
#: workload or from a router's advertisement gets no rule.
SOURCE_ROUTING = _SourceRouting(
    "sourceRouting",
    Flag(),
    "Traffic from the interface's addresses leaves by it",
    synonyms=("sbr",),
)


class _SubnetRoutes(Setting[bool | None]):
    def missing(self, config: Section) -> Iterator[Fault]:
        if self.of(config) is False and not (SOURCE_ROUTING.of(config) or RULES.of(config)):
            yield self.fault(config, "add sourceRouting or rules, or nothing reaches its subnets")


#: @field subnetRoutes: That is what the CNI plugin sbr does. It needs `sourceRouting` or `rules`. A
#: socket that is bound to neither the link nor its addresses then reaches those subnets by the
#: pod's default route.
SUBNET_ROUTES = _SubnetRoutes(
    "subnetRoutes",
    Flag(),
    "false keeps the routes of the interface's addresses and lease out of the main table",
)


class _SourceFallback(Setting[bool | None]):
    def missing(self, config: Section) -> Iterator[Fault]:
        if self.of(config) and not SOURCE_ROUTING.of(config):
            yield self.fault(config, "add sourceRouting, or leave it out")

    def overrides(self, layers: Layers) -> Iterator[Override]:
        final = layers.final
        if self.of(layers.of_claim) and SOURCE_ROUTING.of(final) and self.of(final) is None:
            yield self.override(layers.of_claim, SOURCE_ROUTING.path)


SOURCE_FALLBACK = _SourceFallback(
    "sourceFallback",
    Flag(),
    "With sourceRouting and no gateway, traffic that the interface has no route for follows the "
    "pod's main table, as under the sbr plugin. By default it stays on the interface",
)
