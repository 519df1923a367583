"""The link by which a pod's packets reach a device's network."""

from nicbus_netagent.journal.records import PodInterface
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire.port import Port


def pod_port(pod: Namespace, interface: PodInterface) -> Port:
    return Port(pod, interface.addressed.index, interface.mac)
