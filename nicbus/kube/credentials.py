"""The token and certificates for the API server, kept in step with their files."""

import asyncio
import contextlib
import logging
import os
import ssl
import time
from collections.abc import Iterable, Iterator

from nicbus.base import tls
from nicbus.kube.configuration import Configuration, Unusable, of_service_account

log = logging.getLogger(__name__)

_Versions = dict[str, tuple[int, int, int] | None]


async def load_configuration(kubeconfig: str, context: str = "") -> Configuration:
    """Read a kubeconfig or, given none, the pod's service account. Raises Unusable."""
    if not kubeconfig:
        return of_service_account()
    from nicbus.kube.kubeconfig import load  # A pod is spared the YAML parser's memory.

    return await load(kubeconfig, context)


def _versions(paths: Iterable[str]) -> _Versions:
    """For each file a value that changes when the file does."""
    versions: _Versions = {}
    for path in filter(None, paths):
        try:
            stat = os.stat(path)
            versions[path] = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        except OSError:
            versions[path] = None
    return versions


@contextlib.contextmanager
def _as_file(secret: bytes) -> Iterator[str]:
    """The ssl module takes a key only by a path. On Linux that need not be on any disk."""
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("key"), "wb", buffering=0) as file:
            file.write(secret)
            yield f"/proc/self/fd/{file.fileno()}"
        return
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "key"), "wb") as named:
            named.write(secret)
        yield path


def _context(configuration: Configuration) -> ssl.SSLContext:
    try:
        context = tls.client_context(ca_data=configuration.ca)
    except (ssl.SSLError, ValueError):
        raise Unusable("its certificate authority is no certificate in PEM") from None
    if certificate := configuration.login.certificate:
        try:
            with _as_file(certificate) as path:
                context.load_cert_chain(path, password="")  # Else OpenSSL would prompt for one.
        except ssl.SSLError:
            raise Unusable("its client certificate and key are not a pair in PEM") from None
    if not configuration.verifies_server:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


class Credentials:
    """`tls` is a new object after each change, so that no kept connection is used with it."""

    def __init__(self, configuration: Configuration, kubeconfig: str, context: str = "") -> None:
        """Raises Unusable."""
        self._kubeconfig, self._context = kubeconfig, context
        self._current = configuration
        self.tls: ssl.SSLContext | bool = True  # aiohttp's default, for a server without TLS.
        if configuration.host.startswith("https:"):
            self.tls = _context(configuration)
        self._read_at, self._seen = time.monotonic(), _versions(configuration.files)
        self._reading = asyncio.Lock()

    @property
    def headers(self) -> list[tuple[str, str]]:
        authorization = self._current.login.authorization
        own = [("Authorization", authorization)] if authorization else []
        return [*own, *self._current.impersonation]

    def are_stale(self, token_life_s: float) -> bool:
        """Whether the token is old, or the kubeconfig or a certificate's file has changed."""
        login = self._current.login
        if login.good_until:  # Asking for another may take a prompt, so it is used to its end.
            is_old = time.time() > login.good_until
        else:
            is_old = bool(login.authorization) and time.monotonic() - self._read_at > token_life_s
        return is_old or _versions(self._seen) != self._seen

    async def read_again(self) -> None:
        """Files that can't be used, such as a certificate without its key, change nothing."""
        was_reading = self._reading.locked()
        async with self._reading:
            if was_reading:
                return  # Callers at one time share one reading.
            self._read_at, self._seen = time.monotonic(), _versions(self._seen)
            try:
                self._take(await load_configuration(self._kubeconfig, self._context))
            except Unusable as error:
                log.warning("the API credentials can't be read again, so the last stay: %s", error)

    def _take(self, new: Configuration) -> None:
        if new.host != self._current.host:
            raise Unusable(f"they are now for {new.host}, which takes a restart")
        self._seen = _versions(new.files) | self._seen
        if _tls_parts(new) != _tls_parts(self._current):
            self.tls = _context(new)
        self._current = new


def _tls_parts(configuration: Configuration) -> tuple[object, ...]:
    return configuration.ca, configuration.login.certificate, configuration.verifies_server
