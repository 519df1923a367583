"""A user's folder under --bus-dir: where the bus is, its certificate, and the user's password."""

import ssl
from pathlib import Path

import msgspec

FILE_NAME = "credentials.json"


class Credentials(msgspec.Struct, frozen=True):
    user: str
    password: str
    port: int
    certificate: str  # In PEM. The one certificate that the client trusts.

    @property
    def url(self) -> str:
        return f"tls://127.0.0.1:{self.port}"

    def tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.certificate)
        return context


def load(bus_dir: Path, user: str) -> Credentials:
    return msgspec.json.decode((bus_dir / user / FILE_NAME).read_bytes(), type=Credentials)
