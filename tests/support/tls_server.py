"""A server on loopback that stands where an API server would, with a CA of its own."""

import contextlib
import datetime
import ipaddress
import json
import ssl

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from nicbus.base.files import replace_file
from nicbus.kube import client
from nicbus.settings.model import Settings

PEM = serialization.Encoding.PEM
NAME = "api.cluster.test"


class Certificate:
    """It has no key identifiers and no keyUsage, which strict verification asks for."""

    def __init__(self, name, issuer=None, *, is_ca=False):
        self.key, self.name = (
            ec.generate_private_key(ec.SECP256R1()),
            x509.Name.from_rfc4514_string(f"CN={name}"),
        )
        issuer = issuer or self
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName(NAME)]
        self.pem = (
            x509.CertificateBuilder(
                issuer.name,
                self.name,
                self.key.public_key(),
                x509.random_serial_number(),
                now - day,
                now + day,
            )
            .add_extension(x509.BasicConstraints(is_ca, None), critical=True)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .sign(issuer.key, hashes.SHA256())
            .public_bytes(PEM)
        )
        self.key_pem = self.key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


class Server:
    """Answers with the name in the client's certificate."""

    def __init__(self, folder):
        self.folder, self.tls = folder, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        self.ca = Certificate("ca", is_ca=True)
        self.tls.load_verify_locations(cadata=self.ca.pem.decode())
        self.certify_by(self.ca)
        self.write("ca.crt", self.ca.pem)

    def write(self, name, content):
        replace_file(self.folder / name, content)

    def certify_by(self, issuer):
        own = Certificate("server", issuer)
        self.write("server.pem", own.pem + own.key_pem)
        self.tls.load_cert_chain(self.folder / "server.pem")

    async def answer(self, request):
        peer = request.get_extra_info("peercert")
        return web.json_response(peer["subject"][0][0][1] if peer else "anonymous")

    def configure(self, user=None, **cluster):
        cluster = {"server": self.url, "certificate-authority": "ca.crt"} | {
            name.replace("_", "-"): value for name, value in cluster.items()
        }
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user or {"token": "t"}}],
        }
        self.write("kubeconfig", json.dumps(config).encode())

    async def connect(self, user=None, **cluster):
        self.configure(user, **cluster)
        return await client.connect(Settings(kubeconfig=str(self.folder / "kubeconfig")))

    @contextlib.asynccontextmanager
    async def serving(self, *, with_tls=True):
        runner = web.ServerRunner(web.Server(self.answer))
        await runner.setup()
        await web.TCPSite(
            runner, "127.0.0.1", 0, ssl_context=self.tls if with_tls else None
        ).start()
        self.port = runner.addresses[0][1]
        self.url = f"{'https' if with_tls else 'http'}://127.0.0.1:{self.port}"
        try:
            yield self
        finally:
            await runner.cleanup()
