"""What `nicbus check` finds in MultiNetworkPolicies."""

import difflib
from collections.abc import Iterator
from typing import TypeVar

from nicbus.config.faults import show
from nicbus.kube import network_policies
from nicbus.kube.errors import unless_gone
from nicbus.kube.network_policies import StoredPolicy
from nicbus.kube.objects import Object
from nicbus.kube.paths import path_of
from nicbus.networks.services import networks_by_class
from nicbus.policy import policy_for
from nicbus.policy.parse import parse_stored
from nicbus_cli.cluster.reader import CLASSES, Cluster

T = TypeVar("T")

_DEFINITIONS = "NetworkAttachmentDefinitions of all namespaces"


async def messages(cluster: Cluster) -> list[str]:
    """No node reports a policy whose network is misspelt, since it binds no pod."""
    path = path_of(network_policies.API, network_policies.RESOURCE)
    listing = _if_served(cluster, path, StoredPolicy)
    if not (policies := await cluster.if_allowed("policies of all namespaces", listing)):
        return []
    known = await _known_names(cluster)
    return [
        f"policy {stored.metadata}: {fault}"
        for stored in policies
        for fault in _faults(stored, known)
    ]


async def _if_served(cluster: Cluster, path: str, kind: type[T]) -> list[T]:
    return await unless_gone(cluster.listed(path, kind)) or []


async def _known_names(cluster: Cluster) -> set[str] | None:
    """What `policy-for` can name, or None if the user may not read all of that."""
    listing = _if_served(cluster, network_policies.ATTACHMENT_DEFINITIONS, Object)
    definitions = [item.metadata for item in await cluster.if_allowed(_DEFINITIONS, listing)]
    names = {policy_for.class_of(meta.namespace, meta.name) for meta in definitions}
    for name, network in networks_by_class((await cluster.classes()).values()).items():
        names |= policy_for.names_of_interface(network, name)
    return None if {CLASSES, _DEFINITIONS} & set(cluster.unread) else names


def _faults(stored: StoredPolicy, known: set[str] | None) -> Iterator[str]:
    yield from map(str, parse_stored(stored).faults)
    if not (entries := policy_for.entries_of(stored.metadata.annotations.policy_for)):
        yield policy_for.NO_ENTRIES
    if known is None:
        return
    for entry in entries:
        if known.isdisjoint(policy_for.names_meant_by(entry, stored.metadata.namespace)):
            near = difflib.get_close_matches(entry, sorted(known), n=1)
            remedy = f"did you mean {show(near[0])}?" if near else "name a class or its network"
            yield f"policy-for has {show(entry)}, which is no network of this cluster: {remedy}"
