"""Random pods, labels and policies, and a naive reading of NetworkPolicy's spec to judge them by.

The reading follows the comments of Kubernetes' `networking/v1/types.go`. It shares no code with
nicbus, and answers for one connection at a time.
"""

import ipaddress
import random
from dataclasses import dataclass, field

from nicbus_lab.network_policy import POLICY_FOR, policy

PROTOCOLS = ("TCP", "UDP", "SCTP")
PORTS = (80, 81, 443)
NETWORK = "blue"
LABELS = {"app": ("web", "db"), "tier": ("a", "b")}
BLOCKS = {
    "0.0.0.0/0": ("192.0.2.0/30", "192.0.2.4/31", "192.0.2.5/32"),
    "192.0.2.0/29": ("192.0.2.2/31", "192.0.2.1/32", "192.0.2.6/32"),
    "192.0.2.4/30": ("192.0.2.5/32",),
    "2001:db8::/125": ("2001:db8::2/127", "2001:db8::4/128"),
    "::/0": ("2001:db8::/126",),
}


@dataclass
class Member:
    """A pod with one interface."""

    namespace: str
    number: int
    labels: dict
    ports: list = field(default_factory=list)

    @property
    def name(self):
        return f"pod{self.number}"

    @property
    def addresses(self):
        return [f"192.0.2.{self.number}", f"2001:db8::{self.number}"]

    @property
    def cidrs(self):
        return [f"{self.addresses[0]}/24", f"{self.addresses[1]}/64"]

    def pod(self, node="node1"):
        spec = {
            "nodeName": node,
            "containers": [{"name": "main", "image": "busybox:1", "ports": self.ports}],
            "resourceClaims": [{"name": "nic", "resourceClaimName": self.name}],
        }
        metadata = {"name": self.name, "namespace": self.namespace, "labels": self.labels}
        return {"kind": "Pod", "metadata": metadata, "spec": spec}

    def claim(self, device_class=NETWORK):
        request = {"name": "nic", "exactly": {"deviceClassName": device_class}}
        metadata = {"name": self.name, "namespace": self.namespace}
        spec = {"devices": {"requests": [request]}}
        return {"kind": "ResourceClaim", "metadata": metadata, "spec": spec}

    def claim_status(self, pod_uid, node="node1", device="nic0", **share):
        where = {"driver": "dra.net", "pool": node, "device": device, **share}
        return {
            "allocation": {"devices": {"results": [{"request": "nic", **where}]}},
            "reservedFor": [{"resource": "pods", "name": self.name, "uid": pod_uid}],
            "devices": [where | {"networkData": {"interfaceName": "net1", "ips": self.cidrs}}],
        }


