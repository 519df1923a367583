"""The two sockets that the kubelet dials, and the registration that leads it to them."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import grpc

from nicbus import DRIVER
from nicbus.base.errors import Fatal
from nicbus.base.tasks import do_nothing
from nicbus.service.service import Service
from nicbus_plugin.kubelet import dra, health, path_watch
from nicbus_plugin.kubelet.relay import Relay
from nicbus_plugin.pb import registration_pb2 as registration

log = logging.getLogger(__name__)

#: @variable REGISTER_CONTROL_FILE: The plugin does not register with the kubelet while this file
#: exists. It exits if the file's folder can't be read.
CONTROL_FILE_VARIABLE = "REGISTER_CONTROL_FILE"
MAX_PATH_BYTES = 107
LOOK_S = 5.0


def is_served(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except BlockingIOError:
            return True  # Its queue is full.
        except OSError:
            return False
    return True


@contextlib.asynccontextmanager
async def _placed(path: Path, listen: Callable[[Path], Awaitable[object]]) -> AsyncIterator[None]:
    """Listen under another name, and move the socket to `path`.

    A server that stops deletes the name that it bound, and by then `path` may be DraNet's.
    """
    draft = path.with_name(".nicbus")
    try:
        path.parent.mkdir(mode=0o750, parents=True, exist_ok=True)
        await listen(draft)
        ours = draft.stat()
        draft.replace(path)
    except (OSError, RuntimeError) as error:
        raise Fatal(f"can't serve {path}: {error}; check --kubelet-root-dir") from None
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(path.stat(), ours):
                path.unlink()


@contextlib.asynccontextmanager
async def _serving(path: Path, handlers: Sequence[grpc.GenericRpcHandler]) -> AsyncIterator[None]:
    server = grpc.aio.server(handlers=handlers)

    async def listen(draft: Path) -> None:
        server.add_insecure_port(f"unix:{draft}")
        await server.start()

    try:
        async with _placed(path, listen):
            yield
    finally:
        await server.stop(None)


@contextlib.asynccontextmanager
async def _relaying(path: Path, relay: Relay) -> AsyncIterator[None]:
    with contextlib.ExitStack() as stack:

        async def listen(draft: Path) -> None:
            stack.callback((await asyncio.start_unix_server(relay.serve, draft)).close)

        async with _placed(path, listen):
            yield


def _exists(control_file: Path) -> bool:
    try:
        return control_file.name in os.listdir(control_file.parent)
    except OSError as error:
        raise Fatal(
            f"{CONTROL_FILE_VARIABLE} is {control_file}, but its folder can't be read: "
            f"{error.strerror}"
        ) from None


class Sockets:
    def __init__(
        self,
        service: Service,
        handlers: Sequence[grpc.GenericRpcHandler],
        on_registered: Callable[[], object] = do_nothing,
    ) -> None:
        self._service, self._handlers, self._on_registered = service, handlers, on_registered
        root = service.settings.kubelet_root_dir.absolute()
        self.endpoint = root / "plugins" / DRIVER / "dra.sock"
        self._registry = root / "plugins_registry" / f"{DRIVER}-reg.sock"
        if len(bytes(self._registry)) > MAX_PATH_BYTES:
            raise Fatal(
                f"--kubelet-root-dir is too long: {self._registry} is over the "
                f"{MAX_PATH_BYTES} bytes that a socket's path may have"
            )
        given = os.environ.get(CONTROL_FILE_VARIABLE)
        self._control_file = Path(given) if given else None
        if self._control_file:
            _exists(self._control_file)  # A folder that can't be read fails the start.
        self._grpc = self.endpoint.with_name(".grpc")
        self._relay = Relay(self._grpc, self._report)
        self._note_unregistered()

    async def run(self) -> NoReturn:
        # A plugin that was killed leaves this socket, and the kubelet keeps dialling it.
        self._registry.unlink(missing_ok=True)
        paths = (self._grpc, self.endpoint, self._registry)
        while True:
            # The kubelet dials the service socket as it registers the plugin.
            async with _serving(self._grpc, self._handlers), _relaying(self.endpoint, self._relay):
                await self._wait_for_control_file()
                self._note_unregistered()
                async with _serving(self._registry, [self._registration()]):
                    try:
                        await path_watch.wait_until(
                            lambda: not all(path.exists() for path in paths), paths, LOOK_S
                        )
                    finally:
                        self._is_in_use = False
                self._note_unregistered()
            log.warning("a socket for the kubelet was removed: serving both anew")

    def _note_unregistered(self) -> None:
        self._set_obstacle(
            f"the kubelet has not registered {self._registry} yet. If this lasts, check that it "
            "is running and that --kubelet-root-dir is its --root-dir"
        )

    def _set_obstacle(self, obstacle: str) -> None:
        self._obstacle = obstacle  # Why the plugin is not registered.
        self._report()

    def _report(self) -> None:
        """Update the `kubelet` check.

        The kubelet stays connected to each plugin that it has registered. The end of that
        connection is the only sign that the kubelet has stopped.
        """
        if self._obstacle:
            self._is_in_use = False
            self._service.check("kubelet", False, self._obstacle)
        elif self._relay.clients:
            self._is_in_use = True
            self._service.check("kubelet", True)
        elif self._is_in_use:  # Else its first connection is on the way, or the plugin is stopping.
            self._service.check(
                "kubelet", False, "the kubelet is not connected: check that it runs"
            )

    async def _wait_for_control_file(self) -> None:
        while self._control_file and _exists(self._control_file):
            self._set_obstacle(f"registration is held until {self._control_file} is deleted")
            await asyncio.sleep(0.1)

    def _registration(self) -> grpc.GenericRpcHandler:
        methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "GetInfo": grpc.unary_unary_rpc_method_handler(
                self._get_info,
                registration.InfoRequest.FromString,
                registration.PluginInfo.SerializeToString,
            ),
            "NotifyRegistrationStatus": grpc.unary_unary_rpc_method_handler(
                self._notify,
                registration.RegistrationStatus.FromString,
                registration.RegistrationStatusResponse.SerializeToString,
            ),
        }
        return grpc.method_handlers_generic_handler("pluginregistration.Registration", methods)

    async def _get_info(self, _request: object, _caller: object) -> registration.PluginInfo:
        return registration.PluginInfo(
            type="DRAPlugin",
            name=DRIVER,
            endpoint=str(self.endpoint),
            supported_versions=[
                *(f"{version}.DRAPlugin" for version in dra.VERSIONS),
                *(f"{version}.DRAResourceHealth" for version in health.VERSIONS),
            ],
        )

    async def _notify(
        self, status: registration.RegistrationStatus, _caller: object
    ) -> registration.RegistrationStatusResponse:
        ok = status.plugin_registered
        self._set_obstacle("" if ok else f"the kubelet refused: {status.error}")
        if ok:
            self._on_registered()
        return registration.RegistrationStatusResponse()
