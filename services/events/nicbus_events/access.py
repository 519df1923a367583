"""Who may see what names a pod: callers on loopback, and those that send the token."""

import hmac
import ipaddress
from pathlib import Path

from nicbus.service.service import Service

CHECK = "metrics-token"
_LONGEST_TOKEN_BYTES = 4096


def is_loopback(peer: str | None) -> bool:
    try:
        address = ipaddress.ip_address(peer or "")
    except ValueError:  # The caller has hung up already.
        return False
    # A socket for both families shows an IPv4 caller as ::ffff:127.0.0.1.
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def read_token(path: Path) -> bytes:
    """Raises OSError, or ValueError if the file holds no token."""
    with path.open("rb") as file:
        content = file.read(_LONGEST_TOKEN_BYTES + 1)
    if len(content) > _LONGEST_TOKEN_BYTES or len(content.split()) != 1:
        raise ValueError(f"it must hold one word of at most {_LONGEST_TOKEN_BYTES} bytes")
    return content.strip()


class Access:
    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        self._token()  # A bad file is reported at the start, and not only at a scrape.

    def may_see_pods(self, peer: str | None, authorization: str) -> bool:
        if self._settings.public_pod_metrics or is_loopback(peer):
            return True
        scheme, _, offered = authorization.partition(" ")
        if scheme.lower() != "bearer" or not (token := self._token()):
            return False
        return hmac.compare_digest(offered.strip().encode(errors="surrogateescape"), token)

    def _token(self) -> bytes | None:
        """Read at each use, so that a rotated file counts at once."""
        if not (path := self._settings.metrics_token_file):
            return None
        try:
            token = read_token(Path(path))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            fault = f"--metrics-token-file {path} can't be used, so no token is accepted: {cause}"
            self._service.check(CHECK, False, fault, required=False)
            return None
        self._service.check(CHECK, True, required=False)
        return token
