"""The plugin's `policy` package between a real API server and a real netagent.

The test plays the scheduler, the kubelet and the lifecycle, so a pod is only a network namespace.
"""

import contextlib
import uuid
from types import SimpleNamespace

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach
from nicbus.bus.messages import Ref
from nicbus.kube.client import connect
from nicbus.settings.model import Settings
from nicbus_lab import network_policy
from nicbus_plugin.lifecycle import effects, inputs
from nicbus_plugin.lifecycle.needs import Need, grants
from nicbus_plugin.policy import gate
from tests.support import wait_for
from tests.support.agent import allocation

SHARE = '--share=attributes["dra.net/ifName"].StringValue == "nic0"'


class PolicyNode:
    def __init__(self, cluster, agent, kubeconfig):
        self.api, self.agent, self._cluster = cluster.api, agent, cluster
        self.requests, self.watches = [], []  # To netagent so far; of the API server now.
        self._wishes, self._known = {}, {}
        self._settings = Settings(kubeconfig=str(kubeconfig), hostname_override="node1")
        self._client = agent.run(connect(self._settings))
        self._stream, self._client.stream = self._client.stream, self._noted_stream
        self._start_gate()

    @contextlib.asynccontextmanager
    async def _noted_stream(self, path, query):
        watch = (path.partition("/v1")[2].partition("/")[2], query.get("labelSelector", ""))
        async with self._stream(path, query) as lines:
            self.watches.append(watch)
            try:
                yield lines
            finally:
                self.watches.remove(watch)

    async def _request(self, call, message, timeout_s):
        result = await self.agent.bus.request(call, message, timeout_s)
        self.requests.append(message)
        return result

    def _hear(self, event):
        if isinstance(event, inputs.PolicyKnown):
            self._known[event.subject.pod.uid] = event

    def _in_loop(self, function, *args):
        async def call():
            return function(*args)

        return self.agent.run(call())

    def _start_gate(self):
        service = SimpleNamespace(
            settings=self._settings,
            bus=SimpleNamespace(request=self._request),
            failures=SimpleNamespace(on_pod=lambda *event: self.requests.append(event)),
        )
        self._gate = gate.PolicyGate(service, self._client, self._hear)
        for wish in self._wishes.values():
            self._in_loop(self._gate.carry_out, wish)

    def _stop_gate(self):
        for wish in self._wishes.values():
            self._in_loop(self._gate.carry_out, effects.DropPolicy(wish.subject.pod))
        wait_for(lambda: not self.watches, "every watch to end with the node's last pod")

    def problems(self):
        """Why pods could not be attached now."""
        return [known.problem.message for known in self._known.values() if known.problem]

    def restart(self):
        """With no checkpoint."""
        self._stop_gate()
        self._start_gate()

    def close(self):
        self._stop_gate()
        self.agent.run(self._client.close())

    def add_namespace(self, name, labels):
        own = self.api.namespace
        self._cluster.use_namespace(name)
        self.api.namespace = own
        self.relabel("Namespace", name, None, labels)

    def relabel(self, kind, name, namespace, labels):
        labels = dict.fromkeys(("app", "tier")) | labels
        self.api.patch(kind, name, {"metadata": {"labels": labels}}, namespace)

    def create(self, member, node="node1", **share):
        """Only the objects. Returns the pod's and the claim's references."""
        made = [self.api.create(manifest) for manifest in (member.pod(node), member.claim())]
        pod, claim = (Ref(member.namespace, member.name, item["metadata"]["uid"]) for item in made)
        status = {"status": member.claim_status(pod.uid, node, **share)}
        self.api.patch("ResourceClaim", claim.name, status, claim.namespace, part="status")
        return pod, claim

    def start(self, member):
        """Returns the pod's network namespace, which has a macvlan."""
        share_id = str(uuid.uuid4())
        pod, claim = self.create(member, shareID=share_id)
        config = {"interface": {"name": "net1", "addresses": member.cidrs}}
        device = allocation("nic0", config, share_id=share_id)
        subject = effects.PolicySubject(pod, (Need(claim, grants([device])),), ())
        self._in_loop(self._gate.carry_out, effects.FollowPolicy(subject))
        self.agent.prepare(device, claim=claim)
        wait_for(lambda: self._known[pod.uid], until=lambda known: not known.problem)
        sandbox = self.agent.sandbox(pod)
        attach = self._in_loop(self._gate.with_rules, Attach(sandbox.message, (claim,)))
        attached = self.agent.call(claim_subjects.ATTACH, attach).attachments
        self._wishes[pod.uid] = effects.FollowPolicy(subject, sandbox.message, attached)
        self._in_loop(self._gate.on_attached, attach)
        self._in_loop(self._gate.carry_out, self._wishes[pod.uid])
        return sandbox.net


@pytest.fixture
def start_policy_node(control_plane, start_agent, monkeypatch):
    """It takes the path of the plugin's kubeconfig."""
    monkeypatch.setattr(gate, "LINGER_S", 0)
    host = control_plane.add_host()
    host.add_nic("nic0")
    with contextlib.ExitStack() as stack:
        yield lambda kubeconfig: stack.enter_context(
            contextlib.closing(PolicyNode(control_plane, start_agent(host, SHARE), kubeconfig))
        )


@pytest.fixture
def policy_node(control_plane, start_policy_node):
    network_policy.install_crd(control_plane.api)
    return start_policy_node(control_plane.kubeconfig)
