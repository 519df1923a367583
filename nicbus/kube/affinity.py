"""A pod's node affinity."""

import msgspec

from nicbus.kube.objects import Fields, LabelledMeta


class Requirement(Fields, kw_only=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def is_met_by(self, value: str | None) -> bool:
        """Gt and Lt are taken as met."""
        met = {"In": value in self.values, "Exists": value is not None}
        met |= {"NotIn": not met["In"], "DoesNotExist": not met["Exists"]}
        return met.get(self.operator, True)


class NodeSelectorTerm(Fields, kw_only=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()  # Only the Node's name can be matched.

    def matches(self, node: LabelledMeta) -> bool:
        has_labels = all(r.is_met_by(node.labels.get(r.key)) for r in self.match_expressions)
        return has_labels and all(r.is_met_by(node.name) for r in self.match_fields)


class NodeSelector(Fields, kw_only=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()


class NodeAffinity(Fields, kw_only=True):
    required: NodeSelector = msgspec.field(
        default_factory=NodeSelector, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Fields, kw_only=True):
    node_affinity: NodeAffinity = msgspec.field(default_factory=NodeAffinity)

    def allows(self, node: LabelledMeta) -> bool:
        terms = self.node_affinity.required.node_selector_terms
        return not terms or any(term.matches(node) for term in terms)