class World:
    def __init__(self, seed, namespaces=("red", "green"), pods=6):
        self.chance = random.Random(seed)
        self.namespaces = {name: self.labels() for name in namespaces}
        self.members = [
            Member(namespaces[number % len(namespaces)], number, self.labels(), self._pod_ports())
            for number in range(1, pods + 1)
        ]
        self.policies = {}

    def labels(self):
        pick = self.chance
        return {key: pick.choice(values) for key, values in LABELS.items() if pick.random() < 0.8}

    def _pod_ports(self):
        pick = self.chance
        names = pick.sample(["http", "dns"], pick.randint(0, 2))
        return [
            {"name": name, "containerPort": number, "protocol": pick.choice(PROTOCOLS[:2])}
            for name, number in zip(names, pick.sample(PORTS, 2), strict=False)
        ]

    def _some(self, make, most):
        return [make() for _ in range(self.chance.randint(0, most))]

    def _maybe(self, **fields):
        return {key: value for key, value in fields.items() if self.chance.random() < 0.8}

    def _selector(self):
        pick = self.chance
        key = pick.choice(list(LABELS))
        values = pick.sample([*LABELS[key], "nobody"], pick.randint(1, 2))
        return pick.choice(
            [
                {},
                {"matchLabels": {key: values[0]}},
                {"matchLabels": self.labels()},
                {"matchExpressions": [{"key": key, "operator": "In", "values": values}]},
                {"matchExpressions": [{"key": key, "operator": "NotIn", "values": values}]},
                {"matchExpressions": [{"key": key, "operator": "Exists"}]},
                {"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]},
            ]
        )

    def _peer(self):
        pick = self.chance
        cidr = pick.choice(list(BLOCKS))
        holes = pick.sample(BLOCKS[cidr], pick.randint(0, len(BLOCKS[cidr])))
        return pick.choice(
            [
                {"podSelector": self._selector()},
                {"namespaceSelector": self._selector()},
                {"podSelector": self._selector(), "namespaceSelector": self._selector()},
                {"ipBlock": {"cidr": cidr, "except": holes}},
            ]
        )

    def _port(self):
        pick = self.chance
        number = pick.choice(PORTS)
        forms = [
            {},
            {"port": number},
            {"port": number, "endPort": number + pick.choice([0, 1, 400])},
        ]
        forms += [{"port": "http"}, {"port": "dns"}]
        return pick.choice(forms) | self._maybe(protocol=pick.choice(PROTOCOLS))

    def _rules(self, peers_key):
        def rule():
            return self._maybe(
                ports=self._some(self._port, 2), **{peers_key: self._some(self._peer, 2)}
            )

        return self._some(rule, 3)

    def put_policy(self):
        """Make a policy, or change one. Returns its manifest."""
        pick = self.chance
        namespace, name = pick.choice(list(self.namespaces)), f"policy{pick.randint(1, 2)}"
        spec = {"podSelector": self._selector()}
        spec |= self._maybe(ingress=self._rules("from"), egress=self._rules("to"))
        if types := pick.choice([None, None, ["Ingress"], ["Egress"], ["Ingress", "Egress"]]):
            spec["policyTypes"] = types
        networks = pick.choice([NETWORK, f"other, {NETWORK}", f"default/{NETWORK}", "other"])
        self.policies[namespace, name] = policy(name, networks, spec, namespace=namespace)
        return self.policies[namespace, name]

    def connections(self):
        """Each as sender, receiver, 0 for IPv4 or 1 for IPv6, protocol and port."""
        return [
            (sender, receiver, family, protocol, port)
            for sender in self.members
            for receiver in self.members
            if sender is not receiver
            for family in (0, 1)
            for protocol in PROTOCOLS
            for port in PORTS
        ]

    def allows(self, sender, receiver, family, protocol, port):
        def lets(pod, other, kind, rules_key, peers_key):
            isolating = [item for item in self.policies.values() if _isolates(item, pod, kind)]
            return not isolating or any(
                self._has_peer(rule.get(peers_key), pod.namespace, other, other.addresses[family])
                and _has_port(rule.get("ports"), receiver, protocol, port)
                for item in isolating
                for rule in item["spec"].get(rules_key, [])
            )

        may_send = lets(sender, receiver, "Egress", "egress", "to")
        return may_send and lets(receiver, sender, "Ingress", "ingress", "from")

    def _has_peer(self, peers, own_namespace, other, address):
        def is_in(cidr):
            return ipaddress.ip_address(address) in ipaddress.ip_network(cidr)

        def has(peer):
            if block := peer.get("ipBlock"):
                return is_in(block["cidr"]) and not any(map(is_in, block["except"]))
            if "namespaceSelector" in peer:
                is_near = _selects(peer["namespaceSelector"], self.namespaces[other.namespace])
            else:
                is_near = other.namespace == own_namespace
            return is_near and _selects(peer.get("podSelector", {}), other.labels)

        return not peers or any(map(has, peers))


def _isolates(manifest, pod, kind):
    meta, spec = manifest["metadata"], manifest["spec"]
    kinds = spec.get("policyTypes") or ["Ingress", *(["Egress"] if spec.get("egress") else [])]
    is_for_pod = meta["namespace"] == pod.namespace and _selects(spec["podSelector"], pod.labels)
    return is_for_pod and NETWORK in meta["annotations"][POLICY_FOR] and kind in kinds


def _selects(selector, labels):
    for key, value in selector.get("matchLabels", {}).items():
        if labels.get(key) != value:
            return False
    for term in selector.get("matchExpressions", []):
        is_met = (
            labels.get(term["key"]) in term["values"] if "values" in term else term["key"] in labels
        )
        if is_met != (term["operator"] in ("In", "Exists")):
            return False
    return True


def _has_port(entries, receiver, protocol, port):
    def has(entry):
        if entry.get("protocol", "TCP") != protocol:
            return False
        if isinstance(entry.get("port"), str):
            return {
                "name": entry["port"],
                "containerPort": port,
                "protocol": protocol,
            } in receiver.ports
        return "port" not in entry or entry["port"] <= port <= entry.get("endPort", entry["port"])

    return not entries or any(map(has, entries))
