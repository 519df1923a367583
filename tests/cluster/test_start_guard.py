"""The chart's policy that makes a whole pod wait for its devices, on a real API server."""

import pytest

from nicbus_lab import start_guard
from nicbus_lab.api import ApiError
from nicbus_lab.start_guard import CONTAINER
from nicbus_lab.workloads import kill_task, tasks
from tests.support import wait_for

CLAIMS = [
    {"name": "nic", "resourceClaimName": "not-made-yet"},
    {"name": "gpu", "resourceClaimTemplateName": "nor-this"},
]
ALL = [{"name": "nic"}, {"name": "gpu"}]


def container(name, claims=(), **resources):
    return {"name": name, "image": "busybox:1", "resources": {"claims": list(claims), **resources}}


def admit(cluster, *containers, init=(), **spec):
    spec = {"resourceClaims": CLAIMS, "containers": containers, "initContainers": init} | spec
    return start_guard.admitted(cluster.api, spec | {"automountServiceAccountToken": False})


def init_names(pod):
    return [entry["name"] for entry in pod["spec"].get("initContainers", ())]


@pytest.mark.parametrize(
    ("containers", "init"),
    [
        ([container("main")], []),
        ([container("main", ALL), container("sidecar")], []),
        ([container("main", [{"name": "gpu"}])], []),
        ([container("main", [{"name": "nic", "request": "gpu"}, {"name": "gpu"}])], []),
        ([container("main", ALL)], [container("setup"), container("later", ALL)]),
        ([container("main", ALL)], [container("proxy") | {"restartPolicy": "Always"}]),
    ],
    ids=["none", "not all containers", "not all claims", "one request", "second init", "sidecar"],
)
def test_a_pod_that_could_start_bare_gets_a_first_container_with_all_its_claims(
    control_plane, containers, init
):
    pod = admit(control_plane, *containers, init=init)

    assert init_names(pod) == [CONTAINER, *(entry["name"] for entry in init)]
    guard = pod["spec"]["initContainers"][0]
    assert guard["resources"] == {"claims": ALL}
    assert (guard["image"], guard["command"]) == ("registry.k8s.io/pause:3.10", ["/pause", "-v"])
    listed = [entry["resources"].get("claims", []) for entry in pod["spec"]["containers"]]
    assert listed == [entry["resources"]["claims"] for entry in containers]


def test_a_pod_that_lists_its_claims_or_has_none_is_left_alone(control_plane):
    main = container("main")
    assert init_names(admit(control_plane, container("a", ALL), container("b", ALL))) == []
    assert init_names(admit(control_plane, main, init=[container("setup", ALL)])) == ["setup"]
    assert init_names(admit(control_plane, main, resourceClaims=[])) == []
    assert init_names(admit(control_plane, main, os={"name": "windows"})) == []


def test_a_pod_that_was_copied_from_another_has_one_guard_and_it_comes_first(control_plane):
    main, mesh = container("main"), container("mesh")
    (guard,) = admit(control_plane, main)["spec"]["initContainers"]

    assert admit(control_plane, main, init=[guard])["spec"]["initContainers"] == [guard]
    assert init_names(admit(control_plane, main, init=[mesh, guard])) == [CONTAINER, "mesh"]
    for claims in (CLAIMS, CLAIMS[:1]):
        stale = guard | {"resources": {"claims": [{"name": "gpu"}]}}
        pod = admit(control_plane, main, init=[stale], resourceClaims=claims)
        listed = [entry["resources"]["claims"] for entry in pod["spec"]["initContainers"]]
        assert listed == [ALL[: len(claims)]]


@pytest.mark.parametrize(("user", "guards_user"), [(None, 65535), (1000680000, 1000680000)])
def test_the_guard_passes_the_restricted_level(control_plane, user, guards_user):
    api, labels = control_plane.api, {"pod-security.kubernetes.io/enforce": "restricted"}
    api.patch("Namespace", api.namespace, {"metadata": {"labels": labels}})
    confined = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    wait_for(lambda: "restricted" in refusal(control_plane, container("main")))

    main = container("main") | {"securityContext": confined}
    pod = admit(control_plane, main, securityContext={"runAsUser": user})

    assert pod["spec"]["initContainers"][0]["securityContext"]["runAsUser"] == guards_user


def refusal(cluster, *containers):
    try:
        admit(cluster, *containers)
    except ApiError as error:
        return str(error)
    return ""


def test_the_guard_fits_a_quota_and_a_limit_range_that_the_pod_just_fills(control_plane):
    api, amounts = control_plane.api, {"cpu": "1500m", "memory": "1Gi", "ephemeral-storage": "2G"}
    hard = {f"{side}.{name}": amounts[name] for side in ("requests", "limits") for name in amounts}
    limits = [{"type": "Container", "min": amounts}]
    api.create({"kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})
    # With no node, the lab runs no controller manager.
    status = {"hard": hard, "used": dict.fromkeys(hard, "0")}
    api.patch("ResourceQuota", "q", {"status": status}, part="status")
    wait_for(lambda: "must specify" in refusal(control_plane, container("main")))
    main = container("main", limits=amounts | {"example.com/gpu": 1})

    pod = admit(control_plane, main)

    own = {"claims": ALL, "requests": amounts, "limits": amounts}
    assert pod["spec"]["initContainers"][0]["resources"] == own
    assert pod["status"]["qosClass"] == "Guaranteed"
    api.create({"kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": limits}})
    small = container("main", limits={"cpu": "1", "memory": "1Gi"})
    wait_for(lambda: "minimum cpu usage" in refusal(control_plane, small))
    assert refusal(control_plane, main) == ""


def test_the_operator_names_the_guards_image_and_command(control_plane):
    settings = (
        "startGuard.image=mirror.example/busybox:1",
        'startGuard.command={echo,"a" \\\\<b>}',
    )

    with control_plane.without_start_guard():
        assert init_names(admit(control_plane, container("main"))) == []
        start_guard.install(control_plane.api, *settings)
        (guard,) = admit(control_plane, container("main"))["spec"]["initContainers"]
        control_plane.api.delete("MutatingAdmissionPolicyBinding", start_guard.POLICY)
        wait_for(lambda: not start_guard.is_in_force(control_plane.api))

    assert guard["image"] == "mirror.example/busybox:1"
    assert guard["command"] == ["echo", '"a" \\<b>']


def test_a_pod_that_lists_no_claim_waits_for_a_dead_plugin_in_its_next_sandbox(
    cluster, node, driver
):
    node.add_nic("data0")
    claim = cluster.claim("data0", {"interface": {"name": "net1"}})
    command = "ls /sys/class/net; trap exit TERM; sleep 9999 & wait"
    pod = cluster.start_pod(claim, listed=False, command=command)
    first = pod.task().id

    driver.kill("plugin")
    kill_task(node, first)
    pod.wait_event("Failed")
    assert [task.container for task in tasks(node) if task.container] == []

    driver.start("plugin")
    wait_for(lambda: pod.task("main") and pod.task().id != first and pod.is_running())
    assert pod.status()["containerStatuses"][0]["restartCount"] == 1
    assert "net1" in pod.logs().split()
