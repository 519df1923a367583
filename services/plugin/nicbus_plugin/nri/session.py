"""The answers to one connection's calls from the runtime, free of I/O."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Protocol

from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Proto

from nicbus import DRIVER
from nicbus.base import context
from nicbus.bus.messages import Refused
from nicbus_plugin.nri import framing
from nicbus_plugin.nri.framing import Message, ProtocolError
from nicbus_plugin.pb import nri_pb2 as nri
from nicbus_plugin.pb import ttrpc_pb2 as ttrpc

log = logging.getLogger(__name__)

PLUGIN_SERVICE = "nri.pkg.api.v1alpha1.Plugin"
RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"
INDEX = "00"

UNKNOWN, INVALID_ARGUMENT, TOO_LARGE, UNIMPLEMENTED = 2, 3, 8, 12

DEFAULT_TIMEOUT_S = 2.0
# A late answer counts as consent, and every pod on the node waits for each answer.
SHARE_OF_TIMEOUT = 0.65
MAX_WAIT_S = 3.0
_SENDING_SHARE = 0.4  # How much of its timeout a busy runtime may have spent before a call leaves.

_SANDBOX_CALLS = {
    "RunPodSandbox": nri.RUN_POD_SANDBOX,
    "StopPodSandbox": nri.STOP_POD_SANDBOX,
    "RemovePodSandbox": nri.REMOVE_POD_SANDBOX,
}
_EVENTS = (*_SANDBOX_CALLS.values(), nri.CREATE_CONTAINER)


class Hooks(Protocol):
    """Each hook answers by the context's deadline, and refuses by raising Refused."""

    def synchronize(
        self, pods: Sequence[nri.PodSandbox], containers: Sequence[nri.Container]
    ) -> None: ...
    async def sandbox_event(self, event: int, pod: nri.PodSandbox) -> None: ...
    async def create_container(
        self, pod: nri.PodSandbox, container: nri.Container
    ) -> nri.CreateContainerResponse: ...


def registration(name: str) -> bytes:
    """What a plugin sends first."""
    request = nri.RegisterPluginRequest(plugin_name=name, plugin_idx=INDEX)
    call = ttrpc.Request(
        service=RUNTIME_SERVICE, method="RegisterPlugin", payload=request.SerializeToString()
    )
    return framing.encode(framing.RUNTIME_CHANNEL, 1, framing.REQUEST, call.SerializeToString())


def _failure(code: int, message: str) -> ttrpc.Response:
    text = message.encode(errors="replace").decode()
    return ttrpc.Response(status=ttrpc.Status(code=code, message=text))


