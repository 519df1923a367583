"""The API server, with pods, claims and IPAddress locks, and the plugin's client of it."""

import asyncio
import collections
import contextlib

import msgspec

from nicbus import DRIVER
from nicbus.base import context
from nicbus.bus.messages import Ref
from nicbus.kube.client import TIMEOUT_S, Ignored, decode
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import timestamp
from nicbus_plugin.pb import claim_pb2 as pb
from tests.sim.clock import Signal
from tests.sim.scenario import GUARD, NODE

NAMESPACE = "default"
MAGIC = b"k8s\0"
encode = msgspec.json.encode


class ClaimObject:
    def __init__(self, spec, name, uid, parameters):
        self.spec, self.name, self.uid, self.parameters = spec, name, uid, parameters
        self.ref = Ref(namespace=NAMESPACE, name=name, uid=uid)
        self.results = ()  # Empty while it is not allocated.
        self.users = []  # The pods that it is reserved for.
        self.devices = []  # status.devices
        self.version = 0
        self.gateway = None  # Its class's, when it was allocated.

    @property
    def is_ours(self):
        return self.spec.kind != "gpu"

    def json(self):
        status = {"devices": self.devices}
        if self.results:
            opaque = {"driver": DRIVER, "parameters": self.parameters}
            config = [{"source": self.spec.source, "opaque": opaque}] if self.parameters else []
            status["allocation"] = {"devices": {"results": self.results, "config": config}}
        if self.spec.group and self.results:
            group = {"resource": "podgroups", "name": "group", "uid": "group-uid"}
            status["reservedFor"] = [{"apiGroup": "scheduling.k8s.io", **group}]
        else:
            status["reservedFor"] = [
                {"resource": "pods", "name": pod.name, "uid": pod.uid} for pod in self.users
            ]
        meta = {"name": self.name, "namespace": NAMESPACE, "uid": self.uid}
        return {"metadata": {**meta, "resourceVersion": str(self.version)}, "status": status}


class PodObject:
    def __init__(self, spec, position):
        self.spec, self.name, self.uid = spec, f"p{position}", f"p{position}-uid"
        self.ref = Ref(namespace=NAMESPACE, name=self.name, uid=self.uid)
        self.claims = []
        self.has_guard = False  # The start guard policy has given it a first init container.
        self.results = {}  # By claim of nicbus's, as allocated when the pod was bound.
        self.phase, self.annotations, self.kill_at = "Pending", {}, None
        self.is_gone, self.changed = False, Signal()
        # What the checks note.
        self.created_at = self.bound_at = self.started_at = self.heard_at = None
        self.has_mistyped_class = False
        self.excuse = ""  # Why it need not start.
        self.debts = 0  # Checks that it must stay for.
        self.errors = []  # The kubelet's, which `kubectl describe` shows.

    @property
    def is_leaving(self):
        return self.is_gone or self.kill_at is not None or self.has_ended

    @property
    def has_ended(self):
        return self.phase in ("Succeeded", "Failed")

    @property
    def shares(self):
        """The name and share id of each device that it was allocated."""
        results = (result for results in self.results.values() for result in results)
        return [(result["device"], result.get("shareID", "")) for result in results]

    @property
    def device_names(self):
        return [name for name, _ in self.shares]

    @property
    def containers(self):
        """In the order in which they run: whether each lists the pod's claims."""
        guard = {GUARD: True} if self.has_guard else {}
        init = {"init": self.spec.listed} if self.spec.init_s else {}
        return guard | init | {"main": self.spec.listed}

    @property
    def is_unguarded(self):
        return bool(self.results) and not (self.spec.listed or self.has_guard)

    def json(self, version):
        entries = [(f"c{n}", claim) for n, claim in enumerate(self.claims)]
        listed = [{"name": name} for name, _ in entries]
        *init, main = (
            {"name": name, "resources": {"claims": listed if lists else []}}
            for name, lists in self.containers.items()
        )
        meta = {"name": self.name, "namespace": NAMESPACE, "uid": self.uid}
        meta |= {"resourceVersion": str(version), "annotations": self.annotations}
        if self.kill_at is not None:
            meta["deletionTimestamp"] = timestamp(self.kill_at)
        spec = {
            "nodeName": NODE,
            "restartPolicy": self.spec.restart,
            "containers": [main],
            "initContainers": init,
            "resourceClaims": [
                {"name": name, "resourceClaimName": claim.name}
                if claim.spec.name
                else {"name": name, "resourceClaimTemplateName": "template"}
                for name, claim in entries
            ],
        }
        if any(claim.spec.group for claim in self.claims):
            spec["schedulingGroup"] = {"podGroupName": "group"}
        generated = [
            {"name": n, "resourceClaimName": c.name} for n, c in entries if not c.spec.name
        ]
        status = {"phase": self.phase, "resourceClaimStatuses": generated}
        return {"metadata": meta, "spec": spec, "status": status}


