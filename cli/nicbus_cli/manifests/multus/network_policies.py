"""A MultiNetworkPolicy needs no conversion. This finds where nicbus would read one differently."""

from nicbus.base.text import escape
from nicbus.config.faults import show
from nicbus.policy import policy_for
from nicbus.policy.model import Policy
from nicbus_cli.manifests import policies
from nicbus_cli.manifests.multus.definitions import Networks
from nicbus_cli.manifests.multus.network import Network
from nicbus_cli.manifests.multus.source import Source
from nicbus_cli.manifests.objects import at


def check(source: Source, networks: Networks) -> None:
    document = source.document
    policy = policies.policy_of(document)
    for fault in policy.faults:
        source.error(
            policies.line_of(document, fault), f"its pods would wait: {escape(str(fault))}"
        )
    if not policy.faults:
        _check_types(source, policy)
    line = policies.annotation_line(document)
    entries = policy_for.entries_of(policies.annotation_of(document))
    named = [network for entry in entries if (network := _find(source, line, entry, networks))]
    spaces = {network.config.get("network", "") for network in named}
    if len(spaces) > 1 and any(rule.pod_peers for rules in policy.rules.values() for rule in rules):
        source.lost(
            line,
            "its networks have different address spaces (network_name), so the pods of one are "
            "no peers on another: allow them by ipBlock",
        )


def _find(source: Source, line: int, entry: str, networks: Networks) -> Network | None:
    own_namespace = source.document.namespace
    namespace, _, name = entry.rpartition("/")
    if (network := networks.find(name, namespace or own_namespace)) is None:
        source.warn(line, f"policy-for has {show(entry)}, whose definition was not given")
        return None
    meant = policy_for.names_meant_by(entry, own_namespace or namespace or network.namespace)
    if network.class_name not in meant:
        source.lost(
            line,
            f"policy-for has {show(entry)}, which would not find the class {network.class_name}: "
            f"give the network's definition its namespace",
        )
    return network


def _check_types(source: Source, policy: Policy) -> None:
    """With no `policyTypes`, Multus's enforcer isolates only the directions that have rules."""
    spec = at(source.document.body, "spec")
    if not at(spec, "policyTypes") and not at(spec, "ingress"):
        remedy = "write `policyTypes: [Egress]`" if "egress" in policy.rules else "delete it"
        source.guess(
            policies.line_at(source.document, "spec"),
            "with no policyTypes it closes its pods to all ingress, as a NetworkPolicy does. "
            f"multi-networkpolicy-iptables leaves them open: to keep that, {remedy}",
        )
