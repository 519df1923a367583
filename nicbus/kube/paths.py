"""Where the API server keeps each kind of object."""

from nicbus.bus.messages import Ref
from nicbus.kube.names import checked

CORE = "/api/v1"
RESOURCES = "/apis/resource.k8s.io/v1"
_NETWORKING = "/apis/networking.k8s.io/v1"

NODES = f"{CORE}/nodes"
PODS = f"{CORE}/pods"
DEVICE_CLASSES = f"{RESOURCES}/deviceclasses"
SLICES = f"{RESOURCES}/resourceslices"
IP_ADDRESSES = f"{_NETWORKING}/ipaddresses"
SERVICE_CIDRS = f"{_NETWORKING}/servicecidrs"
API_SERVER_ENDPOINTS = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"


def path_of(group: str, resource: str, namespace: str = "", name: str = "") -> str:
    """The path of an object or a collection. The caller must have checked the names."""
    return "/".join(filter(None, [group, namespace and f"namespaces/{namespace}", resource, name]))


# These raise Refused for a name that is not safe in a path.


def node_path(name: str) -> str:
    return f"{NODES}/{checked(name)}"


def pod_path(pod: Ref) -> str:
    return path_of(CORE, "pods", checked(pod.namespace), checked(pod.name))


def claim_path(namespace: str, name: str) -> str:
    return path_of(RESOURCES, "resourceclaims", checked(namespace), checked(name))


def stateful_set_path(namespace: str, name: str) -> str:
    return path_of("/apis/apps/v1", "statefulsets", checked(namespace), checked(name))