def _refusal(status, reason):
    return ApiError(status, f"the API server answered {status}: {reason}", reason=reason)


def _unreachable():
    return ApiError(0, "the API server can't be reached")


class Server:
    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.chance = world.clock.random("api")
        self.pods, self.claims, self.locks = {}, {}, {}  # By name. Pods are those on the node.
        self.down_until = self.frozen_until = self.lagging_until = self.losing_until = 0.0
        self.history, self.watches, self.lock_watches = [], [], []
        self.is_heard = True  # Whether the answer that is being made will reach its caller.
        self._lock_count, self._read_versions = 0, {}

    def kill(self, seconds):
        self.down_until = max(self.down_until, self.clock.now + seconds)
        for watch in (*self.watches, *self.lock_watches):
            watch.send(None)

    def freeze(self, seconds):
        self.frozen_until = max(self.frozen_until, self.clock.now + seconds)

    @property
    def away_s(self):
        return max(self.down_until, self.frozen_until) - self.clock.now

    async def available(self):
        while (away_s := self.away_s) > 0:
            await asyncio.sleep(away_s + self.chance.random())

    def latency_s(self):
        lag_s = self.chance.random() * 3 if self.clock.now < self.lagging_until else 0
        return 0.001 + self.chance.random() ** 4 * 0.03 + lag_s

    def write_pod(self, pod, kind="MODIFIED"):
        if kind == "ADDED":
            self.pods[pod.name] = pod
        elif kind == "DELETED":
            pod.is_gone = True
            if self.pods.pop(pod.name, None) is None:
                return
        line = encode({"type": kind, "object": pod.json(len(self.history) + 1)})
        self.history.append((pod, line))
        for watch in self.watches:
            watch.send((pod, line))
        pod.changed.fire()

    # The plugin's requests

    def serve(self, method, path, query, body):
        *_, group, name = parts = path.removesuffix("/status").split("/")
        if name in ("pods", "resourceclaims", "ipaddresses", "deviceclasses", "resourceslices"):
            group, name = name, ""
        if "" in parts[1:]:
            raise _refusal(404, "NotFound")
        return getattr(self, f"_{method}_{group}")(name, query, body)

    def _list(self, items):
        return {"metadata": {"resourceVersion": str(len(self.history))}, "items": items}

    @staticmethod
    def _find(objects, name):
        if name not in objects:
            raise _refusal(404, "NotFound")
        return objects[name]

    def _get_deviceclasses(self, name, query, body):
        device_class = self.world.device_class
        return self._list([device_class.json()] if device_class.gateway else [])

    def _get_resourceslices(self, name, query, body):
        return self._list([self.world.publisher.json()])

    def _get_pods(self, name, query, body):
        pods = [self._find(self.pods, name)] if name else list(self.pods.values())
        # The list at a registration only tells the plugin which pods to wake.
        is_watched = name or not any(watch.is_of_live_process for watch in self.watches)
        for pod in pods if self.is_heard and is_watched else ():
            pod.heard_at = pod.heard_at or self.clock.now
        objects = [pod.json(len(self.history)) for pod in pods]
        return objects[0] if name else self._list(objects)

    def _patch_pods(self, name, query, body):
        pod = self._find(self.pods, name)
        if body["metadata"].get("uid", pod.uid) != pod.uid:
            raise _refusal(409, "Conflict")
        if (annotations := pod.annotations | body["metadata"]["annotations"]) != pod.annotations:
            self.world.note("plugin", "wakes", pod.name)
            pod.annotations = annotations
            self.write_pod(pod)
            self.world.kubelet.hear(pod)
        return {}

    def _get_resourceclaims(self, name, query, body):
        if name:
            return self._find(self.claims, name).json()
        return self._list([claim.json() for claim in self.claims.values()])

    def _apply_resourceclaims(self, name, query, body):
        claim = self._find(self.claims, name)
        if body["metadata"]["uid"] != claim.uid:
            raise _refusal(409, "Conflict")
        return self._write_status(claim, body["status"].get("devices", ()))

    def _write_status(self, claim, devices):
        allocated = [(result["device"], result.get("shareID", "")) for result in claim.results]
        if any((entry["device"], entry.get("shareID", "")) not in allocated for entry in devices):
            raise _refusal(422, "Invalid")
        claim.devices, claim.version = list(devices), claim.version + 1
        return {}

    def _read_resourceclaims(self, name, query, body):
        """In protobuf."""
        claim, message = self._find(self.claims, name), pb.ResourceClaim()
        message.metadata.uid = claim.uid
        if claim.results:
            message.status.allocation = b"allocated"
        self._read_versions[name] = claim.version
        return MAGIC + pb.Envelope(raw=message.SerializeToString()).SerializeToString()

    def _put_resourceclaims(self, name, query, body):
        claim = self._find(self.claims, name)
        if self._read_versions[name] != claim.version:
            raise _refusal(409, "Conflict")
        message = pb.ResourceClaim.FromString(pb.Envelope.FromString(body[len(MAGIC) :]).raw)
        self._write_status(claim, list(map(_status_entry, message.status.devices)))
        return b""

    def _get_ipaddresses(self, name, query, body):
        if name:
            return self._find(self.locks, name)
        key, _, value = query.get("labelSelector", "").partition("=")
        locks = self.locks.values()
        return self._list(
            [lock for lock in locks if lock["metadata"]["labels"].get(key, "") == value]
        )

    def _create_ipaddresses(self, name, query, body):
        if (address := body["metadata"]["name"]) in self.locks:
            raise _refusal(409, "AlreadyExists")
        self._lock_count += 1
        self.locks[address] = body | {"metadata": body["metadata"] | {"uid": str(self._lock_count)}}
        self._tell_of_lock("ADDED", self.locks[address])
        self.world.note("plugin", "locks", address, "for", body["spec"]["parentRef"]["name"])
        self.world.promises.bystanders.locked(address, self.locks[address])
        return {}

    def _delete_ipaddresses(self, name, query, uid):
        if uid not in ("", self._find(self.locks, name)["metadata"]["uid"]):
            raise _refusal(409, "Conflict")
        self._tell_of_lock("DELETED", self.locks.pop(name))
        self.world.note("plugin", "unlocks", name)
        self.world.promises.addresses.unlocked(name)
        return {}

    def _tell_of_lock(self, kind, lock):
        for watch in self.lock_watches:
            watch.send((None, encode({"type": kind, "object": lock})))


