"""The token and certificates for the API server, kept in step with their files."""

import logging
import os
import ssl
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nicbus.base import tls
from nicbus.kube.kubeconfig import load_configuration

if TYPE_CHECKING:
    from kubernetes_asyncio.client.configuration import Configuration

log = logging.getLogger(__name__)

_Versions = dict[str, tuple[int, int, int] | None]


def _versions(paths: Iterable[str | None]) -> _Versions:
    """For each file a value that changes when the file does."""
    versions: _Versions = {}
    for path in filter(None, paths):
        try:
            stat = os.stat(path)
            versions[path] = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        except OSError:
            versions[path] = None
    return versions


def _context(configuration: "Configuration") -> ssl.SSLContext:
    context = tls.client_context(configuration.ssl_ca_cert)
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


class Credentials:
    """`tls` is a new object after each change, so that no kept connection is used with it."""

    def __init__(self, configuration: "Configuration", kubeconfig: str, context: str = "") -> None:
        self._context = context
        self.token = ""
        self.tls: ssl.SSLContext | bool = True  # aiohttp's default, for a server without TLS.
        self._host, self._kubeconfig = str(configuration.host), kubeconfig
        self._read_at = time.monotonic()
        self._seen = _versions(kubeconfig.split(os.pathsep))
        self._loaded: tuple[_Versions, bool] | None = None
        self._take(configuration)

    def are_stale(self, token_life_s: float) -> bool:
        """Whether the token is old, or the kubeconfig or a certificate's file has changed."""
        is_old = bool(self.token) and time.monotonic() - self._read_at > token_life_s
        return is_old or _versions(self._seen) != self._seen

    async def read_again(self) -> None:
        """Files that can't be used, such as a certificate without its key, change nothing."""
        self._read_at, self._seen = time.monotonic(), _versions(self._seen)
        try:
            configuration = await load_configuration(self._kubeconfig, self._context)
            if configuration.host != self._host:
                raise ValueError(f"they are now for {configuration.host}, which takes a restart")
            self._take(configuration)
        except Exception as error:  # The loader raises whatever a misshapen file leads it into.
            log.warning("the API credentials can't be read again, so the last stay: %s", error)

    def _take(self, configuration: "Configuration") -> None:
        self.token = configuration.api_key.get("BearerToken", self.token).strip()
        files = _versions(
            (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
        )
        self._seen |= files
        wanted = (files, configuration.verify_ssl)
        if wanted != self._loaded and self._host.startswith("https:"):
            self.tls, self._loaded = _context(configuration), wanted
