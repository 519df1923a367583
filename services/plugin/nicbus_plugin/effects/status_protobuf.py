"""Replaces a claim's device status in protobuf, for the claims that refuse it in JSON.

An allocation is immutable, and the API server compares its opaque configs byte for byte. A write
in JSON respells them, so it is refused unless the claim's author spelt them as kubectl does: with
sorted keys and no spaces. Python's clients, for one, do not.
"""

from collections.abc import Iterable
from datetime import datetime

import msgspec
from google.protobuf.message import DecodeError

from nicbus import DRIVER
from nicbus.kube.claims import StatusEntry
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus_plugin.pb import claim_pb2 as pb

FORM = "application/vnd.kubernetes.protobuf"
MAGIC = b"k8s\0"


def _device(entry: StatusEntry) -> pb.Device:
    device = pb.Device(
        driver=entry.driver, pool=entry.pool, device=entry.device, share_id=entry.share_id or None
    )
    for condition in entry.conditions or ():
        since = pb.Time(
            seconds=int(datetime.fromisoformat(condition.last_transition_time).timestamp())
        )
        device.conditions.add(
            type=condition.type,
            status=condition.status,
            reason=condition.reason,
            message=condition.message,
            last_transition_time=since,
        )
    if entry.data:
        device.data.raw = msgspec.json.encode(entry.data, order="sorted")
    if data := entry.network_data:
        device.network_data.interface_name = data.interface_name
        device.network_data.hardware_address = data.hardware_address
        device.network_data.ips.extend(data.ips)
    return device


async def replace(api: Api, path: str, uid: str, entries: Iterable[StatusEntry]) -> None:
    """Raises ApiError: 409 if another writer came between, 404 if the allocation has gone."""
    body = await api.exchange("GET", path, accept=FORM)
    try:
        envelope = pb.Envelope.FromString(body.removeprefix(MAGIC))
        claim = pb.ResourceClaim.FromString(envelope.raw)
    except DecodeError as error:
        raise ApiError(0, f"the API server's answer can't be read: {error}") from None
    if claim.metadata.uid != uid or not claim.status.allocation:
        raise ApiError(404, "the claim was replaced or deallocated")
    others = [device for device in claim.status.devices if device.driver != DRIVER]
    del claim.status.devices[:]
    claim.status.devices.extend([*others, *map(_device, entries)])
    envelope.raw = claim.SerializeToString()
    await api.exchange("PUT", f"{path}/status", MAGIC + envelope.SerializeToString(), form=FORM)
