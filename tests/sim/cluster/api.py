"""The API server. Pods and claims have rules of their own; any other resource is only stored."""

import asyncio
import functools
import json
import re
from typing import NamedTuple

from nicbus.kube.objects import timestamp
from nicbus_plugin.pb import claim_pb2 as pb
from tests.sim.cluster.store import Store, merged, refusal, selector

MAGIC = b"k8s\0"
RESOURCES = (
    "customresourcedefinitions",
    "deviceclasses",
    "endpointslices",
    "events",
    "ipaddresses",
    "leases",
    "namespaces",
    "nodes",
    "pods",
    "resourceclaims",
    "resourceslices",
    "servicecidrs",
    "services",
    "statefulsets",
)
_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/v\w+(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/status)?"
)


class Target(NamedTuple):
    namespace: str
    resource: str
    name: str


@functools.lru_cache(4096)
def target_of(path):
    if not (match := _PATH.fullmatch(path)):
        raise refusal(404, "NotFound")
    return Target(*match.groups(""))


class Request(NamedTuple):
    node: object  # Whose plugin asks. None for the controller.
    method: str
    target: Target
    query: dict
    body: object


class Server:
    def __init__(self, world):
        self.world, self.clock = world, world.clock
        self.chance = world.clock.random("api")
        self.stores, self.version = {name: Store(self) for name in RESOURCES}, 1
        self.locks = self.stores["ipaddresses"]
        self.pods, self.claims = {}, {}  # What the stored ones stand for, by name.
        self.down_until = self.frozen_until = self.lagging_until = self.losing_until = 0.0
        self.is_heard = True  # Whether the answer that is being made will reach its caller.
        self._read_versions = {}

    @property
    def watches(self):
        return [watch for store in self.stores.values() for watch in store.watches]

    def kill(self, seconds):
        self.down_until = max(self.down_until, self.clock.now + seconds)
        for watch in self.watches:
            watch.break_off()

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

    # The writes of Kubernetes' own programs

    def write_pod(self, pod):
        self.pods[pod.name] = pod
        self.stores["pods"].put(pod.json())
        pod.changed.fire()

    def remove_pod(self, pod):
        pod.is_gone = True
        del self.pods[pod.name]
        self.stores["pods"].remove(pod.name, pod.ref.namespace)
        pod.changed.fire()

    def write_claim(self, claim):
        self.claims[claim.name] = claim
        self.stores["resourceclaims"].put(claim.json())

    def remove_claim(self, claim):
        self.claims.pop(claim.name, None)
        self.stores["resourceclaims"].remove(claim.name, claim.ref.namespace)

    # nicbus's requests

    def store_of(self, target):
        if (store := self.stores.get(target.resource)) is None:
            raise refusal(404, "NotFound", "the server could not find the requested resource")
        return store

    def serve(self, request):
        store, method = self.store_of(request.target), request.method
        handler = getattr(self, f"_{method}_{request.target.resource}", None)
        return (handler or getattr(self, f"_{method}"))(store, request)

    def _get(self, store, request):
        namespace, _, name = request.target
        if name:
            return store.require(name, namespace)
        query = request.query
        is_exact = query.get("resourceVersionMatch") == "Exact"
        objects = store.as_of(int(query["resourceVersion"])) if is_exact else store
        items = list(filter(selector(namespace, query), objects))
        return {"metadata": {"resourceVersion": str(self.version)}, "items": items}

    def _create(self, store, request):
        namespace, metadata = request.target.namespace, request.body["metadata"]
        name = metadata.get("name") or f"{metadata['generateName']}{self.version}"
        if store.get(name, namespace):
            raise refusal(409, "AlreadyExists")
        names = {"name": name, "namespace": namespace, "uid": None}
        return self._write(store, request, None, merged(request.body, {"metadata": names}))

    def _replace(self, store, request):
        before = self._stored(store, request)
        after = merged(request.body, {"metadata": {"namespace": request.target.namespace}})
        return self._write(store, request, before, after)

    def _patch(self, store, request):
        before = self._stored(store, request)
        return self._write(store, request, before, merged(before, request.body))

    def _apply(self, store, request):
        is_there = store.get(request.target.name, request.target.namespace)
        return (self._patch if is_there else self._create)(store, request)

    def _delete(self, store, request):
        self._write(store, request, self._stored(store, request), None)
        return {}

    @staticmethod
    def _stored(store, request):
        """The object that a write is for, if it meets the write's preconditions."""
        namespace, _, name = request.target
        return store.require(name, namespace, request.body.get("metadata"))

    def _write(self, store, request, before, after):
        if after:
            after = store.put(after)
        else:
            store.remove(request.target.name, request.target.namespace)
        if store is self.locks:
            self.world.addresses.lock_written(request.node, before, after)
        return after

    def _create_events(self, store, request):
        """The controller's. Those of a node's services are recorded as they are raised."""
        event = self._create(store, request)
        self.world.record_event(event["reason"], event["involvedObject"]["name"], event["message"])
        return event

    def _replace_leases(self, store, request):
        """With no version it creates."""
        if request.body["metadata"].get("resourceVersion"):
            return self._replace(store, request)
        if store.get(request.target.name, request.target.namespace):
            raise refusal(422, "Invalid")
        return self._create(store, request)

    # Pods

    def _get_pods(self, store, request):
        answer, node = self._get(store, request), request.node
        # The list at a registration only tells the plugin which pods to wake.
        is_watched = any(watch.node is node and watch.is_of_live_process for watch in store.watches)
        if self.is_heard and (request.target.name or not is_watched):
            for stored in answer.get("items", [answer]):
                self.note_heard(node, stored)
        return answer

    def note_heard(self, node, stored_pod):
        pod = self.world.control_plane.by_uid[stored_pod["metadata"]["uid"]]
        if node and stored_pod["spec"]["nodeName"] == node.name:
            pod.heard_at = pod.heard_at or self.clock.now

    def _patch_pods(self, store, request):
        pod = self.pods[self._stored(store, request)["metadata"]["name"]]
        annotations = merged(pod.annotations, request.body["metadata"]["annotations"])
        if annotations != pod.annotations:
            request.node.note("plugin", "wakes", pod.name)
            pod.annotations = annotations
            self.write_pod(pod)
            self.world.control_plane.tell_kubelet(pod)
        return store.get(pod.name, pod.ref.namespace)

    # Claims

    def _apply_resourceclaims(self, store, request):
        claim = self.claims[self._stored(store, request)["metadata"]["name"]]
        return self._write_status(request.node, claim, request.body["status"].get("devices", ()))

    def _write_status(self, node, claim, devices):
        """Each node's plugin manages the entries of its own devices."""
        if not set(map(_device_of, claim.results)).issuperset(map(_device_of, devices)):
            raise refusal(422, "Invalid")
        claim.devices = [entry for entry in claim.devices if entry["pool"] != node.name]
        claim.devices += devices
        self.write_claim(claim)
        return {}

    def _read_resourceclaims(self, store, request):
        """In protobuf."""
        metadata = store.require(request.target.name, request.target.namespace)["metadata"]
        message = pb.ResourceClaim()
        message.metadata.uid = metadata["uid"]
        if self.claims[metadata["name"]].results:
            message.status.allocation = b"allocated"
        self._read_versions[request.node, request.target] = metadata
        return MAGIC + pb.Envelope(raw=message.SerializeToString()).SerializeToString()

    def _put_resourceclaims(self, store, request):
        namespace, _, name = request.target
        store.require(name, namespace, self._read_versions[request.node, request.target])
        envelope = pb.Envelope.FromString(request.body[len(MAGIC) :])
        devices = pb.ResourceClaim.FromString(envelope.raw).status.devices
        self._write_status(request.node, self.claims[name], list(map(_status_entry, devices)))
        return b""


def _device_of(entry):
    return entry["pool"], entry["device"], entry.get("shareID", "")


def _status_entry(device):
    return {
        **({"data": json.loads(device.data.raw)} if device.data.raw else {}),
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
