"""Which pods CDI holds back, and what the others are told."""

import msgspec
import pytest

from nicbus.kube import unlisted
from nicbus.kube.pods import Pod

NIC, GPU = [{"name": "nic"}], [{"name": "gpu"}]
SERVED = unlisted.requests("fast", ["net/first-choice"]) | unlisted.requests("made", ["net"])


def a_pod(init=(), main=((),), status=None):
    def containers(prefix, lists):
        return [{"name": f"{prefix}{n}", "resources": {"claims": c}} for n, c in enumerate(lists)]

    entries = [
        {"name": "gpu", "resourceClaimName": "a100"},
        {"name": "nic", "resourceClaimName": "fast"},
        {"name": "second", "resourceClaimTemplateName": "template"},
    ]
    spec = {"initContainers": containers("init", init), "containers": containers("main", main)}
    generated = {"resourceClaimStatuses": [{"name": "second", "resourceClaimName": "made"}]}
    manifest = {"spec": spec | {"resourceClaims": entries}, "status": generated | (status or {})}
    return msgspec.convert({"metadata": {"name": "pod"}, **manifest}, Pod)


@pytest.mark.parametrize(
    ("init", "main", "unguarded"),
    [
        ([NIC, []], [[]], []),
        ([[], NIC], [NIC], ["init0"]),
        ([], [NIC, NIC], []),
        ([], [NIC, [], GPU], ["main1", "main2"]),
        ([[{"name": "second"}]], [[]], []),
        ([[{"name": "nic", "request": "net"}]], [[]], []),
        ([[{"name": "nic", "request": "another-drivers"}]], [NIC], ["init0"]),
    ],
)
def test_each_container_that_can_start_first_must_list_a_request_of_nicbus(init, main, unguarded):
    assert [one.name for one in unlisted.unguarded(a_pod(init, main), SERVED)] == unguarded


def test_a_pod_with_no_device_to_attach_need_list_nothing():
    assert unlisted.explain(a_pod(), set()) == ""


def test_the_refusal_gives_the_line_to_add_and_each_way_out():
    message = unlisted.explain(a_pod(main=[NIC, GPU, []]), SERVED)

    assert 'Add `resources: {claims: [{name: "nic"}]}` to containers main1, main2' in message
    assert "startGuard.create" in message
    assert "--unlisted-claims=allow" in message


def test_an_extended_resource_holds_back_only_the_container_that_asks_for_it():
    mapping = {"containerName": "main0", "requestName": "net"}
    extended = {"resourceClaimName": "extended", "requestMappings": [mapping]}
    status, served = {"extendedResourceClaimStatus": extended}, {("extended", "net")}

    assert unlisted.explain(a_pod(status=status), served) == ""
    message = unlisted.explain(a_pod(init=[GPU], status=status), served)
    assert "ask for one in init container init0 too" in message
