"""Tells of the slices that Kubernetes leaves to a Service whose spec.selector was removed.

They are not nicbus's to delete. They can come only of an edit, so the Service is looked at after
each, which spares a watch on all the cluster's slices.
"""

from nicbus.kube.endpoints import SERVICE_NAME, Service, ServiceSlice, endpoint_slice_path
from nicbus.kube.pages import each
from nicbus.kube.reconciler import Reconciler
from nicbus.networks.services import OF_KUBERNETES, leftover_slices
from nicbus_controller.reasons import Reason
from nicbus_controller.term import Term


class Leftovers:
    def __init__(self, term: Term) -> None:
        self._api, self._events = term.api, term.events
        self._reconciler: Reconciler[str, Service] = Reconciler(
            "leftover slices", update=self._look, gather_s=1.0, at_once=2
        )
        self.run = self._reconciler.run

    def look_soon(self, service: Service) -> None:
        self._reconciler.update(service.metadata.uid, service)

    def forget(self, service: Service) -> None:
        self._reconciler.forget(service.metadata.uid)
        self._events.clear(service, Reason.LEFTOVER_ENDPOINTS)

    async def _look(self, _: str, service: Service) -> None:
        path = endpoint_slice_path(service.metadata.namespace)
        query = {"labelSelector": f"{SERVICE_NAME}={service.metadata.name},{OF_KUBERNETES}"}
        slices = [stored async for stored in each(self._api, path, ServiceSlice, query)]
        if message := leftover_slices(service, slices):
            self._events.warn("Service", service, Reason.LEFTOVER_ENDPOINTS, message)
        else:
            self._events.clear(service, Reason.LEFTOVER_ENDPOINTS)