def _status_entry(device):
    return {
        "driver": device.driver,
        "pool": device.pool,
        "device": device.device,
        "shareID": device.share_id,
        "conditions": [
            {
                "type": condition.type,
                "status": condition.status,
                "reason": condition.reason,
                "message": condition.message,
                "lastTransitionTime": timestamp(condition.last_transition_time.seconds),
            }
            for condition in device.conditions
        ],
        "networkData": {
            "interfaceName": device.network_data.interface_name,
            "hardwareAddress": device.network_data.hardware_address,
            "ips": list(device.network_data.ips),
        },
    }


class _Watch:
    def __init__(self, server, process):
        self._server, self._process = server, process
        self._events, self._waiter, self._sent_until = collections.deque(), None, 0.0

    @property
    def is_of_live_process(self):
        return not self._process.is_dead

    def send(self, event):
        """None breaks it off."""
        server = self._server
        due = max(server.clock.now, server.frozen_until) + server.latency_s()
        self._sent_until = max(self._sent_until, due)
        self._process.post(self._sent_until, self._arrive, event)

    def _arrive(self, event):
        self._events.append(event)
        if self._waiter:
            _settle(self._waiter, None)

    def __aiter__(self):
        return self

    async def __anext__(self):
        while not self._events:
            self._waiter = self._process.create_future()
            await self._waiter
        if (event := self._events.popleft()) is None:
            raise ApiError(0, "the API server broke off a watch")
        pod, line = event
        if pod:
            pod.heard_at = pod.heard_at or self._server.clock.now
        return line


