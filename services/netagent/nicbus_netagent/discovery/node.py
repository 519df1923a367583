"""The addresses that the node depends on, as far as they are known without an API token."""

import ipaddress
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from nicbus.settings.model import Settings

log = logging.getLogger(__name__)


class NodeAddresses(msgspec.Struct, frozen=True):
    own: frozenset[str] = frozenset()
    api_servers: frozenset[str] = frozenset()

    def plus(self, addresses: Iterable[str], peers: Iterable[str]) -> "NodeAddresses":
        """Anything that is not an IP address, such as a host name, is left out."""
        return NodeAddresses(
            self.own.union(filter(None, map(canonical, addresses))),
            self.api_servers.union(filter(None, map(canonical, peers))),
        )


def canonical(address: str) -> str:
    """An IP address as the kernel writes it, with no prefix length; empty for anything else."""
    try:
        return str(ipaddress.ip_address(address.strip().partition("/")[0].partition("%")[0]))
    except ValueError:
        return ""


def from_settings(settings: Settings) -> NodeAddresses:
    for peer in settings.api_server_addresses:
        if not canonical(peer):
            raise ValueError(f"--api-server-addresses has {peer!r}: use IP addresses")
    #: @variable NODE_IP: The node's address. Its link is never offered.
    #: @variable NODE_IPS: Like `NODE_IP`, for several addresses with commas between them.
    addresses = f"{os.environ.get('NODE_IP', '')},{os.environ.get('NODE_IPS', '')}".split(",")
    peers = settings.api_server_addresses or [
        canonical(_server_in(settings.kubeconfig)) or os.environ.get("KUBERNETES_SERVICE_HOST", "")
    ]
    return NodeAddresses().plus(addresses, peers)


def _server_in(kubeconfig: str) -> str:
    if not kubeconfig:
        return ""
    import yaml  # A pod has no kubeconfig, and is spared the memory.

    try:
        config = yaml.safe_load(Path(kubeconfig).read_bytes())
        contexts = {entry["name"]: entry["context"] for entry in config["contexts"]}
        clusters = {entry["name"]: entry["cluster"] for entry in config["clusters"]}
        cluster = clusters[contexts[config["current-context"]]["cluster"]]
        return str(urlsplit(cluster["server"]).hostname)
    except (OSError, ValueError, LookupError, TypeError, yaml.YAMLError) as error:
        # Only the kind: a YAML error quotes the file, which holds credentials.
        log.warning("can't read the server's address in %s: %s", kubeconfig, type(error).__name__)
        return ""
