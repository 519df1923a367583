"""Runs `nicbus` with the plugin noting each call of the kubelet and the runtime, and its answer.

`Driver(machine, command=RECORD)` appends them to CALLS on the machine, as lines of JSON. A call
and its answer have the same "id".
"""

import itertools
import json
import os
import sys

RECORD = (sys.executable, "-P", __file__)
CALLS = "/run/recorded-calls"

_serials = itertools.count()


def note(path=CALLS, **entry):
    with open(path, "a") as file:
        file.write(json.dumps(entry) + "\n")


def _new_id():
    return f"{os.getpid()}.{next(_serials)}"


def _sandbox(pod):
    netns = next((one.path for one in pod.linux.namespaces if one.type == "network"), "")
    facts = {"netns": netns, "netns-gone": netns and not os.path.exists(netns), "pid": pod.pid}
    return {"pod": pod.name, "id": pod.id, "facts": [name for name in facts if facts[name]]}


def _record_nri():
    from nicbus_plugin.nri import framing
    from nicbus_plugin.pb import nri_pb2 as nri
    from nicbus_plugin.pb import ttrpc_pb2 as ttrpc

    events = {
        nri.RUN_POD_SANDBOX: "RunPodSandbox",
        nri.STOP_POD_SANDBOX: "StopPodSandbox",
        nri.REMOVE_POD_SANDBOX: "RemovePodSandbox",
    }
    feed, encode, open_calls = framing.Decoder.feed, framing.encode, {}

    def describe(call):
        if call.method == "Synchronize":
            state = nri.SynchronizeRequest.FromString(call.payload)
            listed = {pod.id: _sandbox(pod) for pod in state.pods}
            for one in state.containers:
                name = nri.ContainerState.Name(one.state).removeprefix("CONTAINER_").lower()
                listed[one.pod_sandbox_id]["facts"].append(name)
            return call.method, list(listed.values())
        if call.method == "StateChange":
            change = nri.StateChangeEvent.FromString(call.payload)
            return events[change.event], [_sandbox(change.pod)]
        if call.method in ("CreateContainer", *events.values()):
            return call.method, [_sandbox(nri.PodSandboxRequest.FromString(call.payload).pod)]
        return None

    def noting_feed(decoder, data):
        messages = feed(decoder, data)
        for message in messages:
            if message.channel == framing.PLUGIN_CHANNEL and (
                found := describe(ttrpc.Request.FromString(message.body))
            ):
                open_calls[message.stream] = _new_id()
                note(id=open_calls[message.stream], call=found[0], sandboxes=found[1])
        return messages

    def noting_encode(channel, stream, kind, body):
        if channel == framing.PLUGIN_CHANNEL and stream in open_calls:
            note(id=open_calls.pop(stream), ok=not ttrpc.Response.FromString(body).status.code)
        return encode(channel, stream, kind, body)

    framing.Decoder.feed, framing.encode = noting_feed, noting_encode


def _record_dra():
    import grpc

    from nicbus_plugin.pb import dra_pb2 as dra

    names = {
        dra.NodePrepareResourcesRequest: "prepare",
        dra.NodeUnprepareResourcesRequest: "unprepare",
    }
    make_handler = grpc.unary_unary_rpc_method_handler

    def noting_handler(serve, *args, **kwargs):
        async def noting(request, caller):
            if type(request) not in names:
                return await serve(request, caller)
            call_id = _new_id()
            note(id=call_id, call=names[type(request)], claims=[c.name for c in request.claims])
            answer = await serve(request, caller)
            note(id=call_id, ok=not any(one.error for one in answer.claims.values()))
            return answer

        return make_handler(noting, *args, **kwargs)

    grpc.unary_unary_rpc_method_handler = noting_handler


if __name__ == "__main__":
    from nicbus.base.imports import trim_libraries
    from nicbus_cli.main import run_command

    trim_libraries()
    if sys.argv[1] == "plugin":
        _record_nri()
        _record_dra()
    raise SystemExit(run_command())
