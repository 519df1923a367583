"""--cloud-provider-options."""

from ipaddress import IPv4Network

from nicbus.settings.model import Settings

OKE_PARENTS = IPv4Network("10.224.0.0/12")  # Where Oracle's agent puts the RDMA NICs' addresses.
OKE_CHILDREN = "oke.rdma-child-ipv4-cidr"
_SPECIAL = ("0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/3")


def check(settings: Settings) -> None:
    """Raises ValueError."""
    for name in settings.cloud_provider_options.keys() - {OKE_CHILDREN}:
        raise ValueError(f"--cloud-provider-options has {name!r}: use {OKE_CHILDREN}")
    oke_children(settings)


def oke_children(settings: Settings) -> IPv4Network:
    text = settings.cloud_provider_options.get(OKE_CHILDREN, "10.208.0.0/12")
    try:
        children = IPv4Network(text)
        if not 8 <= children.prefixlen <= 30:
            raise ValueError("use a prefix length from 8 to 30")
        for taken in filter(children.overlaps, (OKE_PARENTS, *map(IPv4Network, _SPECIAL))):
            raise ValueError(f"it overlaps {taken}")
    except ValueError as error:
        raise ValueError(f"--cloud-provider-options has {OKE_CHILDREN}={text}: {error}") from None
    return children