class Session:
    def __init__(self, hooks: Hooks, events: Sequence[int] = _EVENTS) -> None:
        self.runtime = "the runtime"
        self.synchronized = False
        self._hooks, self._events = hooks, events
        self._timeout_s = DEFAULT_TIMEOUT_S
        self._called_after = time.monotonic()  # Synchronize's timeout began no sooner than this.
        self._listing = nri.SynchronizeRequest()
        self._methods: dict[str, Callable[[ttrpc.Request], Awaitable[Proto]]] = {
            "Configure": self._configure,
            "Synchronize": self._synchronize,
            "Shutdown": self._shutdown,
            "StateChange": self._state_change,
            "CreateContainer": self._create_container,
            **dict.fromkeys(_SANDBOX_CALLS, self._sandbox_call),
        }

    async def receive(self, message: Message) -> bytes:
        """The bytes to send in answer. ProtocolError asks for a new connection."""
        match message.channel, message.kind:
            case framing.PLUGIN_CHANNEL, framing.REQUEST:
                body = (await self._answer(message.body)).SerializeToString()
                return framing.encode(message.channel, message.stream, framing.RESPONSE, body)
            case framing.RUNTIME_CHANNEL, framing.RESPONSE:
                _check_registered(message.body)
            case channel, kind:
                log.warning("dropped an NRI message of type %d on channel %d", kind, channel)
        return b""

    def note_silence(self, at: float) -> None:
        """No call had come by `at`. The runtime starts its timeout only once its list is made."""
        if not self._listing.more:
            self._called_after = max(self._called_after, at - _SENDING_SHARE * self._timeout_s)

    async def _answer(self, body: bytes | None) -> ttrpc.Response:
        if body is None:
            log.warning("dropped an NRI call of more than %d bytes", framing.MAX_BODY_BYTES)
            return _failure(TOO_LARGE, f"the limit is {framing.MAX_BODY_BYTES} bytes")
        try:
            call = ttrpc.Request.FromString(body)
            if call.service != PLUGIN_SERVICE or call.method not in self._methods:
                return _failure(UNIMPLEMENTED, f"{call.service}.{call.method} is not served")
            timeout_s = call.timeout_nano / 1e9 if call.timeout_nano > 0 else self._timeout_s
            with context.request(min(timeout_s * SHARE_OF_TIMEOUT, MAX_WAIT_S)):
                result = await self._methods[call.method](call)
            return ttrpc.Response(payload=result.SerializeToString())
        except DecodeError as error:
            log.warning("dropped a malformed NRI call: %s", error)
            return _failure(INVALID_ARGUMENT, f"nicbus can't read the call: {error}")
        except Refused as refusal:
            return _failure(UNKNOWN, f"{DRIVER}: {refusal.message}")
        except ProtocolError:
            raise
        except Exception as error:
            log.exception("an NRI call failed")
            return _failure(UNKNOWN, f"nicbus's plugin failed with {error!r}: see its log")

    async def _configure(self, call: ttrpc.Request) -> Proto:
        request = nri.ConfigureRequest.FromString(call.payload)
        self.runtime = f"{request.runtime_name} {request.runtime_version}".strip() or self.runtime
        if request.request_timeout > 0:
            self._timeout_s = request.request_timeout / 1000
        elif call.timeout_nano > 0:
            self._timeout_s = call.timeout_nano / 1e9
        self._called_after = time.monotonic()
        return nri.ConfigureResponse(events=sum(1 << (event - 1) for event in self._events))

    async def _synchronize(self, call: ttrpc.Request) -> Proto:
        self._listing.more = False
        self._listing.MergeFromString(call.payload)  # The parts of a split call add up.
        if self._listing.more:
            return nri.SynchronizeResponse(more=True)
        # After a late answer NRI 0.6 keeps the connection but never uses it.
        if time.monotonic() - self._called_after > 0.9 * self._timeout_s:
            raise ProtocolError("the answer to Synchronize may have been too late")
        listing, self._listing = self._listing, nri.SynchronizeRequest()
        self._hooks.synchronize(listing.pods, listing.containers)
        self.synchronized = True
        return nri.SynchronizeResponse()

    async def _shutdown(self, _: ttrpc.Request) -> Proto:
        return nri.Empty()

    async def _state_change(self, call: ttrpc.Request) -> Proto:
        change = nri.StateChangeEvent.FromString(call.payload)
        if change.event in _SANDBOX_CALLS.values():
            await self._hooks.sandbox_event(change.event, change.pod)
        return nri.Empty()

    async def _sandbox_call(self, call: ttrpc.Request) -> Proto:
        pod = nri.PodSandboxRequest.FromString(call.payload).pod
        await self._hooks.sandbox_event(_SANDBOX_CALLS[call.method], pod)
        return nri.Empty()

    async def _create_container(self, call: ttrpc.Request) -> Proto:
        request = nri.CreateContainerRequest.FromString(call.payload)
        return await self._hooks.create_container(request.pod, request.container)


def _check_registered(body: bytes | None) -> None:
    try:
        status = ttrpc.Response.FromString(body or b"").status
    except DecodeError as error:
        raise ProtocolError(f"the answer to RegisterPlugin can't be read: {error}") from None
    if status.code:
        raise ProtocolError(f"the runtime refused the plugin: {status.message}")
