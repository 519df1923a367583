"""docs/guides/pools.md, block by block, and then a node that is retired."""

import re

from nicbus.kube.locks import OUR_LOCKS
from tests.support import NICBUS, Driver, wait_for
from tests.support.release import TOP
from tests.support.stage import SHARE, SHARED

GUIDE = (TOP / "docs/guides/pools.md").read_text()


def test_a_pool_is_grown_renumbered_and_retired_as_the_guide_says(cluster, node2, start_controller):
    api, shell = cluster.api, cluster.control_plane
    controller = start_controller(cluster, "--retired-node-grace=1s", wait=False)
    node2.add_nic(SHARED)
    Driver(node2, SHARE).start()
    blocks = iter(re.findall(r"```(\w+)\n(.*?)```", GUIDE, re.DOTALL))

    def nicbus(*args):
        return shell.attempt(*NICBUS, *args, "-n", api.namespace).stdout

    def follow(count):
        """Apply, type or expect the guide's next blocks."""
        for kind, text in (next(blocks) for _ in range(count)):
            if kind == "yaml":
                api.apply(text)
            elif kind == "sh":
                shell.run("sh", "-ec", text.replace("kubectl ", f"kubectl -n {api.namespace} "))
            else:
                command, shown = text.split("\n", 1)
                words = command.removeprefix("$ nicbus").split()
                wait_for(lambda words=words: nicbus(*words), until=shown.__eq__)

    def addresses():
        return [cluster.find_pod(f"db-{n}").wait_running().net.addresses("net1")[0] for n in (0, 1)]

    follow(2)
    assert re.search(r"1 of 2 pods.*pool is full.*db-0", nicbus("explain", "sts/db"), re.DOTALL)
    wait_for(lambda: api.events("DeviceClass", "storage", "PoolFull"))

    follow(1)  # Growing.
    grown = addresses()
    assert grown[0] == "192.0.2.10/24"

    follow(2)  # Renumbering.
    assert addresses() == grown
    assert re.findall(r"storage +(yes|no)$", nicbus("get", "claims"), re.MULTILINE) == ["yes"] * 2
    controller.stop()  # Pods start and end without it.
    follow(1)
    assert all(address.startswith("198.51.100.") for address in addresses())
    wait_for(lambda: nicbus("get", "pools"), until=lambda table: "Outside" not in table)

    controller.start(wait=False)
    follow(3)  # Retiring.
    assert next(blocks, None) is None

    pod = cluster.start_pod(
        cluster.claim(SHARED, {"ipam": {"ranges": [{"subnet": "203.0.113.0/24"}]}}, template=True)
    )
    node2.power_off()
    pod.delete(force=True)
    wait_for(lambda: re.search(rf"{node2.name} .* orphaned .* 203\.0\.113\.", nicbus("check")))
    cluster.remove(node2)
    wait_for(lambda: not api.list("IPAddress", labels=OUR_LOCKS))
