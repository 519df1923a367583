"""What stands behind Services: their address ranges and their endpoints."""

import msgspec

from nicbus.kube.objects import Fields


class ServiceCidrSpec(Fields, kw_only=True):
    cidrs: tuple[str, ...] = ()


class ServiceCidr(Fields, kw_only=True):
    spec: ServiceCidrSpec = msgspec.field(default_factory=ServiceCidrSpec)


class Endpoint(Fields, kw_only=True):
    addresses: tuple[str, ...] = ()


class EndpointSlice(Fields, kw_only=True):
    endpoints: tuple[Endpoint, ...] | None = None
