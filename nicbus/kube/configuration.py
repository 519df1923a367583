"""How to reach the API server and as whom, from a pod's service account or from kubeconfigs."""

import math
import os
from pathlib import Path
from typing import Self

import msgspec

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
    return all(map(os.environ.get, ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")))


def of_service_account() -> Configuration:
    if not is_in_a_pod():
        raise Unusable("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set")
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
    token, ca = (read_file(SERVICE_ACCOUNT / name) for name in ("token", "ca.crt"))
    if not (token.strip() and ca):
        raise Unusable(f"the token or ca.crt in {SERVICE_ACCOUNT} is empty")
    return Configuration(
        host=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        namespace=pods_namespace(),
        ca=ca,
        login=Login(bearer(token.decode(errors="replace"))),
        files=(str(SERVICE_ACCOUNT / "ca.crt"),),
    )


def pods_namespace() -> str:
    """The namespace of the pod that this runs in, if any."""
    file = SERVICE_ACCOUNT / "namespace"
    if not (is_in_a_pod() and (SERVICE_ACCOUNT / "token").exists()):
        return "default"
    named = os.environ.get("POD_NAMESPACE") or (file.exists() and file.read_text().strip())
    return named or "default"
