"""All of netagent's kernel protocols in one object."""

from tests.sim.kernel.children import Children
from tests.sim.kernel.filters import Filters
from tests.sim.kernel.host_probes import HostProbes
from tests.sim.kernel.mover import Mover
from tests.sim.kernel.namespaces import Namespaces
from tests.sim.kernel.pinger import Pinger
from tests.sim.kernel.pod_links import PodLinks


class Calls(Namespaces, Mover, PodLinks, Children, Filters, HostProbes, Pinger):
    pass
