"""One scrape for the four services, in Prometheus's text format."""

import asyncio
import re
from collections.abc import Mapping

from nicbus.base import metrics
from nicbus.bus import subjects
from nicbus.bus.messages import Empty, Refused
from nicbus.service.service import Service
from nicbus_events.health import OTHERS

#: @topic Metrics
#: `/metrics` on `--bind-address` is one scrape for a node's four services. A service that does not
#: answer within 1 s is left out. The `dranet_` metrics have DraNet's names and labels. Every other
#: series has a `service` label too, and so do Python's own, such as `process_*`. Counters of
#: failures start at 0.
#:
#: A series that names a namespace, a pod or a claim is shown only to a caller on loopback, or to
#: one that sends `Authorization: Bearer TOKEN`. [Monitoring](../operating/monitoring.md) shows how
#: to set that up.

TIMEOUT_S = 1.0

_COMMENT = re.compile(r"# (HELP|TYPE) (\S+)")
_SAMPLE = re.compile(r"([a-zA-Z_:][\w:]*)(?:\{(.*)\})? (\S+)", re.ASCII)
# A quote within a label's value is escaped, so this matches only the name of a label.
_NAMES_A_POD = re.compile(r'(?:^|,)(?:namespace|pod|claim)="[^"]')
_UP, _WITHHELD = "nicbus_service_up", "nicbus_pod_series_withheld"


def merge(texts: Mapping[str, str | None], *, with_pods: bool) -> str:
    """Each family once. All but DraNet's, which dashboards rely on, gain a `service` label."""
    comments: dict[str, dict[str, str]] = {}
    samples: dict[str, dict[str, str]] = {}
    for service, text in texts.items():
        family = ""
        for line in (text or "").split("\n"):
            if comment := _COMMENT.match(line):
                family = comment[2]
                comments.setdefault(family, {}).setdefault(comment[1], line)
            elif (sample := _SAMPLE.fullmatch(line)) and family:
                name, labels, value = sample.groups()
                if not with_pods and _NAMES_A_POD.search(labels or ""):
                    continue
                if not family.startswith("dranet_") and not re.search(
                    r'(^|,)service="', labels or ""
                ):
                    labels = ",".join(filter(None, (f'service="{service}"', labels)))
                series = f"{name}{{{labels}}}" if labels else name
                samples.setdefault(family, {}).setdefault(series, f"{series} {value}")
    lines = [f"# HELP {_UP} Whether the service answered this scrape.", f"# TYPE {_UP} gauge"]
    lines += (f'{_UP}{{service="{name}"}} {int(text is not None)}' for name, text in texts.items())
    lines += (
        f"# HELP {_WITHHELD} 1 if pods' series were left out, for want of the token.",
        f"# TYPE {_WITHHELD} gauge",
        f'{_WITHHELD}{{service="events"}} {int(not with_pods)}',
    )
    for family, heading in comments.items():
        lines += (*heading.values(), *samples.get(family, {}).values())
    return "\n".join(lines) + "\n"


async def gather(service: Service, *, with_pods: bool) -> str:
    async def ask(name: str) -> str | None:
        try:
            return (await service.bus.request(subjects.metrics(name), Empty(), TIMEOUT_S)).text
        except Refused:
            return None

    texts = dict(zip(OTHERS, await asyncio.gather(*map(ask, OTHERS)), strict=True))
    return merge(texts | {service.name: metrics.render()}, with_pods=with_pods)
