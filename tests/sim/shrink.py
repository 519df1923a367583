"""Making a failed scenario smaller."""

from msgspec.structs import replace

from tests.sim.generate.one_node import POD_FAULTS
from tests.sim.scenario import Pod


def _without_pods(failing, start, stop):
    def moved(fault):
        if fault.kind not in POD_FAULTS:
            return fault
        if start <= fault.target < stop:
            return None
        return replace(fault, target=fault.target - (stop - start) * (fault.target >= stop))

    faults = tuple(filter(None, map(moved, failing.faults)))
    return replace(failing, pods=failing.pods[:start] + failing.pods[stop:], faults=faults)


def _plainer(pod):
    yield from (replace(pod, claims=(claim,)) for claim in pod.claims if len(pod.claims) > 1)
    for name in ("init_s", "end", "grace_s", "patience_s"):
        if getattr(pod, name) != (plain := getattr(Pod(0), name)):
            yield replace(pod, **{name: plain})


def shrink(failing, fails):
    """Drop pods, StatefulSets, policies, faults and traits for as long as `fails` holds."""

    def keep(smaller):
        nonlocal failing
        failing = smaller if fails(smaller) else failing
        return failing is smaller

    before = None
    while failing != before:
        before, size = failing, len(failing.pods)
        while size := size // 2:
            for stop in range(len(failing.pods), 0, -size):
                keep(_without_pods(failing, max(stop - size, 0), stop))
        for field in ("faults", "stateful_sets", "policies"):
            for n in reversed(range(len(getattr(failing, field)))):
                parts = getattr(failing, field)
                keep(replace(failing, **{field: parts[:n] + parts[n + 1 :]}))
        if len(failing.pods) > 8:  # Each try is slow, and the rest is what it takes.
            return failing
    for n in range(len(failing.pods)):
        while any(
            keep(replace(failing, pods=(*failing.pods[:n], other, *failing.pods[n + 1 :])))
            for other in _plainer(failing.pods[n])
        ):
            pass
    return failing
