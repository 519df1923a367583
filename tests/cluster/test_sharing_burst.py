"""A full node's worth of pods at once."""

from pathlib import Path

import pytest
import yaml

from nicbus.kube.quantity import parse_quantity
from nicbus_lab.workloads import tasks
from tests.support import PARTS, Driver, opaque, request, wait_for

PODS = 110
VALUES = Path(__file__).parents[2] / "k8s/nicbus/values.yaml"
NETWORKS = {"shared0": "192.0.2.0/24", "shared1": "198.51.100.0/24"}


def shipped_bytes(part):
    """The chart's limit for a container or, where it sets none, its request."""
    resources = yaml.safe_load(VALUES.read_text())["containerResources"][part]
    return parse_quantity(resources.get("limits", resources["requests"])["memory"])


def own_bytes(process):
    """What a memory limit can't reclaim. Mapped files can be read again."""
    rows = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return 1024 * sum(int(row.split()[1]) for row in rows if row.startswith(("RssAnon", "RssSh")))


@pytest.mark.alone
@pytest.mark.timeout(900)
def test_110_pods_with_two_nics_each_all_start_within_the_charts_memory(make_cluster):
    cluster = make_cluster()  # Ending it is quicker than deleting the pods.
    [node] = cluster.nodes
    node.add_nics(list(NETWORKS))
    driver = Driver(node, '--share=attributes["dra.net/ifName"].StringValue.startsWith("shared")')
    driver.start()
    cluster.wait_published(*NETWORKS)
    template = cluster.claim_devices(
        [request(link, link) for link in NETWORKS],
        [opaque({"ipam": {"ranges": [{"subnet": net}]}}, link) for link, net in NETWORKS.items()],
        template=True,
    )
    peaks = dict.fromkeys(PARTS, 0)

    def running():
        for part in PARTS:
            peaks[part] = max(peaks[part], own_bytes(driver[part]))
        return sum(1 for task in tasks(node) if task.container)

    pods = [cluster.pod(template) for _ in range(PODS)]

    wait_for(running, "every container", until=lambda count: count == PODS, timeout_s=600)
    print({part: f"{size / 2**20:.0f} MiB" for part, size in peaks.items()})
    assert [part for part in PARTS if peaks[part] > shipped_bytes(part)] == []
    shown = node.sh("ip -all netns exec ip -4 -oneline address show scope global")
    given = [row.split()[3] for row in shown.splitlines() if " shared" in row]
    assert len(set(given)) == len(given) == 2 * len(pods)
    assert all(map(driver.is_running, PARTS))
    assert cluster.api.list("Event", fields="reason=NetworkDeviceAttachedLate") == []
