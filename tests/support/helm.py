"""The chart, installed on a lab cluster by Helm."""

import json

from tests.support import CommandFailed
from tests.support import release as released
from tests.support.stage import SHARE

SYSTEM = "kube-system"


class Release:
    """What an operator types, as docs/guides/upgrade.md gives it."""

    def __init__(self, cluster, chart, image):
        self.cluster, self.chart, self.node = cluster, chart, cluster.nodes[0]
        self.values = cluster.folder / "values.json"
        values = {
            "image": {"repository": image.partition(":")[0], "pullPolicy": "Never"},
            "deviceClass": {"create": True},
            "args": {"filter": "true", "cloudProviderHint": "NONE"},
            "extraArgs": [SHARE],
        }
        self.values.write_text(json.dumps(values))

    def helm(self, *args):
        return self.cluster.control_plane.run("helm", "-n", SYSTEM, *args)

    def kubectl(self, *args):
        return self.cluster.kubectl("-n", SYSTEM, *args)

    def install(self, chart=None, *options):
        self.helm("install", "nicbus", chart or self.chart, "-f", self.values, *options)
        self.wait_rolled_out()

    def type(self, words, *options):
        """The documented command that has these words."""
        return self.cluster.control_plane.attempt(*released.documented(words), *options)

    def upgrade(self, *options):
        result = self.type("helm upgrade", *options)
        assert result.returncode == 0, result.stderr
        self.wait_rolled_out()

    def wait_rolled_out(self):
        try:
            self.kubectl("rollout", "status", "daemonset/nicbus", "--timeout=110s")
        except CommandFailed:
            print(self.kubectl("describe", "pod", "-l", "k8s-app=dranet"), self.logs())
            raise

    def pods(self):
        return self.cluster.api.list("Pod", SYSTEM, labels="k8s-app=dranet")

    @property
    def pod(self):
        (found,) = self.pods()
        return self.cluster.find_pod(found["metadata"]["name"], SYSTEM)

    def is_ready(self):
        return {c["type"]: c["status"] for c in self.pod.status()["conditions"]}["Ready"] == "True"

    def restarts(self):
        status = self.pod.status()
        return sum(
            c["restartCount"] for c in status["containerStatuses"] + status["initContainerStatuses"]
        )

    def logs(self):
        command = ("logs", "-l", "k8s-app=dranet", "--all-containers", "--tail=60")
        return self.cluster.control_plane.attempt("kubectl", "-n", SYSTEM, *command).stdout

    def exec_command(self, *args):
        return ("kubectl", "-n", SYSTEM, "exec", "daemonset/nicbus", "--", "nicbus", *args)

    def nicbus(self, *args):
        return self.cluster.control_plane.attempt(*self.exec_command(*args))
