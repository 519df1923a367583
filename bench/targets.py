"""The rows of the main table, in its order, with the aims and limits that `--check` judges.

The scenarios add rows of detail, some with limits of their own, which are judged too.
"""

from bench.table import CNI, PEER, Measure, Target

AS_PEER = Target(1, of=PEER)
SOON = Target(3)


def _first_instruction(what: str, peer: str) -> Measure:
    return Measure(
        f"Binding to first instruction, {what}", "ms", Target(0, 30, peer, is_difference=True)
    )


ONE_NIC = Measure("Driver time, 1 NIC", "ms", Target(0.5, 0.8, PEER), (50, 99))
EIGHT_NICS = Measure("Driver time, 8 NICs", "ms", Target(0.8, 0.95, PEER))
CHILD = Measure("Driver time, macvlan from a pool", "ms", Target(0.7, 1, CNI))
NO_CLAIM = Measure("Driver time, no claim", "ms", Target(2, of=PEER))
ONE_NIC_START = _first_instruction("1 NIC", PEER)
ONE_NIC_START_NO_VOLUME = _first_instruction("1 NIC, no volume", PEER)
CHILD_START = _first_instruction("macvlan", CNI)
CHILD_START_NO_VOLUME = _first_instruction("macvlan, no volume", CNI)
BURST = Measure("110 pods at once", "s", Target(0.95, 1, PEER))
BURST_CPU = Measure("The driver's CPU in that burst", "s", Target(0.8, 1, PEER))
TURNOVER = Measure("Pod deleted until the next runs on its NIC", "s", AS_PEER)
DEVICE_BACK = Measure("Missing device returns until its pod runs", "s", SOON)
DRIVER_BACK = Measure("Killed driver restarts until a waiting pod runs", "s", SOON)
START = Measure("Start until registered and published", "s", AS_PEER)
NEW_LINK = Measure("New link until published", "ms", AS_PEER)
API_WRITES = Measure("API writes per pod", "", AS_PEER)
IDLE_CPU = Measure("Idle CPU, of one core", "%", Target(1, 1.5, PEER))
IDLE_MEMORY = Measure("Idle memory, after a scrape", "MiB", Target(120, 150))
KEPT_AFTER_ROUTES = Measure("Memory kept after a NIC with 100,000 routes", "MiB", Target(10, 20))
KEPT_AFTER_PODS = Measure("Memory kept after 1,100 pods", "MiB", Target(10, 20))

MAIN = (
    *(ONE_NIC, EIGHT_NICS, CHILD, NO_CLAIM),
    *(ONE_NIC_START, ONE_NIC_START_NO_VOLUME, CHILD_START, CHILD_START_NO_VOLUME),
    *(BURST, BURST_CPU, TURNOVER, DEVICE_BACK, DRIVER_BACK, START, NEW_LINK, API_WRITES),
    *(IDLE_CPU, IDLE_MEMORY, KEPT_AFTER_ROUTES, KEPT_AFTER_PODS),
)
