"""Records what the real kubelet and containerd ask of the plugin, in each of a few stories.

    sudo .venv/bin/python -m tests.recordings.record {1.7,2.3} [STORY...]

It rewrites containerd-VERSION.txt beside this file. A story takes a minute, as it ends only when
the kubelet's garbage collector has removed its sandboxes.
"""

import json
import sys
from pathlib import Path

from nicbus_lab import containerd2
from nicbus_lab.cluster import Cluster
from nicbus_lab.driver import Driver
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import kill_task
from tests.support.record import CALLS, RECORD, note
from tests.support.stage import Stage

FLAGS = ("--link-ready-timeout=2m", "--reconcile-interval=1s")
HEADER = """\
# Kubelet 1.34 and containerd {version}, by `python -m tests.recordings.record {version}`.
# "> " is what the story did. a#2 is pod a's second sandbox. After it come the fields that the
# runtime had set, and in Synchronize the states of the containers that it listed.
"""


class Story:
    """Acts on the cluster, and notes each act among the calls. Its pods share one claim."""

    def __init__(self, stage, driver, nic):
        self.stage, self.driver, self.node, self.nic = stage, driver, stage.node, nic
        self.claim = stage.cluster.claim(nic, {"interface": {"name": "net1"}}, name="nic")
        self.actors = {}
        self.node.write(CALLS, "")

    def act(self, text):
        note(self.node.path(CALLS), act=text)

    def create(self, pod):
        self.act(f"create {pod}")
        self.actors[pod] = self.stage.cast(self.claim, self.nic, {}, name=pod, listed=False)

    def wait_running(self, pod, starts=1):
        self.actors[pod].wait_starts(starts)
        self.actors[pod].pod.wait_running()
        self.act(f"see {pod} run")

    def start(self, pod):
        self.create(pod)
        self.wait_running(pod)

    def delete(self, pod, force=False):
        self.act(f"{'force-delete' if force else 'delete'} {pod}")
        self.actors[pod].pod.delete(force=force)

    def kill(self, pod, container=""):
        starts = len(self.actors[pod].starts())
        self.act(f"kill-{'container' if container else 'sandbox'} {pod}")
        kill_task(self.node, self.actors[pod].pod.task(container).id)
        self.wait_running(pod, starts + 1)

    def restart(self, name, verb="restart"):
        self.act(f"{verb} {name}")
        synchronized = self._count("Synchronize")
        (self.driver if name == "plugin" else self.node).restart(name)
        if name != "kubelet":
            wait_for(lambda: self._count("Synchronize") > synchronized)
        self.driver.wait_ready()

    def wait_line(self, start, end=""):
        wait_for(lambda: any(x.startswith(start) and x.endswith(end) for x in self.lines()))

    def end(self):
        def sandboxes():
            listed = self.node.run("ctr", "-n", "k8s.io", "containers", "list", "-q")
            return listed.split()

        self.claim.delete()
        wait_for(sandboxes, "garbage collection", until=lambda left: not left, timeout_s=180)
        self.stage.wait_reconciled()  # The runtime's last call follows its removal.
        return self.lines()

    def _count(self, call):
        return sum(line.startswith(call) for line in self.lines())

    def lines(self):
        entries = list(map(json.loads, self.node.path(CALLS).read_text().splitlines()))
        answers = {one["id"]: "ok" if one["ok"] else "refused" for one in entries if "ok" in one}
        ids = {pod: [] for pod in self.actors}

        def show(sandbox):
            known = ids[sandbox["pod"]]
            known += [] if sandbox["id"] in known else [sandbox["id"]]
            number = known.index(sandbox["id"]) + 1
            return " ".join([f"{sandbox['pod']}#{number}", *sandbox["facts"]])

        lines = []
        for entry in entries:
            ours = sorted(show(one) for one in entry.get("sandboxes", ()) if one["pod"] in ids)
            if "act" in entry:
                lines.append(f"> {entry['act']}")
            elif subjects := entry.get("claims", ours):
                answer = answers.get(entry["id"], "unanswered")
                lines.append(f"{entry['call']} {', '.join(subjects)} -> {answer}")
        return lines


def normal_life(story):
    story.start("a")
    story.kill("a", "main")
    story.delete("a")


def refused_sandbox(story):
    with story.stage.sandboxes_held():
        story.create("a")
        story.stage.wait_sandboxes(1)
        story.driver.kill("netagent")
    story.wait_line("RunPodSandbox", "refused")
    story.driver.start("netagent")
    story.wait_running("a")
    story.delete("a")


def refused_container(story):
    cable = story.node.nics[story.nic]
    with story.stage.sandboxes_held():
        story.create("a")
        story.stage.wait_sandboxes(1)
        cable.set_carrier(False)
    story.wait_line("CreateContainer", "refused")
    cable.set_carrier(True)
    story.wait_running("a")
    story.delete("a")


def dead_sandbox(story):
    story.start("a")
    story.kill("a")
    story.delete("a")


def forced_deletion(story):
    story.start("a")
    story.delete("a", force=True)


def reused_claim(story):
    story.start("a")
    story.create("b")
    story.wait_line("RunPodSandbox b", "refused")
    story.delete("a")
    story.wait_running("b")
    story.delete("b")


def containerd_restart(story):
    story.start("a")
    story.restart("containerd")
    story.kill("a", "main")
    story.delete("a")


def kubelet_restart(story):
    story.start("a")
    story.restart("kubelet")
    story.kill("a")
    story.delete("a")


def plugin_restart(story):
    story.start("a")
    story.kill("a")
    story.restart("plugin")
    story.delete("a")


def containerd_upgrade(story):
    """The last, as it leaves the node with containerd 2.3."""
    story.start("a")
    story.node.commands["containerd"][0] = str(containerd2.require())
    story.restart("containerd", "upgrade")
    story.kill("a", "main")
    story.delete("a")


STORIES = (
    normal_life,
    refused_sandbox,
    refused_container,
    dead_sandbox,
    forced_deletion,
    reused_claim,
    containerd_restart,
    kubelet_restart,
    plugin_restart,
)


def record(version, names):
    path = Path(__file__).with_name(f"containerd-{version}.txt")
    told = {}
    for text in path.read_text().split("\n== ")[1:] if names else ():
        name, *told[name] = text.splitlines()
    plays = [*STORIES, containerd_upgrade] if version == "1.7" else STORIES
    if unknown := set(names) - {play.__name__ for play in plays}:
        sys.exit(f"containerd {version} has no story {', '.join(sorted(unknown))}")
    with Cluster(sync_frequency_s=3, containerd2=version == "2.3", start_guard=False) as cluster:
        (node,) = cluster.nodes
        driver = Driver(node, *FLAGS, "--unlisted-claims=allow", command=RECORD).start()
        nic = Stage(cluster, node).add_nic()
        for play in plays:
            if play.__name__ in names or not names:
                print(play.__name__, flush=True)
                story = Story(Stage(cluster, node), driver, nic)
                play(story)
                told[play.__name__] = story.end()
    texts = ("\n".join(["", f"== {name}", *lines, ""]) for name, lines in told.items())
    path.write_text(HEADER.format(version=version) + "".join(texts))


if __name__ == "__main__":
    if sys.argv[1:2] not in (["1.7"], ["2.3"]):
        sys.exit(__doc__)
    record(sys.argv[1], sys.argv[2:])
