"""DraNet's record of each device that it prepared for a pod."""

import contextlib
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Device
from nicbus.config.model import Config
from nicbus.config.parse import examine
from nicbus.dranet import bolt


class Moved(msgspec.Struct, frozen=True, kw_only=True):
    """A device in DraNet's record. It is saved at prepare, so its link may not have moved yet."""

    claim_namespace: str
    claim_name: str
    host_name: str  # Empty for an IB-only device, and where the prepare did not finish.
    pod_name: str  # The link's name in the pod.
    # As it was applied, with what the pod inherited from the host or leased. It has not been
    # through `finish`, which would refuse it if it has both dhcp and the leased address.
    config: Config
    host_config: Config  # Holds only the name.
    rdma_device: str = ""
    # As published at prepare: the only record of the link's own MAC and MTU.
    attributes: dict[str, Attribute] = {}


class _Claim(msgspec.Struct, rename="pascal"):
    namespace: str
    name: str


class _Rdma(msgspec.Struct, rename="camel"):
    link_dev: str = ""


class _Published(msgspec.Struct):
    attributes: dict[str, dict[str, object]] | None = None


class _Record(msgspec.Struct, rename="camel"):
    claim: _Claim
    network_interface_config_in_host: dict[str, object] = {}
    network_interface_config_in_pod: dict[str, object] = {}
    device_snapshot: _Published | None = None
    rdma_device: _Rdma | None = None


def read_devices(db_path: str | Path, pod_uid: str) -> dict[str, Moved]:
    """A pod's devices by their published names. Raises ValueError if they can't be read."""
    try:
        records = _read_records(db_path, pod_uid)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise ValueError(f"DraNet's state file {db_path} can't be read: {error.strerror}") from None
    except bolt.Damaged as error:
        raise ValueError(f"DraNet's state file {db_path} is damaged: {error}") from None
    devices = {}
    for key, text in records.items():
        name = key.decode(errors="replace")
        try:
            devices[name] = _interpret(msgspec.json.decode(text, type=_Record))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            cause = f"the record of {name!r} in pod {pod_uid} can't be read ({error})"
            raise ValueError(f"DraNet's state file {db_path} is damaged: {cause}") from None
    return devices


def recorded(device: str, db_path: str | Path, pod_uid: str) -> Moved | None:
    with contextlib.suppress(ValueError):  # netagent reports a damaged file.
        return read_devices(db_path, pod_uid).get(device)
    return None


def as_recorded(device: Device, db_path: str | Path, pod_uid: str) -> Device:
    """A device that DraNet moved, with the name and MAC by which its providers know it."""
    if not device.if_name and (moved := recorded(device.name, db_path, pod_uid)):
        mac = str(moved.attributes.get("dra.net/mac", ""))
        return replace(device, if_name=moved.host_name, mac=mac)
    return device


def _read_records(db_path: str | Path, pod_uid: str) -> dict[bytes, bytes]:
    file = os.open(db_path, os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        if not os.fstat(file).st_size:
            return {}
        bucket: bolt.Bucket | None = bolt.open_root(file)
        for name in (b"pod_configs", pod_uid.encode(), b"device_configs"):
            bucket = bucket and bucket.bucket(name)
        return bucket.values() if bucket else {}
    finally:
        os.close(file)


def _interpret(record: _Record) -> Moved:
    in_pod = _salvage(record.network_interface_config_in_pod)
    in_host = _salvage(record.network_interface_config_in_host)
    published = (record.device_snapshot and record.device_snapshot.attributes) or {}
    return Moved(
        claim_namespace=record.claim.namespace,
        claim_name=record.claim.name,
        host_name=_link_name(record.network_interface_config_in_host),
        pod_name=_link_name(record.network_interface_config_in_pod),
        config=in_pod,
        host_config=in_host,
        rdma_device=record.rdma_device.link_dev if record.rdma_device else "",
        attributes={
            name: value
            for name, typed in published.items()
            for value in typed.values()
            if isinstance(value, str | int)
        },
    )


def _link_name(config: dict[str, object]) -> str:
    """As stored: a host's link may have a name that a config could not ask for."""
    match config:
        case {"interface": {"name": str(name)}}:
            return name
    return ""


def _salvage(stored: dict[str, object]) -> Config:
    """DraNet stores whatever the kernel showed. An odd item must not cost the pod its device."""
    config, _ = examine(stored, ignore_unknown=True)
    addresses = tuple(filter(None, config.interface.addresses))
    return replace(
        config,
        interface=replace(config.interface, addresses=addresses),
        routes=tuple(route for route in config.routes if route.destination),
        neighbors=tuple(
            entry for entry in config.neighbors if entry.destination and entry.hardware_addr
        ),
    )
