"""Checks each MultiNetworkPolicy, and that its `policy-for` names networks."""

import difflib
from collections.abc import Iterator, Sequence

from nicbus import DRIVER
from nicbus.base.text import escape
from nicbus.config.faults import show
from nicbus.kube.network_policies import GROUP, KIND
from nicbus.networks.reserved import read_class
from nicbus.policy import policy_for
from nicbus_cli.manifests import objects, policies
from nicbus_cli.manifests.objects import CLAIM_KINDS, Document, Finding, at, maps_in, text_at

_VERSIONS = (f"{GROUP}/v1beta1", f"{GROUP}/v1beta2")


def findings(documents: Sequence[Document]) -> Iterator[Finding]:
    given = [document for document in documents if document.kind == KIND]
    known = _known_names(documents) if given else set()
    for document in given:
        yield from _check_spec(document)
        yield from _check_networks(document, known)


def _known_names(documents: Sequence[Document]) -> set[str]:
    """What `policy-for` can name: networks, classes, and the definitions that Multus serves."""
    names = {DRIVER}
    for document in documents:
        if document.kind == "DeviceClass":
            config = read_class([item.parameters for item in objects.configs_of(document)])
            names |= policy_for.names_of_interface(config.network or "", document.name)
        elif document.kind in CLAIM_KINDS:
            for request in objects.requests_of(document):
                names |= policy_for.names_of_interface("", request.class_name)
        elif document.kind == "NetworkAttachmentDefinition":
            names.add(policy_for.class_of(document.namespace, document.name))
    return names


def _check_spec(document: Document) -> Iterator[Finding]:
    if (version := text_at(document.body, "apiVersion")) not in _VERSIONS:
        message = f"apiVersion is {show(version)}: use {_VERSIONS[0]}"
        yield document.finding(policies.line_at(document, "apiVersion"), "error", message)
    policy, spec = policies.policy_of(document), at(document.body, "spec")
    for fault in policy.faults:
        yield document.finding(policies.line_of(document, fault), "error", escape(str(fault)))
    for mapping in maps_in(spec):
        for key in mapping.repeated:
            yield document.finding(mapping.lines[key], "error", f"{show(key)} is given twice")
    for direction in ("ingress", "egress"):
        if at(spec, direction) and direction not in policy.rules:
            message = f"spec.{direction} has no effect: add {direction.title()} to policyTypes"
            yield document.finding(
                policies.line_at(document, "spec", direction), "warning", message
            )


def _check_networks(document: Document, known: set[str]) -> Iterator[Finding]:
    line = policies.annotation_line(document)
    if not (entries := policy_for.entries_of(policies.annotation_of(document))):
        yield document.finding(line, "error", policy_for.NO_ENTRIES)
    # A manifest may leave its namespace to kubectl.
    suffixes = set() if document.namespace else {name.partition(".")[2] for name in known}
    for entry in entries:
        if not policy_for.is_well_formed(entry):
            message = f"policy-for has {show(entry)}: use NETWORK or NAMESPACE/NAME, in lower case"
            yield document.finding(line, "error", message)
        elif entry not in suffixes and not known & policy_for.names_meant_by(
            entry, document.namespace
        ):
            near = difflib.get_close_matches(entry, sorted(known), n=1)
            remedy = f"did you mean {show(near[0])}?" if near else "give its DeviceClass too"
            message = f"policy-for has {show(entry)}, which is no network of these files: {remedy}"
            yield document.finding(line, "warning", message)
