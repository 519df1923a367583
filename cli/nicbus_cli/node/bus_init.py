"""`nicbus bus-init`: make the bus's certificate, a password for each user and the server config.

It writes one folder for the server and one for each user. The folders are to be mounted singly,
so that a container sees only its own. --bus-dir itself is closed to all but its owner, which
keeps the node's other users out; the files within are readable by whoever is given the folder.
"""

import datetime
import ipaddress
import json
import secrets
import sys
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nicbus.base.files import replace_file
from nicbus.bus import access, credentials
from nicbus.settings import flags


def make_certificate() -> tuple[bytes, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "nicbus")])
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(issuer_name=name, subject_name=name, public_key=key.public_key())
        .serial_number(x509.random_serial_number())
        # It lives as long as the pod does, and a node's clock may be stepped after boot.
        .not_valid_before(datetime.datetime(1970, 1, 2))
        .not_valid_after(datetime.datetime(9999, 12, 31))
        .add_extension(x509.SubjectAlternativeName([loopback]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def initialise(bus_dir: Path, port: int) -> None:
    bus_dir.mkdir(parents=True, exist_ok=True)
    bus_dir.chmod(0o700)
    certificate, key = make_certificate()
    # The letter keeps nats-server from reading a password as a number.
    passwords = {user: "p" + secrets.token_hex(24) for user in access.USERS}
    server = bus_dir.resolve() / "server"
    files = {
        server / "server.crt": certificate,
        server / "server.key": key,
        server / "nats.conf": json.dumps(
            access.server_config(server, port, passwords), indent=2
        ).encode(),
    }
    for user, password in passwords.items():
        login = credentials.Credentials(user, password, port, certificate.decode())
        files[bus_dir / user / credentials.FILE_NAME] = msgspec.json.encode(login)
    for path, content in files.items():
        path.parent.mkdir(exist_ok=True)
        path.parent.chmod(0o755)
        replace_file(path, content)
    (server / "store").mkdir(exist_ok=True)
    (server / "store").chmod(0o777)  # The server need not run as the user that runs this.


def main(argv: list[str]) -> int:
    settings = flags.parse("bus-init", argv)
    try:
        initialise(settings.bus_dir, settings.bus_port)
    except OSError as error:
        print(f"nicbus bus-init: can't write {settings.bus_dir}: {error}", file=sys.stderr)
        return 1
    return 0
