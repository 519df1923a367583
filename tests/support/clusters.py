"""Real clusters. Each xdist worker starts one and reuses it; a test gets its own namespace."""

import itertools
import warnings
from contextlib import ExitStack

import pytest

from nicbus_lab.cluster import Cluster
from nicbus_lab.errors import LabError
from tests.support import Driver, tidy

SYNC_FREQUENCY_S = 3


def pytest_addoption(parser):
    parser.addoption("--containerd2", action="store_true", help="give `cluster` containerd 2")


class Reused:
    """A cluster that is tidied after each test, or replaced if that fails."""

    def __init__(self, nodes, **options):
        self._nodes, self._options = nodes, {"sync_frequency_s": SYNC_FREQUENCY_S, **options}
        self._cluster = None
        self._serials = itertools.count(1)

    def lend(self, show_logs):
        if not self._cluster:
            self._cluster = Cluster(nodes=self._nodes, **self._options)
        cluster = self._cluster
        cluster.use_namespace(f"test{next(self._serials)}")
        before = tidy.Baseline(cluster)
        show_logs(cluster)
        yield cluster
        try:
            before.restore()
        except (LabError, OSError) as error:
            warnings.warn(f"replacing a cluster that could not be tidied: {error}", stacklevel=1)
            self.close()

    def close(self):
        if self._cluster:
            self._cluster.close()
        self._cluster = None


@pytest.fixture(scope="session")
def reused_clusters(pytestconfig):
    by_size = {0: Reused(0), 1: Reused(1, containerd2=pytestconfig.option.containerd2)}
    yield by_size
    for reused in by_size.values():
        reused.close()


@pytest.fixture
def cluster(reused_clusters, show_logs):
    yield from reused_clusters[1].lend(show_logs)


@pytest.fixture
def control_plane(reused_clusters, show_logs):
    """A cluster of etcd and the API server alone. Its `add_host()` nodes can reach the API."""
    yield from reused_clusters[0].lend(show_logs)


@pytest.fixture
def make_cluster(show_logs):
    """Start a cluster for this test alone, with `Cluster`'s options."""
    with ExitStack() as stack:

        def make(**options):
            options.setdefault("sync_frequency_s", SYNC_FREQUENCY_S)
            made = stack.enter_context(Cluster(**options))
            show_logs(made)
            return made

        yield make


@pytest.fixture
def node(cluster):
    return cluster.nodes[0]


@pytest.fixture
def node2(cluster):
    """A second kubelet, for this test only."""
    return cluster.add_node()


@pytest.fixture
def driver(node):
    """nicbus on the node, ready, as five processes."""
    return Driver(node).start()
