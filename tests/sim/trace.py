"""An episode's record as text: what happened, and the calls that the plugin was given."""

import msgspec

from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Allocation, Attachment, ClaimState, DeviceStatus, Hold
from nicbus_plugin.pb import nri_pb2 as nri


class Listed:
    """A sandbox as the runtime described it in one call."""

    def __init__(self, sandbox, is_mounted, message, containers):
        self.pod, self.id = sandbox.pod, sandbox.id
        self._seen = is_mounted, message, containers

    def facts(self):
        is_mounted, message, containers = self._seen
        has_path = bool(message.linux.namespaces)
        facts = {"netns": has_path, "netns-gone": has_path and not is_mounted, "pid": message.pid}
        states = (
            container.state for container in containers if container.pod_sandbox_id == self.id
        )
        return [
            *(name for name, is_set in facts.items() if is_set),
            *(
                nri.ContainerState.Name(state).removeprefix("CONTAINER_").lower()
                for state in states
            ),
        ]


class Call:
    def __init__(self, method, pods, subjects):
        self.method, self.pods, self.subjects, self.answer = method, pods, subjects, "unanswered"

    def line(self, name_of=lambda listed: listed.id, pod=None):
        subjects = self.subjects
        if not isinstance(subjects, str):
            shown = (listed for listed in subjects if pod in (None, listed.pod))
            subjects = ", ".join(
                sorted(" ".join([name_of(listed), *listed.facts()]) for listed in shown)
            )
        return f"{self.method} {subjects} -> {self.answer}"

    __str__ = line


def calls_by_pod(world):
    """In the form of tests/recordings/: p3#2 is pod p3's second sandbox."""
    lines, ids = {}, {}

    def name_of(listed):
        known = ids.setdefault(listed.pod, {})
        return f"{listed.pod.name}#{known.setdefault(listed.id, len(known) + 1)}"

    for call in world.calls:
        for pod in dict.fromkeys(call.pods):
            lines.setdefault(pod.name, []).append(call.line(name_of, pod))
    return lines


def _show(word):
    match word:
        case m.Ref() | m.Device():
            flag = getattr(word, "unhealthy", None)
            return f"{word.name}({flag.reason})" if flag else word.name
        case m.Sandbox():
            return word.id
        case Allocation():
            return " ".join([word.device, *word.config.interface.addresses])
        case DeviceStatus():
            return word.device + "(missing)" * word.missing
        case Hold():
            return word.data.get("address", word.kind)
        case ClaimState():
            return f"{word.claim.name}:{word.phase}"
        case Attachment():
            return f"{word.claim.name}:{_show(word.sandbox)}{_show(word.devices)}"
        case m.Refused():
            return f"{word.code}: {word.message[:110]}"
        case msgspec.Struct():
            values = (
                name if value is True else _show(value)
                for name, value in msgspec.structs.asdict(word).items()
                if value and name != "epoch"
            )
            return f"({' '.join(values)})"
        case tuple():
            return f"[{', '.join(map(_show, word))}]"
    return str(word).removeprefix("nicbus.")[:200]


def lines(world, limit=None):
    """A line that repeats one of the last few is counted, not shown."""
    shown = []
    for at, (who, *words) in world.notes:
        text = f"{who:<9} {' '.join(filter(None, map(_show, words)))}"
        if same := next((entry for entry in shown[-8:] if entry[1] == text), None):
            same[2:] = same[2] + 1, at
        else:
            shown.append([at, text, 1, at])
    texts = [
        f"{at:8.3f} {text}" + f"  (x{count}, last at {last:.3f})" * (count > 1)
        for at, text, count, last in shown
    ]
    if limit and len(texts) > limit:
        return [f"         ({len(texts) - limit} lines are left out)", *texts[-limit:]]
    return texts
