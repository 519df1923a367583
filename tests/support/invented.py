"""Classes, claims and locks as the API server would hold them, with no node behind them."""

from ipaddress import ip_address, ip_network

import msgspec

from nicbus.bus.messages import Ref
from nicbus.kube import locks
from nicbus.kube.client import decode
from nicbus_lab.workloads import device_class, request


def pooled_class(name, *ranges, sticky=False, **config):
    """A range is a subnet, or all its fields."""
    listed = [{"subnet": entry} if isinstance(entry, str) else entry for entry in ranges]
    return device_class(name, {"ipam": {"ranges": listed, "sticky": sticky}, **config})


def claim_manifest(name, class_name, **asked):
    spec = {"devices": {"requests": [request(None, class_name=class_name, **asked)]}}
    return {"kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec}


def claim_status(node, pod, *cidrs, fault="", reason="ClaimPrepareFailed", config=()):
    """Of a claim that has one device: in the pod with these addresses, or refused for `fault`."""
    device = {"driver": "dra.net", "pool": node, "device": "data0"}
    ready = {
        "type": "Ready",
        "status": str(not fault),
        "reason": reason if fault else "Attached",
        "message": fault,
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    data = {} if fault else {"networkData": {"interfaceName": "net1", "ips": list(cidrs)}}
    copied = [entry | {"source": "FromClass"} for entry in config]
    return {
        "allocation": {"devices": {"results": [device | {"request": "nic"}], "config": copied}},
        "reservedFor": [{"resource": "pods", "name": pod, "uid": f"uid-of-{pod}"}],
        "devices": [device | {"conditions": [ready]} | data],
    }


def lock_manifest(cidr, claim, node, *, replica="", space="", class_name=""):
    """`claim` is the metadata of the one that holds it, or None for a kept lock."""
    held = claim or {"namespace": replica.partition("/")[0], "name": "gone", "uid": "gone"}
    owner = locks.Owner(Ref(held["namespace"], held["name"], held["uid"]), "slot", node)
    lock = locks.address_lock(
        ip_address(cidr.partition("/")[0]),
        str(ip_network(cidr, strict=False)),
        owner,
        locks.Replica(*replica.split("/"), "key") if replica else None,
        space=space,
        device_class=class_name,
    )
    if not claim:
        del lock.metadata.labels[locks.CLAIM_UID]
    return {"kind": "IPAddress", **msgspec.to_builtins(lock)}


def index_manifest(node, number):
    lock = locks.index_lock(locks.NodeIndex(node, number))
    return {"kind": "IPAddress", **msgspec.to_builtins(lock)}


def add_claim(api, name, class_name, node, *cidrs, pod="", **status):
    """Returns its metadata."""
    api.create(claim_manifest(name, class_name))
    patch = {"status": claim_status(node, pod or name, *cidrs, **status)}
    return api.patch("ResourceClaim", name, patch, part="status")["metadata"]


def as_shape(manifest, shape, **fields):
    """For tests with no API server: the name stands in for the uid."""
    metadata = {"namespace": "team", "uid": manifest["metadata"]["name"]} | manifest["metadata"]
    return decode(msgspec.json.encode(manifest | {"metadata": metadata} | fields), shape)
