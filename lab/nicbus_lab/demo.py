"""Show nicbus on a throwaway cluster: two pods get NICs and names, and a third is refused."""

import argparse
import json
import sys
import textwrap
import time

from nicbus_lab import dns, services
from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.controller import Controller
from nicbus_lab.driver import Driver
from nicbus_lab.errors import LabError
from nicbus_lab.lab import check_machine
from nicbus_lab.narrator import Narrator
from nicbus_lab.network import UPLINK
from nicbus_lab.signals import interruptible
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import DRIVER, Pod

NICS = {"data0": "198.51.100.10/24", "data1": "203.0.113.10/24", "data2": ""}
PODS = {"left": ("data0", "192.0.2.1"), "right": ("data1", "192.0.2.2")}
# An address with no prefix length, and an MTU that is no number.
BAD_CONFIG = {"interface": {"addresses": ["192.0.2.3"], "mtu": "jumbo"}}


class Demo:
    def __init__(self, cluster: Cluster, tell: Narrator) -> None:
        self.cluster, self.node, self.tell = cluster, cluster.nodes[0], tell
        self.pods: list[Pod] = []
        self.before: dict[str, Object] = {}

    def run(self) -> None:
        self.publish()
        self.claim()
        self.ping()
        self.find_by_name()
        self.fail()
        self.restore()

    def show_node(self) -> None:
        links = [name for name in self.node.links() if name in (UPLINK, *NICS)]
        shown = (" ".join([name, *self.node.addresses(name)]) for name in links)
        self.tell.fact(f"The node has: {', '.join(shown)}")

    def publish(self) -> None:
        self.tell.chapter("The node gets three NICs, and nicbus publishes them")
        for name, address in NICS.items():
            self.node.add_nic(name, *address.split())
        self.before = {name: self.node.dump(name) for name in NICS}
        self.show_node()
        self.tell.step("running `nicbus controller`, and `nicbus up`: the bus and four services")
        Controller(self.cluster).start(wait=False)
        Driver(self.node).up()
        devices = self.cluster.wait_published(*NICS)
        for entry in self.cluster.slices():
            self.tell.fact(f"ResourceSlice {entry['metadata']['name']} offers:")
        for name, device in sorted(devices.items()):
            mac, mtu = (_attribute(device, key) for key in ("mac", "mtu"))
            self.tell.fact(f"  {name}  mac {mac}  mtu {mtu}")
        self.tell.fact("It leaves out the uplink, which is the node's own.")

    def claim(self) -> None:
        self.tell.chapter("Two pods claim a NIC each, as net1 with an MTU of 9000")
        for name, (link, address) in PODS.items():
            interface = {"name": "net1", "addresses": [f"{address}/24"], "mtu": 9000}
            claim = self.cluster.claim(link, {"interface": interface}, name=f"{name}-nic")
            self.pods.append(self.cluster.pod(claim, name=name, hostname=name, subdomain="pair"))
        for pod in self.pods:
            self.tell.step(f"waiting for pod {pod.name}, which claims {PODS[pod.name][0]}")
            pod.wait_running()
            self.run_in(pod, "ip -4 address show net1")
        self.show_node()

    def run_in(self, pod: Pod, command: str) -> None:
        self.tell.command(pod.name, command, pod.exec(*command.split()).split("\n\n")[0])

    def ping(self) -> None:
        self.tell.chapter("They ping each other over those NICs")
        for pod, other in zip(self.pods, reversed(self.pods), strict=True):
            self.run_in(pod, f"ping -c 1 -W 5 -I net1 {PODS[other.name][1]}")

    def find_by_name(self) -> None:
        self.tell.chapter("A Service gives them names on that network")
        manifest = services.service("pair", DRIVER, "app=pair")
        self.tell.fact(json.dumps(manifest["metadata"]))
        for pod in self.pods:
            self.cluster.api.patch("Pod", pod.name, {"metadata": {"labels": {"app": "pair"}}})
        self.cluster.api.create(manifest)
        self.tell.step("starting CoreDNS, and waiting for the name right.pair")
        dns.start(self.cluster.control_plane)
        wait_for(lambda: self.pods[0].can_ping("right.pair"), "the name right.pair")
        self.run_in(self.pods[0], "ping -c 1 -W 5 right.pair")

    def fail(self) -> None:
        self.tell.chapter("A third claim has mistakes in its config")
        self.tell.fact(json.dumps(BAD_CONFIG))
        claim = self.cluster.claim("data2", BAD_CONFIG, name="mistaken-nic")
        self.pods.append(pod := self.cluster.pod(claim, name="mistaken"))
        self.tell.step("waiting for the claim's Event")
        event = claim.wait_event("ClaimPrepareFailed")
        self.tell.fact(f"{event['type']} {event['reason']} on ResourceClaim {claim.name}:")
        self.tell.fact(textwrap.indent(textwrap.fill(event["message"], 90), "  "))
        if pod.has_started():
            raise LabError(f"pod {pod.name} started without its NIC")
        self.tell.fact(f"Pod {pod.name} stays {pod.status()['phase']}.")

    def restore(self) -> None:
        self.tell.chapter("The pods go, and the NICs come back")
        self.tell.step("deleting the three pods")
        for pod in self.pods:
            pod.delete(wait=False)
        for pod in self.pods:
            pod.wait_gone()
        self.show_node()
        for name, before in self.before.items():
            after = self.node.dump(name)
            if changed := [part for part in before if after[part] != before[part]]:
                raise LabError(f"{name} came back with other {', '.join(changed)} settings")
            self.tell.fact(f"{name} is as it was: link, addresses, routes, offloads and sysctls.")


def _attribute(device: Object, name: str) -> object:
    return next(iter(device["attributes"][f"{DRIVER}/{name}"].values()))


def perform(tell: Narrator) -> None:
    tell.chapter("A real one-node Kubernetes starts, in throwaway namespaces")
    with Cluster(sync_frequency_s=3, progress=tell.step) as cluster:
        tell.command("node", "kubectl get nodes", cluster.kubectl("get", "nodes"))
        try:
            Demo(cluster, tell).run()
        except LabError:
            # The log goes with the lab.
            if driver := cluster.nodes[0].driver:
                tell.command("node", "nicbus up", driver["up"].output()[-6000:])
            raise
        tell.chapter("The cluster is removed")


def main(argv: list[str]) -> int:
    argparse.ArgumentParser(prog="nicbus demo", description=__doc__).parse_args(argv)
    started = time.monotonic()
    with interruptible(), Narrator() as tell:
        try:
            check_machine()
            perform(tell)
        except KeyboardInterrupt:
            tell.chapter("Interrupted")
            tell.fact("The cluster has been removed.")
            return 130
        except LabError as error:
            tell.end_step()
            print(f"nicbus demo: {error}", file=sys.stderr)
            return 1
        tell.fact(f"Done in {time.monotonic() - started:.0f} s. To try your own: `nicbus lab up`.")
    return 0
