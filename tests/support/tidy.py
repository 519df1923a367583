"""Brings a reused cluster back to how a test found it."""

import signal

from nicbus_lab import controller, workloads
from nicbus_lab.driver import Driver
from nicbus_lab.network import DATA_BRIDGE
from nicbus_lab.wait import wait_for

OWNERS = ("CronJob", "DaemonSet", "Deployment", "ReplicaSet", "StatefulSet", "Job")
PODS_GONE_TIMEOUT_S = 20


class Baseline:
    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        self.namespace = self.api.namespace
        self.hosts = list(cluster.hosts)
        self.daemons = {host: list(filter(host.is_running, host.daemons)) for host in self.hosts}
        self.links = {machine: set(machine.links()) for machine in cluster.machines}
        self.api.created.clear()

    def restore(self):
        self._heal()
        self._delete_pods()
        for host in [host for host in self.cluster.hosts if host not in self.hosts]:
            self.cluster.remove(host)
        for machine in self.cluster.machines:
            self._end_strangers(machine)
        for host in self.hosts:
            Driver(host).wipe()
            host.remove_nic(*host.nics)
        for machine in self.cluster.machines:
            self._reset_network(machine)
        self._delete_objects()
        for node in self.cluster.nodes:
            self.cluster.wait_schedulable(node)

    def _heal(self):
        for host in self.cluster.hosts:
            if not host.is_on:
                host.power_on()
            for process in host.processes:
                process.thaw()
            if hasattr(host, "daemons"):
                host.start(*self.daemons.get(host, host.commands))

    def _delete_pods(self):
        """The kubelet lets go of a pod only once a driver has unprepared its claims."""
        for kind in OWNERS:
            self.api.delete(kind, namespace=self.namespace)
        pods = self.api.list("Pod", "")
        for node in self.cluster.nodes:
            if node.driver and any(pod["spec"].get("nodeName") == node.name for pod in pods):
                node.driver.revive()
        for namespace in {pod["metadata"]["namespace"] for pod in pods}:
            self.api.delete("Pod", namespace=namespace, force=not self.cluster.nodes)
        wait_for(
            lambda: (
                [pod["metadata"]["name"] for pod in self.api.list("Pod", "")]
                + [task for node in self.cluster.nodes for task in workloads.tasks(node)]
            ),
            "the test's pods to go",
            until=lambda left: not left,
            timeout_s=PODS_GONE_TIMEOUT_S,
        )

    def _end_strangers(self, machine):
        own = [machine.daemons[name] for name in self.daemons.get(machine, ())]
        for process in machine.processes:
            if process not in own:
                process.signal_family(signal.SIGKILL)
                process.wait()
        machine.driver = None
        machine.processes[:] = own

    def _reset_network(self, machine):
        commands = [f"link delete {name}" for name in set(machine.links()) - self.links[machine]]
        if machine is self.cluster.switch:
            commands.append(f"address flush dev {DATA_BRIDGE} scope global")
            commands.append(f"neighbour flush dev {DATA_BRIDGE} nud all")
        for family in ("-4", "-6"):
            for rule in machine.ip_json(f"{family} rule"):
                if rule["priority"] not in (0, 32766, 32767):
                    machine.run("ip", family, "rule", "delete", "priority", rule["priority"])
        machine.attempt("ip", "-force", "-batch", "-", stdin="\n".join([*commands, ""]))
        machine.sh("ip -all netns delete; rm -f /run/*.leases")

    def _delete_objects(self):
        for kind, name, namespace in reversed(self.api.created):
            if kind != "Namespace":  # deleting one costs the API server a call for every kind
                self.api.delete(kind, name, namespace)
        for kind in ("ResourceClaimTemplate", "ResourceClaim"):
            self.api.delete(kind, namespace=self.namespace)
        self.api.delete("ResourceSlice")
        self.api.delete(*controller.LEASE)  # Or the next controller would wait for a dead one.
        self.api.delete("Event", namespace="default")
        for address in self.api.list("IPAddress"):
            if address["spec"]["parentRef"]["resource"] != "services":
                self.api.delete("IPAddress", address["metadata"]["name"])
        self.api.apply(workloads.device_class(workloads.DRIVER))
