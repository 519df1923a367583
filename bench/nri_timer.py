"""Stands between the runtime and an NRI plugin, and prints how long each answer took.

Both drivers are timed by it, so neither is taken at its own word. It runs on the node.
"""

import os
import select
import socket
import time

from nicbus_plugin.nri import framing
from nicbus_plugin.pb import nri_pb2, ttrpc_pb2

SOCKET, REAL = "/run/nri/nri.sock", "/run/nri/real.sock"
EVENTS = {nri_pb2.RUN_POD_SANDBOX: "RunPodSandbox", nri_pb2.STOP_POD_SANDBOX: "StopPodSandbox"}


def method_of(body: bytes) -> str:
    request = ttrpc_pb2.Request.FromString(body)
    if request.method != "StateChange":
        return request.method
    return EVENTS.get(nri_pb2.StateChangeEvent.FromString(request.payload).event, "Other")


def relay(plugin: socket.socket, runtime: socket.socket) -> None:
    ends = {plugin: (runtime, framing.Decoder()), runtime: (plugin, framing.Decoder())}
    asked: dict[int, tuple[bytes, float]] = {}
    while True:
        for source in select.select(list(ends), [], [])[0]:
            now = time.perf_counter()
            if not (data := source.recv(2**20)):
                for body, _ in asked.values():
                    print(method_of(body), "inf", flush=True)
                return
            target, decoder = ends[source]
            target.sendall(data)
            for message in decoder.feed(data):
                if message.channel != framing.PLUGIN_CHANNEL:
                    continue
                if source is runtime:
                    asked[message.stream] = (message.body or b"", now)
                else:
                    body, since = asked.pop(message.stream)
                    print(method_of(body), now - since, flush=True)


def main() -> None:
    os.rename(SOCKET, REAL)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(SOCKET)
        listener.listen()
        print("Listening 0", flush=True)
        while True:
            with listener.accept()[0] as plugin, socket.socket(socket.AF_UNIX) as runtime:
                runtime.connect(REAL)
                try:
                    relay(plugin, runtime)
                except ConnectionError:
                    continue


if __name__ == "__main__":
    main()
