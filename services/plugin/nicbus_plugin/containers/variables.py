"""The variables of a config's `env`, and which containers get them.

CDI sets them even while the plugin is down, but for every container alike and over the pod's own.
So one that a container may set itself is left to NRI, which is asked about each container.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from nicbus.bus.messages import Attachment, DeviceStatus
from nicbus.config import placeholders
from nicbus.kube.pods import Pod
from nicbus_plugin.resolve import rails

FindPod = Callable[[str], Pod | None]  # By uid.


def values(attachments: Iterable[Attachment]) -> dict[str, str]:
    """For a whole pod. Devices with the same text for a name fill it in together."""
    devices = [device for one in attachments for device in one.devices if device.variables]
    devices.sort(key=lambda d: (rails.order(d.device, d.attributes), d.share_id))
    by_name: dict[str, dict[str, list[DeviceStatus]]] = {}
    for device in devices:
        for name, text in device.variables.items():
            by_name.setdefault(name, {}).setdefault(text, []).append(device)
    filled = {name: list(_filled(texts)) for name, texts in by_name.items()}
    return {name: ",".join(texts) for name, texts in filled.items() if texts}


def _filled(texts: dict[str, list[DeviceStatus]]) -> Iterator[str]:
    """One with nothing to list is left out, so that its reader keeps its default."""
    for text, group in texts.items():
        facts, words = _facts(group), placeholders.words_in(text)
        if not words or any(map(facts.get, words)):
            yield placeholders.fill(text, facts)


def _facts(devices: Sequence[DeviceStatus]) -> dict[str, str]:
    lists: dict[str, list[object]] = {
        "interfaces": [*dict.fromkeys(device.interface_name for device in devices)],
        "addresses": [cidr.partition("/")[0] for device in devices for cidr in device.ips],
        "rdmaDevices": [device.attributes.get("dra.net/rdmaDevice") for device in devices],
        "gidIndex": [device.gid_index for device in devices],
        "pciAddresses": [device.attributes.get("dra.net/pciAddress") for device in devices],
    }
    return {
        word: ",".join(str(item) for item in items if item not in (None, ""))
        for word, items in lists.items()
    }


def for_cdi(attachments: Sequence[Attachment], find_pod: FindPod) -> dict[str, str]:
    """Those that no container which lists a claim can have set."""
    found, sandbox = values(attachments), attachments[0].sandbox if attachments else None
    if not (found and sandbox and (pod := find_pod(sandbox.pod.uid))):
        return {}
    listing = [one for one in pod.all_containers if pod.requests_listed_by(one)]
    if any(container.env_from for container in listing):
        return {}
    own = {variable.name for container in listing for variable in container.env}
    return {name: value for name, value in found.items() if name not in own}


def for_container(
    attachments: Sequence[Attachment],
    pod: Pod | None,
    name: str,
    has: Collection[str],
    *,
    is_marked: bool,
) -> dict[str, str]:
    """`has` names the container's variables so far, its image's included. `is_marked` says that
    CDI gave it a device, which is all that is known of a pod that the watch is yet to show."""
    found = values(attachments)
    if pod is None:
        return {key: value for key, value in found.items() if is_marked and key not in has}
    container = pod.container(name)
    listed = pod.requests_listed_by(container)
    wanted = {
        key
        for one in attachments
        for device in one.devices
        if listed & {(one.claim.name, ""), (one.claim.name, device.request.partition("/")[0])}
        for key in device.variables
    }
    own = has if container.env_from else {variable.name for variable in container.env}
    return {key: value for key, value in found.items() if key in wanted and key not in own}
