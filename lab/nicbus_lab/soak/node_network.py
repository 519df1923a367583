"""The node's own routes, and a claim that would take any link that the slots do not use."""

from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.network import GATEWAY, UPLINK, UPLINK_NETWORK
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import DRIVER, request

# The kernel deletes the default route if this link leaves, though the route is the uplink's.
SOURCE_LINK, SOURCE = "src0", f"{UPLINK_NETWORK}.77"
_NAME = f'device.attributes["{DRIVER}"].ifName'
_NOT_A_SLOTS = f'has({_NAME}) && !{_NAME}.matches("^(data|shared|bridge)")'


class NodeNetwork:
    """Make it before the driver starts."""

    def __init__(self, cluster: Cluster) -> None:
        self._node = node = cluster.nodes[0]
        node.add_nic(SOURCE_LINK, f"{SOURCE}/32", bridge=None)
        node.ip(f"route replace default via {GATEWAY} dev {UPLINK} src {SOURCE}")
        self._routes = self._read_routes()
        anything = request(None, selectors=[{"cel": {"expression": _NOT_A_SLOTS}}])
        self._claim = cluster.claim_devices([anything], name="catch-all")
        # The chart's policy refuses it until the API server's cache has the claim.
        self._pod = wait_for(lambda: cluster.pod(self._claim, name="catch-all"), "its admission")

    def lost_routes(self) -> list[Object]:
        now = self._read_routes()
        return [route for route in self._routes if route not in now]

    def end_catch_all(self) -> list[str]:
        """Delete the claim and its pod. Gives the devices that it had been allocated."""
        allocation = self._claim.status().get("allocation", {})
        self._pod.delete(wait=False)
        self._claim.delete(wait=False)
        return [result["device"] for result in allocation.get("devices", {}).get("results", ())]

    def _read_routes(self) -> list[Object]:
        routes = self._node.ip_json("-4 route show table all")
        own = (route for route in routes if route.get("dev") in (UPLINK, SOURCE_LINK))
        return [{key: route[key] for key in route if key != "flags"} for route in own]
