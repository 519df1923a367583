"""How to reach the API server and as whom, from a pod's service account or from kubeconfigs.

kubernetes-asyncio loads the credentials. It is imported on use: unless nicbus.base.imports has
trimmed it, any import of it costs 50 MiB.
"""

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec

if TYPE_CHECKING:
    from kubernetes_asyncio.client.configuration import Configuration as Loaded

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class Unusable(ValueError):
    """Its text says why, and has nothing secret in it."""


class Login(msgspec.Struct, frozen=True):
    """What proves who the client is."""

    authorization: str = ""  # The header's value.
    certificate: bytes = b""  # With its key, as PEM.
    # For one that a program or a server gave out: the Unix time until which it need not be asked.
    good_until: float = 0

    @classmethod
    def issued(cls, token: str, certificate: bytes = b"", until: float = math.inf) -> Self:
        return cls(bearer(token), certificate, until)


class Configuration(msgspec.Struct, frozen=True, kw_only=True):
    host: str
    namespace: str = "default"
    ca: bytes = b""  # Empty for the system's.
    verifies_server: bool = True
    server_name: str = ""
    proxy: str = ""
    login: Login = Login()
    impersonation: tuple[tuple[str, str], ...] = ()  # Headers.
    files: tuple[str, ...] = ()  # If one of these changes, it is time to read all again.


def bearer(token: str) -> str:
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise Unusable("the token does not fit in a header")
    return token and f"Bearer {token}"


def read_file(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Unusable(f"can't read {path}: {error.strerror}") from None


def is_in_a_pod() -> bool:
    #: @variable KUBERNETES_SERVICE_HOST: With `KUBERNETES_SERVICE_PORT`, the API server's address
    #: when there is no kubeconfig.
    return all(map(os.environ.get, ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")))


def from_loaded(loaded: "Loaded", namespace: str) -> Configuration:
    """What one of kubernetes-asyncio's loaders has found. Raises Unusable."""
    own = [path for path in (loaded.cert_file, loaded.key_file) if path]
    authorization = loaded.api_key.get("BearerToken", "").strip()
    if not (authorization.isascii() and authorization.isprintable()):
        raise Unusable("the token does not fit in a header")
    return Configuration(
        host=str(loaded.host),
        namespace=namespace,
        ca=read_file(loaded.ssl_ca_cert) if loaded.ssl_ca_cert else b"",
        verifies_server=loaded.verify_ssl,
        server_name=loaded.tls_server_name or "",
        proxy=loaded.proxy or "",
        login=Login(authorization, b"\n".join(map(read_file, own))),
        files=tuple(filter(None, (loaded.ssl_ca_cert, *own))),
    )


def of_service_account() -> Configuration:
    """The token's file is read anew at each call. Raises Unusable."""
    from kubernetes_asyncio.client.configuration import Configuration as Loaded
    from kubernetes_asyncio.config.config_exception import ConfigException
    from kubernetes_asyncio.config.incluster_config import load_incluster_config

    try:
        load_incluster_config(loaded := Loaded(), False)
    except (ConfigException, OSError, UnicodeError) as error:
        raise Unusable(str(error)) from None
    return from_loaded(loaded, pods_namespace())


def pods_namespace() -> str:
    """The namespace of the pod that this runs in, if any."""
    file = SERVICE_ACCOUNT / "namespace"
    if not (is_in_a_pod() and (SERVICE_ACCOUNT / "token").exists()):
        return "default"
    #: @variable POD_NAMESPACE: The pod's namespace, in place of its service account's.
    named = os.environ.get("POD_NAMESPACE") or (file.exists() and file.read_text().strip())
    return named or "default"
