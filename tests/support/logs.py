"""Puts the tail of what each lab process wrote during a test into its failure report."""

import pytest

WATCHED = pytest.StashKey[list]()
# These write much and are seldom the cause.
SHORT_TAILS = {"etcd": 0, "kube-apiserver": 3, "kube-controller-manager": 3, "kube-scheduler": 5}
TAIL_LINES = 40
KUBELET_NOISE = ("cadvisor", "filesystem", "fs_info", "eviction_manager", "container_manager")


def _processes(lab):
    machines = getattr(lab, "machines", [lab])  # the guest stands alone
    return [(machine, process) for machine in machines for process in machine.processes]


@pytest.fixture
def show_logs(request):
    """`show_logs(lab)` has a failure report show what that lab's processes write from now on."""

    def watch(lab):
        starts = {process: len(process.output()) for _, process in _processes(lab)}
        request.node.stash.setdefault(WATCHED, []).append((lab, starts))

    return watch


def _tail(process, start):
    try:
        lines = process.output()[start:].splitlines()
    except OSError:
        return ""  # its machine has been removed
    if process.name == "kubelet":
        lines = [line for line in lines if not any(word in line for word in KUBELET_NOISE)]
    count = SHORT_TAILS.get(process.name, TAIL_LINES)
    return "\n".join(line[:600] for line in lines[max(len(lines) - count, 0) :])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    for lab, starts in item.stash.get(WATCHED, []) if report.failed else []:
        for machine, process in _processes(lab):
            if tail := _tail(process, starts.get(process, 0)):
                report.sections.append((f"{machine.name}: {process.name}", tail))
    return report
