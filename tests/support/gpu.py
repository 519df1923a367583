"""Another DRA driver, which prepares whatever it is asked to. Its argument is its name."""

GPU_DRIVER = """
import grpc, sys
from concurrent.futures import ThreadPoolExecutor
from nicbus_plugin.pb import dra_pb2 as dra, registration_pb2 as reg

def answer(kind):
    def each(data, _):
        claims = dra.NodePrepareResourcesRequest.FromString(data).claims
        return kind(claims={claim.uid: {} for claim in claims}).SerializeToString()
    return each

info = reg.PluginInfo(type="DRAPlugin", name=sys.argv[1], supported_versions=["v1.DRAPlugin"])
methods = {
    "GetInfo": lambda *_: info.SerializeToString(),
    "NotifyRegistrationStatus": lambda *_: print("registered", flush=True) or b"",
    "NodePrepareResources": answer(dra.NodePrepareResourcesResponse),
    "NodeUnprepareResources": answer(dra.NodeUnprepareResourcesResponse),
}
methods = {name: grpc.unary_unary_rpc_method_handler(call) for name, call in methods.items()}
services = ["pluginregistration.Registration", "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"]
handlers = [grpc.method_handlers_generic_handler(name, methods) for name in services]
server = grpc.server(ThreadPoolExecutor(2), handlers)
server.add_insecure_port("unix:/var/lib/kubelet/plugins_registry/gpu.sock")
server.start()
server.wait_for_termination()
"""
