"""What the run folder keeps of a pod.

Older and newer releases read these files too, so no field of a Message here may be renamed. That
includes `Need`.
"""

from typing import NamedTuple

from nicbus.bus.claim_messages import Attachment
from nicbus.bus.messages import Message, Ref, Sandbox
from nicbus_plugin.lifecycle.needs import Need


class PodNeeds(Message, frozen=True):
    pod: Ref
    needs: tuple[Need, ...] = ()
    complete: bool = False  # All of the pod's claims have been read.
    has_rules: bool | None = None  # Whether netagent may have rules for it, if that is known.


class SavedSandbox(Message, frozen=True):
    sandbox: Sandbox
    attachments: tuple[Attachment, ...] = ()
    racing: bool = False  # A container could start ahead of the attach if NRI were lost.
    ran_bare: bool = False  # Containers were found in the sandbox before it had its devices.


class SavedPod(NamedTuple):
    needs: PodNeeds | None = None
    sandbox: SavedSandbox | None = None
    accounted_ids: tuple[str, ...] = ()
    early_attach_in: str = ""  # A sandbox's id.
