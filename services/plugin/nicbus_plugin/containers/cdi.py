"""CDI specs. Prepare hands out their ids, and a spec exists only while its claim is attached."""

# A spec that a dead plugin left must admit no other sandbox. So each has a createContainer hook,
# the host's `test`, which compares the container's network namespace with the sandbox's. A host
# without that program gets a mount of the namespace instead. The mount does not stop a second pod
# that joins the claim while the first still runs.
#
# A missing spec makes a pod wait. A failed hook or mount is a failed start, which ends a pod with
# `restartPolicy: Never`. So a spec is deleted as soon as its sandbox is known to have ended.

import contextlib
import itertools
import logging
import os
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgspec

from nicbus import DRIVER
from nicbus.bus.claim_messages import Attachment, DeviceNode, DeviceStatus
from nicbus.kube.names import checked
from nicbus.settings.model import Settings
from nicbus_plugin.containers import variables
from nicbus_plugin.containers.metadata import MetadataFiles
from nicbus_plugin.folders import OpenFolder
from nicbus_plugin.lifecycle.needs import Grant, grants

log = logging.getLogger(__name__)

#: @name dra.net/nic (CDI): The kind of nicbus's CDI devices.
KIND = f"{DRIVER}/nic"
HOOK = "/usr/bin/test"
SANDBOX_MOUNT = "/dev/nicbus-sandbox"
MARK = "NICBUS_ATTACHED=true"  # A device's edits must not be empty.
_PREFIX = f"{DRIVER}-nic-"


def _names(claim_uid: str, granted: Iterable[Grant]) -> dict[Grant, str]:
    # The ids name no device, as the kubelet keeps them if a prepared claim is allocated anew.
    by_request = itertools.groupby(sorted(granted), lambda grant: grant.request.partition("/")[0])
    return {
        grant: f"{claim_uid}-{request}-{number}"
        for request, group in by_request
        for number, grant in enumerate(group)
    }


def ids(claim_uid: str, granted: Iterable[Grant]) -> dict[Grant, str]:
    return {grant: f"{KIND}={name}" for grant, name in _names(claim_uid, granted).items()}


def environment(devices: Iterable[DeviceStatus]) -> dict[str, str]:
    """A variable that several devices set lists their values with commas."""
    values: dict[str, dict[str, None]] = {}
    for device in devices:
        for name, value in device.env.items():
            values.setdefault(name, {})[value] = None
    return {name: ",".join(distinct) for name, distinct in values.items()}


def _device_node(node: DeviceNode) -> dict[str, object]:
    numbers = {"major": node.major, "minor": node.minor, "fileMode": node.mode}
    return {"path": node.path, "type": "c", "permissions": "rw", **numbers}


def spec(
    attachment: Attachment,
    env: dict[str, str],
    configured: dict[str, str],
    metadata: MetadataFiles,
    *,
    hook: bool,
) -> dict[str, Any]:
    """Every device sets all of `env`, and the variables of `configured` that its config names."""

    def edits(device: DeviceStatus) -> dict[str, object]:
        own = {name: value for name, value in configured.items() if name in device.variables}
        return {
            "env": [MARK, *(f"{name}={value}" for name, value in (env | own).items())],
            "deviceNodes": list(map(_device_node, device.nodes)),
            "mounts": [metadata.mount(attachment.claim, device)],
        }

    names = _names(attachment.claim.uid, grants(attachment.devices))
    devices = [
        {"name": names[grants([device])[0]], "containerEdits": edits(device)}
        for device in attachment.devices
    ]
    content: dict[str, Any] = {"cdiVersion": "0.6.0", "kind": KIND, "devices": devices}
    if attachment.sandbox:
        content["containerEdits"] = _edits_that_admit_only(attachment.sandbox.netns, hook=hook)
    return content


def _edits_that_admit_only(netns: str, *, hook: bool) -> dict[str, object]:
    """The edits that tie a spec to one sandbox, whether or not nicbus is running."""
    if hook:
        args = ["test", "/proc/self/ns/net", "-ef", netns]
        return {"hooks": [{"hookName": "createContainer", "path": HOOK, "args": args}]}
    # A mount needs no program on the host, and fails once the sandbox has ended.
    return {"mounts": [{"hostPath": netns, "containerPath": SANDBOX_MOUNT, "options": ["bind"]}]}


class Specs:
    def __init__(
        self, settings: Settings, open_folder: OpenFolder, find_pod: variables.FindPod
    ) -> None:
        self._folder, self._find_pod = open_folder(settings.cdi_dir), find_pod
        self.metadata = MetadataFiles(settings, open_folder)
        self._hook = os.path.lexists(settings.host_usr_dir / "bin" / "test")
        if not self._hook:
            log.warning(
                "the host has no %s, so CDI specs have a mount in place of their hook", HOOK
            )

    def write(self, attachments: Sequence[Attachment]) -> None:
        """Write one pod's specs. An unchanged file is left alone, as each write costs a reload."""
        env = environment(device for attached in attachments for device in attached.devices)
        configured = variables.for_cdi(attachments, self._find_pod)
        for attachment in attachments:
            self.metadata.write(attachment)  # Before the spec that mounts it.
            name = _file_name(attachment.claim.uid)
            content = msgspec.json.encode(
                spec(attachment, env, configured, self.metadata, hook=self._hook)
            )
            with contextlib.suppress(FileNotFoundError):
                if self._folder.read(name) == content:
                    continue
            self._folder.write(name, content)

    def remove(self, claim_uid: str) -> None:
        try:
            self._folder.remove(_file_name(claim_uid))
        except OSError as error:
            log.warning("can't remove a CDI spec: %s", error)

    def keep_only(self, claim_uids: Collection[str]) -> None:
        kept = set(map(_file_name, claim_uids))
        with contextlib.suppress(OSError):
            for name in self._folder.names():
                if name.startswith(_PREFIX) and name.endswith(".json") and name not in kept:
                    log.info("removing the stale CDI spec %s", name)
                    self._folder.remove(name)


def _file_name(claim_uid: str) -> str:
    return f"{_PREFIX}{checked(claim_uid)}.json"
