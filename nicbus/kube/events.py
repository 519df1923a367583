"""Events."""

from nicbus.kube.objects import AnnotatedObject


class Event(AnnotatedObject, kw_only=True):
    reason: str = ""
    message: str = ""
    count: int = 1
    last_timestamp: str | None = None
    event_time: str | None = None
    reporting_component: str = ""
