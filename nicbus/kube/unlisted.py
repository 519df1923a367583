"""Whether CDI holds a pod's containers back until its devices are attached, and what to add if not.

The kubelet gives a container the CDI ids of the requests that it lists, and the runtime can't
create the container until their spec exists. A pod's specs are written together, once it has all of
its devices, so one listed request stands for all.
"""

from collections.abc import Collection, Iterable

from nicbus.base.text import some
from nicbus.kube.pods import Container, Pod

ALLOW = "--unlisted-claims=allow (the chart's args.unlistedClaims)"

Request = tuple[str, str]  # A ResourceClaim's name, and one of its requests.


def requests(claim_name: str, allocated: Iterable[str]) -> set[Request]:
    """The requests behind allocation results, whose own names may be a subrequest's."""
    return {(claim_name, request.partition("/")[0]) for request in allocated}


def lists_any(pod: Pod, container: Container, served: Collection[Request]) -> bool:
    listed = pod.requests_listed_by(container)
    return any((claim, "") in listed or (claim, request) in listed for claim, request in served)


def unguarded(pod: Pod, served: Collection[Request]) -> list[Container]:
    """The containers that could start first in a new sandbox, and that list nothing of `served`.

    `served` has the requests whose devices nicbus attaches: admin access brings no CDI id.
    """
    first = pod.spec.init_containers[:1] or pod.spec.containers
    return [container for container in first if served and not lists_any(pod, container, served)]


def explain(pod: Pod, served: Collection[Request]) -> str:
    """The rule, the lines to add and the other ways out. Empty for a pod that keeps the rule."""
    if not (containers := unguarded(pod, served)):
        return ""
    kind = "init container" if pod.spec.init_containers else "container"
    plural = "s" if len(containers) > 1 else ""
    places = f"{kind}{plural} {some([container.name for container in containers])}"
    rule = (
        "its first init container, or every container if it has none, must list a claim of "
        "dra.net's, or it could start without its devices while nicbus is away"
    )
    served_claims = {claim for claim, _ in served}
    entry = next(
        (name for name, claim in pod.claims_by_entry().items() if claim in served_claims), ""
    )
    if not entry:
        return (
            f"{rule}. Its devices are extended resources, which no start guard can list: ask for "
            f"one in {places} too, or use spec.resourceClaims, or run nicbus with {ALLOW}"
        )
    return (
        f'{rule}. Add `resources: {{claims: [{{name: "{entry}"}}]}}` to {places}. Or turn on the '
        "chart's start guard policy (startGuard.create) and make the pod again, or run nicbus "
        f"with {ALLOW}"
    )
