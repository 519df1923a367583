"""The plugin's lifecycle with one pod and one claim, given its inputs by hand."""

import msgspec

from nicbus.bus import claim_messages
from nicbus.bus import messages as m
from nicbus.kube.claims import Claim
from nicbus.kube.pods import Pod
from nicbus_plugin.lifecycle import effects, inputs, invariants
from nicbus_plugin.lifecycle.calls import Call
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.step import step

POD, CLAIM = m.Ref("team", "pod", "pod-uid"), m.Ref("team", "fast", "claim-uid")
SANDBOX = m.Sandbox("live", POD, "/run/netns/live")
DEVICE = {"request": "nic", "pool": "node1", "device": "data0"}
ALLOCATIONS = (claim_messages.Allocation(**DEVICE),)
HOLD = claim_messages.Hold("address", "nic#0")
PREPARED = claim_messages.ClaimState(CLAIM, "attached", ALLOCATIONS)


def a_pod(ref=POD, claim=CLAIM):
    spec = {"resourceClaims": [{"name": "nic", "resourceClaimName": claim.name}]}
    spec["containers"] = [{"name": "main", "resources": {"claims": [{"name": "nic"}]}}]
    metadata = msgspec.to_builtins(ref)
    return msgspec.convert(
        {"metadata": metadata, "spec": spec, "status": {"phase": "Pending"}}, Pod
    )


def a_claim(ref=CLAIM, resource="pods", pod_uid=POD.uid):
    user = {"resource": resource, "name": "pod", "uid": pod_uid if resource == "pods" else "group"}
    allocation = {"devices": {"results": [{"driver": "dra.net", **DEVICE}]}}
    status = {"allocation": allocation, "reservedFor": [user]}
    return msgspec.convert({"metadata": msgspec.to_builtins(ref), "status": status}, Claim)


def attachment(**fields):
    return claim_messages.Attachment(
        CLAIM, SANDBOX, (claim_messages.DeviceStatus(**DEVICE, **fields),)
    )


class Core:
    def __init__(self, saved=None, listed=(), journal=(), attachments=()):
        self.node, self.now, self.effects = Node("node1", 60), 0.0, []
        self.saved = dict(saved or {})
        self.give(inputs.Start(dict(self.saved), bool(saved)))
        self.give(inputs.Synchronize(list(listed)))
        while self.take_all(claim_messages.ListClaims):
            self.give(inputs.JournalListed(claim_messages.Claims(journal)))
            self.synced = self.take(claim_messages.Sync)
            self.give(inputs.SyncReply(claim_messages.Attachments(attachments)))

    def give(self, event):
        for effect in step(self.node, event, self.now):
            self.effects.append(effect)
            if isinstance(effect, effects.SavePod):
                self.saved[effect.uid] = effect.after
        for request in self.take_all(effects.WriteSpecs):
            self.give(inputs.SpecsWritten(request, None))
        invariants.check(self.node)

    def wait(self, seconds):
        self.now += seconds
        self.give(inputs.Tick())

    def take_all(self, kind):
        found = [effect for effect in self.effects if isinstance(effect, kind)]
        self.effects = [effect for effect in self.effects if not isinstance(effect, kind)]
        return found

    def take(self, kind):
        [effect] = self.take_all(kind)
        return effect

    def call(self, kind, subject, timeout_s=1.3):
        self.give(kind(subject, Call(self.now, self.now + timeout_s)))

    def answer(self):
        return self.take(effects.Answer).result

    def bind(self, claim=None):
        self.give(inputs.WatchChanged(frozenset()))
        self.give(inputs.KubeletRegistered())
        self.give(inputs.PodsListed(self.take(effects.ListPods), []))
        self.give(inputs.PodChanged(a_pod()))
        self.give(inputs.PodClaimsRead(self.take(effects.ReadPodClaims), [claim or a_claim()]))

    def resolve(self):
        self.give(inputs.HoldIntended(CLAIM))
        self.give(inputs.Resolved(self.take(effects.Resolve), ALLOCATIONS))

    def prepare(self, claim=None):
        self.bind(claim)
        self.resolve()
        self.give(inputs.PrepareReply(self.take(claim_messages.Prepare), m.Empty()))
        self.call(inputs.KubeletPrepare, CLAIM, 43)
        assert isinstance(self.answer(), Claim)

    def attach(self, result=None):
        result = result or claim_messages.Attachments((attachment(),))
        self.give(inputs.AttachReply(self.take(effects.Attach), result))

    def start(self, claim=None):
        self.prepare(claim)
        self.call(inputs.RunSandbox, SANDBOX)
        self.attach()
        assert self.answer() is None
        self.call(inputs.CreateContainer, SANDBOX)
        assert self.answer() == (attachment(),)
        return self
