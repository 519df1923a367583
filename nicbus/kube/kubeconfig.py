"""Reads a kubeconfig or a pod's service account, with kubernetes-asyncio's loaders.

They are imported on use: a pod needs no YAML parser, and unless nicbus.base.imports has trimmed the
library, any import of it costs 50 MiB.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubernetes_asyncio.client.configuration import Configuration


async def load_configuration(kubeconfig: str, context: str = "") -> "Configuration":
    """Read a kubeconfig or, given none, the pod's service account. Token files are read anew."""
    from kubernetes_asyncio.client.configuration import Configuration

    configuration = Configuration()
    if kubeconfig:
        from kubernetes_asyncio.config.kube_config import load_kube_config

        await load_kube_config(
            kubeconfig, context or None, client_configuration=configuration, persist_config=False
        )
    else:
        from kubernetes_asyncio.config.incluster_config import load_incluster_config

        load_incluster_config(configuration, False)
    return configuration


def namespace_of(kubeconfig: str, context: str) -> str:
    """The namespace that kubectl would use. The kubeconfig must have loaded without a fault."""
    from kubernetes_asyncio.config.kube_config import list_kube_config_contexts

    contexts, current = list_kube_config_contexts(kubeconfig)
    chosen: Any = next((entry for entry in contexts if entry["name"] == context), current)
    return str(chosen["context"].get("namespace") or "default")
