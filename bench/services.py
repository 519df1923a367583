"""Services on claimed networks: how soon a dead link is out of DNS, and the cost of many pods."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from ipaddress import ip_address

from bench.meters import cpu_s, pss_mib
from nicbus_lab import services, workloads
from nicbus_lab.cluster import Cluster
from nicbus_lab.controller import Controller
from nicbus_lab.driver import Driver
from nicbus_lab.errors import TimedOut
from nicbus_lab.wait import wait_for

NETWORK, PODS_PER_NODE = "storage", 10
FIRST_ADDRESS = ip_address("10.80.0.1")
WRITES = "nicbus_controller_endpointslice_writes_total"
LIMIT_S = 120
# After a loss of carrier, nicbus takes the next for a flap until the link has been well this long.
RECOVERY_S = 10.0


def seconds_until(is_done: Callable[[], object], began: float) -> float:
    while not is_done():
        if time.monotonic() - began > LIMIT_S:
            raise TimedOut(f"waited {LIMIT_S} s for the EndpointSlices")
        time.sleep(0.01)
    return time.monotonic() - began


def writes_by(controller: Controller) -> int:
    return int(sum(value for name, value in controller.metrics().items() if WRITES in name))


def row(title: str, figure: str) -> None:
    print(f"| {title} | {figure} |", flush=True)


def spread(times: list[float]) -> str:
    return f"median {statistics.median(times):.2f} s, slowest of {len(times)} {max(times):.2f} s"


def time_carrier_losses(losses: int) -> None:
    with Cluster(sync_frequency_s=3) as cluster:
        node, api = cluster.nodes[0], cluster.api
        nic = node.add_nic("data0")
        Controller(cluster).start(wait=False)
        Driver(node).start()
        api.create(services.service("web", workloads.DRIVER, "!other"))
        cluster.start_pod(cluster.claim("data0", {"interface": {"addresses": ["192.0.2.5/24"]}}))
        times = []
        for loss in range(losses):
            wait_for(lambda: services.readiness_of(api, "web")["192.0.2.5"])
            time.sleep(RECOVERY_S + 0.5 if loss else 2)  # The kernel spaces link events by 1 s.
            began = time.monotonic()
            nic.set_carrier(False)
            times.append(
                seconds_until(lambda: not services.readiness_of(api, "web")["192.0.2.5"], began)
            )
            nic.set_carrier(True)
        row("From loss of carrier to an unready endpoint (target 1 s)", spread(times))


def device_of(number: int, fault: str = "") -> dict[str, object]:
    node = f"invented{number // PODS_PER_NODE}"
    return services.device_status(node, [f"{FIRST_ADDRESS + number}/16"], fault=fault)


def invent_pods(cluster: Cluster, count: int) -> None:
    api = cluster.api
    api.create(workloads.device_class(NETWORK))
    for number in range(count):
        device = device_of(number)
        if number % PODS_PER_NODE == 0:
            spec = {"podCIDRs": ["198.19.0.0/16"]}
            api.create({"kind": "Node", "metadata": {"name": device["pool"]}, "spec": spec})
        name, labels = f"web-{number}", {"app": "web"}
        manifests = services.invented_pod(
            name, NETWORK, [device], labels=labels, hostname=name, subdomain="web"
        )
        services.create_invented(api, *manifests)


def time_many_endpoints(count: int) -> None:
    with Cluster(nodes=0) as cluster:
        api = cluster.api
        invent_pods(cluster, count)
        controller = Controller(cluster).start()
        pids = [controller.process.pid]
        before_mib = pss_mib(pids)

        began = time.monotonic()
        api.create(services.service("web", NETWORK, "app=web", ports=[{"port": 80}]))
        # One slice for each hundred, and an empty one for IPv6.
        took_s = seconds_until(lambda: writes_by(controller) > -(-count // 100), began)
        if len(services.endpoints_of(api, "web")) != count:
            raise TimedOut("the slices lack some of the pods")
        row(f"From a new Service to its {count} endpoints", f"{took_s:.2f} s")
        row("Writes for that", str(writes := writes_by(controller)))

        times, before_s = [], cpu_s(pids)
        numbers = range(0, count, max(count // 10, 1))
        for done, number in enumerate(numbers):
            began, status = time.monotonic(), {"devices": [device_of(number, "NoCarrier")]}
            api.patch("ResourceClaim", f"web-{number}", {"status": status}, part="status")
            times.append(seconds_until(partial(_has_written, controller, writes + done + 1), began))
        row("From one pod's change to its write", spread(times))
        row("CPU for one pod's change", f"{(cpu_s(pids) - before_s) / len(times) * 1000:.0f} ms")
        after_mib = pss_mib(pids)
        if list(services.readiness_of(api, "web").values()).count(False) != len(times):
            raise TimedOut("the slices lack some of the changes")
        row("Writes for one pod's change", f"{(writes_by(controller) - writes) / len(times):g}")
        memory = f"{before_mib:.0f} MiB without the Service, {after_mib:.0f} MiB with it"
        row("The controller's memory", memory)


def _has_written(controller: Controller, writes: int) -> bool:
    return writes_by(controller) >= writes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--losses", type=int, default=5, help="of carrier, on a real node")
    parser.add_argument("--endpoints", type=int, default=5000, help="of invented pods")
    options = parser.parse_args()
    print("| Measure | Result |\n|---|---|")
    if options.losses:
        time_carrier_losses(options.losses)
    if options.endpoints:
        time_many_endpoints(options.endpoints)


if __name__ == "__main__":
    main()
