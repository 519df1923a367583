"""What the chart lets nicbus's service account do to pods, asked of the real API server."""

import pytest

from tests.support import wait_for
from tests.support.account import make_account  # noqa: F401

# ruff: noqa: F811 (the fixture)
WAKE = {"metadata": {"annotations": {"dra.net/woken-at": "2026-01-01T00:00:00Z"}}}
NETWORK_STATUS = {"metadata": {"annotations": {"k8s.v1.cni.cncf.io/network-status": "[]"}}}
FORBIDDEN = [
    ({"metadata": {"annotations": {"example.com/new": "x"}}}, "only a pod's dra.net/ annotations"),
    ({"metadata": {"annotations": {"dra.network/x": "x"}}}, "only a pod's dra.net/ annotations"),
    (NETWORK_STATUS, "only a pod's dra.net/ annotations"),
    ({"metadata": {"annotations": {"note": "changed"}}}, "only a pod's dra.net/ annotations"),
    ({"metadata": {"annotations": None}}, "only a pod's dra.net/ annotations"),
    ({"metadata": {"labels": {"dra.net/x": "x"}}}, "only a pod's dra.net/ annotations"),
    ({"metadata": {"finalizers": ["dra.net/x"]}}, "only a pod's dra.net/ annotations"),
    ({"status": {"phase": "Failed"}}, "may not change a pod's status"),
    (WAKE | {"status": {"podIP": "192.0.2.1"}}, "may not change a pod's status"),
]


@pytest.fixture
def account(make_account):
    return make_account()


def test_nicbus_can_wake_its_own_nodes_pods_and_change_nothing_else(account):
    api, token = account.api, account.token("here")
    account.pod("bare", "here")
    account.pod("near", "here", annotations={"note": "mine"}, labels={"app": "a"})
    account.pod("far", "elsewhere")
    account.pod("unbound", "")
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    api.patch("Pod", "near", {"status": running}, part="status")
    again = {"metadata": {"annotations": {"dra.net/woken-at": "later"}}}
    wait_for(
        lambda: account.refusal(token, "far", again),
        until=lambda said: "token is bound to" in said,
    )

    assert "token is bound to" in account.refusal(token, "unbound", WAKE)
    assert "token is bound to" in account.refusal(account.token(), "unbound", WAKE)
    before = api.get("Pod", "near")
    for patch, message in FORBIDDEN:
        assert message in account.refusal(token, "near", patch), patch
    assert api.get("Pod", "near") == before

    for name in ("bare", "near"):
        for patch in (WAKE, again):
            assert account.refusal(token, name, patch) == ""
        assert api.get("Pod", name)["metadata"]["annotations"]["dra.net/woken-at"] == "later"
    api.patch("Pod", "far", {"status": running}, part="status")  # Others are not limited.
    assert api.get("Pod", "far")["status"]["phase"] == "Running"


def test_nicbus_can_set_its_readiness_gate_and_no_other_condition(account):
    api, token = account.api, account.token("here")
    for name, node in {"new": "here", "near": "here", "far": "elsewhere"}.items():
        account.pod(name, node)
    unready = {"type": "Ready", "status": "False"}
    status = {"phase": "Running", "podIP": "192.0.2.1", "conditions": [unready]}
    api.patch("Pod", "near", {"status": status}, part="status")
    gate = {"type": "dra.net/NetworkReady", "status": "True"}

    def refusal(name, *conditions, **more):
        return account.refusal(token, name, {"status": {"conditions": conditions, **more}})

    wait_for(lambda: refusal("far", gate), until=lambda text: "token is bound to" in text)
    for refused in (
        refusal("near", gate),
        refusal("near", gate, unready | {"status": "True"}),
        refusal("near", unready, gate | {"type": "example.com/Ready"}),
        refusal("near", unready, gate | {"type": "dra.net/Other"}),
        refusal("near", unready, gate, message="mine"),
        refusal("near", unready, gate, podIP=None, podIPs=None),
    ):
        assert "but for the condition dra.net/NetworkReady" in refused

    assert refusal("new", gate) == refusal("near", gate, unready) == ""
    assert refusal("near", unready, gate | {"status": "False"}) == ""
    conditions = api.get("Pod", "near")["status"]["conditions"]
    assert [condition["status"] for condition in conditions] == ["False", "False"]
