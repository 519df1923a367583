"""The variables of a config's `env`, and which containers get them.

CDI works while the plugin is down, but sets a variable in every container alike and overrides the
pod's own value. So a variable that some container may set itself is left to NRI, which is asked
about each container.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from nicbus.bus.claim_messages import Attachment, DeviceStatus
from nicbus.config import placeholders
from nicbus.kube.pods import Pod
from nicbus_plugin.resolve import rails

FindPod = Callable[[str], Pod | None]  # By uid.


def values(attachments: Iterable[Attachment]) -> dict[str, str]:
    """All of a pod's variables. Devices with the same text for a name fill it in together."""
    devices = [
        device for attached in attachments for device in attached.devices if device.variables
    ]
    devices.sort(key=rails.order_in_pod)
    by_name: dict[str, dict[str, list[DeviceStatus]]] = {}
    for device in devices:
        for name, text in device.variables.items():
            by_name.setdefault(name, {}).setdefault(text, []).append(device)
    filled = {name: list(_filled(texts)) for name, texts in by_name.items()}
    return {name: ",".join(texts) for name, texts in filled.items() if texts}


def _filled(texts: dict[str, list[DeviceStatus]]) -> Iterator[str]:
    """A text whose placeholders are all empty is left out, so the workload keeps its default."""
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
    """The variables that CDI may set, as no container that lists a claim sets them itself."""
    variables, sandbox = values(attachments), attachments[0].sandbox if attachments else None
    if not (variables and sandbox and (pod := find_pod(sandbox.pod.uid))):
        return {}
    listing = [container for container in pod.all_containers if pod.requests_listed_by(container)]
    if any(container.env_from for container in listing):
        return {}
    own = {variable.name for container in listing for variable in container.env}
    return {name: value for name, value in variables.items() if name not in own}


def for_container(
    attachments: Sequence[Attachment],
    pod: Pod | None,
    name: str,
    already_set: Collection[str],
    *,
    is_marked: bool,
) -> dict[str, str]:
    """The variables that NRI sets in one container.

    `already_set` names the container's variables so far, its image's included. `is_marked` says
    that CDI gave it a device, which is all that is known until the watch has shown the pod.
    """
    variables = values(attachments)
    if pod is None:
        return {
            key: value for key, value in variables.items() if is_marked and key not in already_set
        }
    container = pod.container(name)
    listed = pod.requests_listed_by(container)
    wanted = {
        key
        for attached in attachments
        for device in attached.devices
        if listed
        & {(attached.claim.name, ""), (attached.claim.name, device.request.partition("/")[0])}
        for key in device.variables
    }
    own = already_set if container.env_from else {variable.name for variable in container.env}
    return {key: value for key, value in variables.items() if key in wanted and key not in own}
