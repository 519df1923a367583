"""Loopback stand-ins for the clouds' metadata services and a webhook. All data is invented."""

import contextlib
import ipaddress
import json
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple
from urllib.parse import parse_qs

from nicbus.providers.clouds import NAMES as CLOUDS


class Call(NamedTuple):
    method: str
    path: str
    query: dict
    headers: object
    body: object


class Reply(NamedTuple):
    status: int = 200
    body: object = ""  # Text, bytes, JSON, or an iterator of bytes to be sent as they come.
    headers: tuple = ()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(OSError):
            super().handle()

    def finish(self):
        self.server.connections.discard(self.connection)
        with contextlib.suppress(OSError):
            super().finish()

    def log_message(self, *_):
        pass

    def answer(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, _, query = self.path.partition("?")
        call = Call(self.command, path, parse_qs(query), self.headers, data and json.loads(data))
        status, body, headers = self.server.stand_in.serve(call)
        self.send_response(status)
        for name, value in headers:
            self.send_header(name, value)
        if hasattr(body, "__next__"):
            self.send_header("Connection", "close")
        else:
            body = body if isinstance(body, str | bytes) else json.dumps(body)
            body = [body.encode() if isinstance(body, str) else body]
            self.send_header("Content-Length", str(len(body[0])))
        self.end_headers()
        for chunk in body:
            self.wfile.write(chunk)
            self.wfile.flush()

    do_GET = do_PUT = do_POST = answer  # noqa: N815


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 128


class _UnixServer(_Server):
    address_family = socket.AF_UNIX


class StandIn:
    """Serves `documents` by path. In `faults`, a Reply or a function of the Call takes over a path.

    With `machine`, it listens on that lab machine's loopback.
    """

    def __init__(self, *, machine=None, tls=None, socket_path=None):
        self.documents, self.faults, self.calls = {}, {}, []
        self.stopped = threading.Event()
        self._machine, self._tls, self._socket_path = machine, tls, socket_path
        self._server, self.port = None, 0

    @property
    def url(self):
        if self._socket_path:
            return f"unix://{self._socket_path}"
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    def start(self):
        """Listen, on the same port as before."""
        self.stopped.clear()
        if self._socket_path:
            self._socket_path.unlink(missing_ok=True)
            server = _UnixServer(str(self._socket_path), _Handler)
        else:
            with self._machine.entered() if self._machine else contextlib.nullcontext():
                server = _Server(("127.0.0.1", self.port), _Handler)
            self.port = server.server_address[1]
        if self._tls:
            server.socket = self._tls.wrap_socket(server.socket, server_side=True)
        server.stand_in, server.connections = self, set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._server = server
        return self

    def stop(self, *_):
        self.stopped.set()
        server, self._server = self._server, None
        if server:
            server.shutdown()
            server.server_close()
            for connection in list(server.connections):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    __enter__, __exit__ = start, stop

    def calls_to(self, path):
        return [call for call in self.calls if call.path == path]

    def hang(self, _):
        """A fault: no answer while the server runs."""
        self.stopped.wait()
        return Reply(503)

    def serve(self, call):
        self.calls.append(call)
        fault = self.faults.get(call.path)
        return (fault(call) if callable(fault) else fault) or self.reply(call)

    def reply(self, call):
        if call.path not in self.documents:
            return Reply(404, "not found")
        return Reply(200, self.documents[call.path])


def endpoints(elsewhere, **urls):
    """An endpoint for every cloud, so that none is left at its real metadata address."""
    return dict.fromkeys(CLOUDS, elsewhere) | urls


class Gce(StandIn):
    name = "GCE"
    MACHINE = "/computeMetadata/v1/instance/machine-type"
    NICS = "/computeMetadata/v1/instance/network-interfaces/"
    PLACE = "/computeMetadata/v1/instance/attributes/physical_host"

    def __init__(self, **where):
        super().__init__(**where)
        self.documents = {
            self.MACHINE: "projects/1234/machineTypes/x9-demo-8g",
            self.NICS: [],
            self.PLACE: "/blk1/sub2/host3/slot4",
        }

    def add_nic(self, mac, network="fast-a", **more):
        nic = {"mac": mac, "mtu": 8000, "network": f"projects/1234/networks/{network}"}
        self.documents[self.NICS].append(nic | more)

    def reply(self, call):
        if call.headers["Metadata-Flavor"] != "Google":
            return Reply(403, "Missing Metadata-Flavor:Google header.")
        if call.path == self.NICS and call.query != {"recursive": ["true"], "alt": ["json"]}:
            return Reply(200, "0/\n")
        return super().reply(call)._replace(headers=(("Metadata-Flavor", "Google"),))


class _WithTokens(StandIn):
    TOKEN = "/latest/api/token"
    header = ""
    token = "tok-1"  # A change ends those given out before. None needs no token.

    def reply(self, call):
        if (call.method, call.path) == ("PUT", self.TOKEN) and self.token:
            is_valid = 0 < int(call.headers.get(f"{self.header}-ttl-seconds", 0)) <= 21600
            return Reply(200, f"{self.token}\n") if is_valid else Reply(400)
        return super().reply(call) if call.headers[self.header] == self.token else Reply(401)


class Aws(_WithTokens):
    name, header = "AWS", "X-aws-ec2-metadata-token"
    IDENTITY = "/latest/dynamic/instance-identity/document"

    def __init__(self, **where):
        super().__init__(**where)
        self.documents = {self.IDENTITY: {"instanceType": "trn9.demo", "region": "xx-test-1"}}


class Alibaba(_WithTokens):
    name, header = "ALIBABA", "X-aliyun-ecs-metadata-token"
    TYPE = "/latest/meta-data/instance/instance-type"

    def __init__(self, **where):
        super().__init__(**where)
        self.documents = {
            "/latest/meta-data/instance-id": "i-demo01",
            self.TYPE: "ecs.demo1.large\n",
        }


class Azure(StandIn):
    name = "AZURE"
    COMPUTE, NETWORK = "/metadata/instance/compute", "/metadata/instance/network"
    versions = ("2021-02-01", "2025-11-11")

    def __init__(self, **where):
        super().__init__(**where)
        compute = {"vmSize": "Standard_Demo_v1", "placementGroupId": "pg-1"}
        self.documents = {
            "/metadata/instance": "compute/\nnetwork/",
            self.COMPUTE: compute | {"interconnectGroupId": "ig-1", "interconnectSubgroupId": ""},
            self.NETWORK: {"interface": []},
        }

    def add_nic(self, mac, subnet="192.0.2.0/24", ipv6=None):
        address, _, prefix = subnet.partition("/")
        nic = {
            "macAddress": mac.replace(":", "").upper(),
            "ipv4": {"subnet": [{"address": address, "prefix": prefix}]},
            "ipv6": {"ipAddress": [{"privateIpAddress": ipv6}] if ipv6 else []},
        }
        self.documents[self.NETWORK]["interface"].append(nic)

    def reply(self, call):
        [version] = call.query.get("api-version", [""])
        is_valid = call.headers["Metadata"] == "true" and version in self.versions
        return super().reply(call) if is_valid else Reply(400, {"error": "Bad request"})


class Oke(StandIn):
    name = "OKE"
    HOST = "/opc/v2/host/"

    def __init__(self, **where):
        super().__init__(**where)
        topology = {
            "customerHPCIslandId": "ocid1.hpcisland.oc1.xx.aaa",
            "customerNetworkBlock": "ocid1.networkblock.oc1.xx.bbb",
            "customerLocalBlock": "ocid1.localblock.oc1.xx.xyz" + "c" * 60,
            "customerGpuMemoryFabric": "ocid1.fabric.oc1.xx.ddd",
        }
        host = {"networkBlockId": "nb1", "rackId": "rack7", "rdmaTopologyData": topology}
        self.documents = {"/opc/v2/instance/": {}, self.HOST: host}

    def reply(self, call):
        is_valid = call.headers["Authorization"] == "Bearer Oracle"
        return super().reply(call) if is_valid else Reply(401)


class Webhook(StandIn):
    """A profile in `ranges` gives out addresses as DraNet's whereabouts server does."""

    HEALTH, ATTRIBUTES, CONFIG = "/health", "/GetDeviceAttributes", "/GetDeviceConfig"
    ALLOCATE, RELEASE = "/GetProfileConfig", "/ReleaseProfileConfig"

    def __init__(self, *, cloud=True, profile=True, prefix="", **where):
        super().__init__(**where)
        self.documents = {
            self.HEALTH: {"cloudProvider": cloud, "profileProvider": profile},
            self.ATTRIBUTES: {"example.com/rail": {"int": 3}},
            self.CONFIG: {"interface": {"mtu": 1400}},
        }
        self.ranges, self.leases, self.prefix = {"example.com/blue": "192.0.2.0/29"}, {}, prefix
        self._lock = threading.Lock()

    def serve(self, call):
        if not call.path.startswith(self.prefix):
            return Reply(404)
        return super().serve(call._replace(path=call.path.removeprefix(self.prefix)))

    def reply(self, call):
        if call.path != self.HEALTH and call.headers["Content-Type"] != "application/json":
            return Reply(415)
        if call.path not in (self.ALLOCATE, self.RELEASE):
            return super().reply(call)
        holder = (call.body["claim_uid"], call.body["device"]["name"])
        with self._lock:
            if call.path == self.ALLOCATE:
                return self._allocate(holder, call.body["config"]["profile"])
            self.leases.pop(holder, None)
            return Reply()

    def _allocate(self, holder, profile):
        if profile not in self.ranges:
            return Reply(404, f"unknown profile {profile}\n")
        subnet = ipaddress.ip_network(self.ranges[profile])
        addresses = (f"{address}/{subnet.prefixlen}" for address in subnet.hosts())
        free = [address for address in addresses if address not in self.leases.values()]
        if holder not in self.leases and not free:
            return Reply(500, "no free address in the range\n")
        address = self.leases.get(holder) or self.leases.setdefault(holder, free[0])
        routes = [{"destination": "198.51.100.0/24"}]
        return Reply(200, {"interface": {"addresses": [address]}, "routes": routes})
