"""What a pod must go on reaching by eth0 when another interface takes its default route."""

import ipaddress
import logging

import msgspec

from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import Fields
from nicbus.kube.pages import each
from nicbus.settings import Settings
from nicbus_plugin.objects import checked

log = logging.getLogger(__name__)

_SERVICE_CIDRS = "/apis/networking.k8s.io/v1/servicecidrs"


class _Spec(Fields, kw_only=True):
    cidrs: tuple[str, ...] = ()
    pod_cidrs: tuple[str, ...] = msgspec.field(default=(), name="podCIDRs")


class _Address(Fields, kw_only=True):
    type: str
    address: str


class _Status(Fields, kw_only=True):
    addresses: tuple[_Address, ...] = ()


class _Holder(Fields, kw_only=True):
    """A Node or a ServiceCIDR."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


async def read(api: Api, settings: Settings, *, required: bool) -> tuple[str, ...]:
    """Raises ApiError; unless it is `required`, not for a right that the role lacks."""
    found = list(settings.cluster_subnets)
    try:
        node = await api.get(f"/api/v1/nodes/{checked(settings.node_name)}", type=_Holder)
        found += (one.address for one in node.status.addresses if one.type == "InternalIP")
        found += node.spec.pod_cidrs
        async for services in each(api, _SERVICE_CIDRS, _Holder, {}):
            found += services.spec.cidrs
    except ApiError as error:
        if required or error.status != 403:
            raise
        log.warning("the pod may not reach the cluster's Services: %s", error)
    return tuple(dict.fromkeys(str(ipaddress.ip_network(one, strict=False)) for one in found))
