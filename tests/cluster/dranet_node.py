"""Runs on a lab node in DraNet's place: it holds the state file's lock and prepares any claim.

Like DraNet it gives the kubelet no CDI ids. The test does the rest of DraNet's work.
"""

import fcntl
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from nicbus_plugin.pb import dra_pb2 as dra
from nicbus_plugin.pb import registration_pb2 as registration

ENDPOINT = Path("/var/lib/kubelet/plugins/dra.net/dra.sock")
REGISTRY = Path("/var/lib/kubelet/plugins_registry/dra.net-reg.sock")


def get_info(_request, _caller):
    return registration.PluginInfo(
        type="DRAPlugin",
        name="dra.net",
        endpoint=str(ENDPOINT),
        supported_versions=["v1.DRAPlugin"],
    )


def notify(_request, _caller):
    print("registered", flush=True)
    return registration.RegistrationStatusResponse()


def prepare(raw, _caller):
    claims = dra.NodePrepareResourcesRequest.FromString(raw).claims
    answers = {claim.uid: dra.NodePrepareResourceResponse() for claim in claims}
    return dra.NodePrepareResourcesResponse(claims=answers)


def serve(path, service, **methods):
    handlers = {
        name: grpc.unary_unary_rpc_method_handler(method, None, lambda m: m.SerializeToString())
        for name, method in methods.items()
    }
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler(service, handlers)]
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    server.add_insecure_port(f"unix:{path}")
    server.start()
    return server


def main(db_path):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    with open(db_path, "ab") as state:
        fcntl.flock(state, fcntl.LOCK_EX)
        servers = [
            serve(
                ENDPOINT, "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin", NodePrepareResources=prepare
            ),
            serve(
                REGISTRY,
                "pluginregistration.Registration",
                GetInfo=get_info,
                NotifyRegistrationStatus=notify,
            ),
        ]
        signal.sigwait([signal.SIGTERM])
        for server in servers:
            server.stop(None).wait()


if __name__ == "__main__":
    main(sys.argv[1])
