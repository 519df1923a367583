"""The API server, with pods, claims, classes, slices and IPAddress locks."""

import asyncio

import msgspec

from nicbus.kube.errors import ApiError
from nicbus.kube.objects import timestamp
from nicbus_plugin.pb import claim_pb2 as pb

MAGIC = b"k8s\0"
encode = msgspec.json.encode


def _refusal(status, reason):
    return ApiError(status, f"the API server answered {status}: {reason}", reason=reason)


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
