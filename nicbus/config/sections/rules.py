"""`rules`: the pod's policy routing rules."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated

from msgspec.structs import replace

from nicbus.config import value_types
from nicbus.config.addresses import overlap, version_of
from nicbus.config.faults import Fault
from nicbus.config.fields import Synonyms
from nicbus.config.forms import MAX_ITEMS, MAX_U32, ListOf, Object, Whole
from nicbus.config.sections.routes import (
    DESTINATION_SYNONYMS,
    ROUTES,
    SOURCE_SYNONYMS,
    TABLE_MAIN,
    Route,
    family_faults,
)
from nicbus.config.sections.vrf import VRF
from nicbus.config.setting import Layers, Override, S, Section, Setting

_MAIN_PRIORITY = 32766  # Of the kernel's own rule for the main table.


class Rule(Section, frozen=True):
    #: @field rules[].priority: It is 0 by default.
    priority: Annotated[
        int | None, Whole(0, 32767), "Lower numbers are tried first", Synonyms("pref")
    ] = None
    source: Annotated[
        str | None, value_types.PREFIX, "Match packets from this prefix", SOURCE_SYNONYMS
    ] = None
    destination: Annotated[
        str | None, value_types.PREFIX, "Match packets to this prefix", DESTINATION_SYNONYMS
    ] = None
    table: Annotated[
        int | None, Whole(0, MAX_U32), "The table to look in; 0 is the main one", Synonyms("lookup")
    ] = None

    @property
    def table_id(self) -> int:
        return self.table or TABLE_MAIN


def diverts(rule: Rule, class_rule: Rule) -> bool:
    """Whether `rule` sends some of the class's rule's packets to another table first.

    Of two rules with one priority the class's is added first, and so is tried first.
    """
    prefixes = (rule.source, rule.destination, class_rule.source, class_rule.destination)
    return (
        (rule.priority or 0) < (class_rule.priority or 0)
        and rule.table_id != class_rule.table_id
        and len({version_of(prefix) for prefix in prefixes if prefix}) < 2
        and overlap(rule.source, class_rule.source)
        and overlap(rule.destination, class_rule.destination)
    )


def leading_to(routes: Iterable[Route]) -> list[Rule]:
    """The kernel's rule for the main table, narrowed to each of these routes in that table."""
    return [
        Rule(priority=_MAIN_PRIORITY, destination=route.destination)
        for route in routes
        if route.table_id == TABLE_MAIN
    ]


def detours(layers: Layers, class_field: str, guarded: Sequence[Rule]) -> Iterator[Override]:
    """The claim's rules that divert packets from a guarded rule."""
    for index, rule in enumerate(RULES.of(layers.of_claim)):
        if rule not in RULES.of(layers.final) and any(diverts(rule, other) for other in guarded):
            yield Override(f"rules[{index}]", rule, class_field)


class _Rules(Setting[tuple[Rule, ...]]):
    must_equal_class = False

    def from_provider(self, layer: S) -> S:
        """DraNet ignores the rules in an answer that has a VRF."""
        return self.replaced(layer, ()) if VRF.of(layer) else layer

    def conflicts(self, config: Section) -> Iterator[Fault]:
        if self.of(config) and VRF.of(config):
            yield self.fault(config, "leave them out, or leave out interface.vrf")
        for index, rule in enumerate(self.of(config)):
            yield from family_faults(f"rules[{index}].source", rule.source, rule.destination)

    def with_defaults(self, config: S) -> S:
        rules = (
            replace(rule, priority=rule.priority or 0, table=rule.table_id)
            for rule in self.of(config)
        )
        return self.replaced(config, tuple(dict.fromkeys(rules)))

    def overrides(self, layers: Layers) -> Iterator[Override]:
        """A claim may add rules, but none that goes before a class's rule or round its routes."""
        yield from detours(layers, self.path, self.of(layers.final))
        yield from detours(layers, ROUTES.path, leading_to(ROUTES.of(layers.final)))


#: @field rules: They exclude `interface.vrf`. If the VRF or the rules come from a provider, the
#: rules are left out instead.
RULES = _Rules("rules", ListOf(Object(Rule), MAX_ITEMS), "Policy routing rules")