class Client:
    """Stands in for nicbus.kube.client.Api."""

    host = "https://api"

    def __init__(self, server, process):
        self._server, self._process = server, process

    async def _call(self, method, path, query=None, body=None):
        server, process = self._server, self._process
        timeout_s = min(TIMEOUT_S, context.remaining_s())
        if timeout_s <= 0 or process.is_dead:
            raise ApiError(0, "no time was left to ask the API server")
        answer, now = process.create_future(), server.clock.now
        due = max(now, server.frozen_until) + server.latency_s()
        server.world.process.post(due, self._arrive, answer, method, path, query, body)
        timer = process.call_at(now + timeout_s, _settle, answer, _unreachable())
        result = await answer
        timer.cancel()
        if isinstance(result, ApiError):
            raise result
        return result

    def _arrive(self, answer, *request):
        """A request whose caller has given up may be carried out all the same."""
        server = self._server
        now, chance = server.clock.now, server.chance.random
        if answer.done() and chance() < 0.5:
            return
        is_lost = now < server.losing_until and chance() <= 0.3
        if is_lost:  # Its caller is none the wiser until it gives up.
            server.world.troubled_until = max(server.world.troubled_until, now + TIMEOUT_S)
        server.is_heard = not (is_lost or answer.done() or self._process.is_dead)
        try:
            if now < server.down_until:
                raise _unreachable()
            result = server.serve(*request) if request[0] else b""
            result = result if isinstance(result, bytes) else encode(result)
        except ApiError as error:
            result = error
        if not is_lost:
            self._process.post(now + 0.001, _settle, answer, result)

    async def _json(self, kind, *request):
        data = await self._call(*request)
        return Ignored() if kind is Ignored else decode(data, kind)

    async def get(self, path, *, type, query=None):  # noqa: A002
        return await self._json(type, "get", path, query)

    async def create(self, path, body, *, type):  # noqa: A002
        return await self._json(type, "create", path, None, msgspec.to_builtins(body))

    async def patch(self, path, body, *, type):  # noqa: A002
        return await self._json(type, "patch", path, None, msgspec.to_builtins(body))

    async def apply(self, path, body, *, manager, type):  # noqa: A002
        return await self._json(type, "apply", path, None, msgspec.to_builtins(body))

    async def delete(self, path, *, uid="", resource_version=""):
        try:
            await self._call("delete", path, None, uid)
        except ApiError as error:
            if error.status != 404:
                raise
            return False
        return True

    async def exchange(self, method, path, body=None, **_forms):
        return await self._call("read" if method == "GET" else "put", path, None, body)

    @contextlib.asynccontextmanager
    async def stream(self, path, query):
        await self._call("", path)
        server = self._server
        watch = _Watch(server, self._process)
        watches = server.lock_watches if path.endswith("/ipaddresses") else server.watches
        if watches is server.watches:
            for event in server.history[int(query["resourceVersion"]) :]:
                watch.send(event)
        watches.append(watch)
        try:
            yield watch
        finally:
            watches.remove(watch)


def _settle(answer, result):
    if not answer.done():
        answer.set_result(result)
