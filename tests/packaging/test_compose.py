"""`docker compose up` on a real Docker Engine, as docs/contributing/lab.md gives it."""

import json
import re

import pytest

from nicbus_lab import cache, docker, programs
from tests.support import wait_for

pytestmark = [pytest.mark.xdist_group("docker"), pytest.mark.timeout(900)]

ENV = {"NICBUS_BASE": docker.BASE_IMAGE, "NICBUS_WITH_LAB": ""}
NOT_IN_THE_BASE = (
    *programs.CONTROL_PLANE,
    *programs.NODE,
    programs.HELM,
    programs.BUSYBOX,
    programs.DNS,
)


def lend_programs(checkout):
    """Mount the programs that a build with a network would have fetched."""
    folder = programs.require(NOT_IN_THE_BASE)
    names = [name for package in NOT_IN_THE_BASE for name in package.programs]
    volumes = [f"{(folder / name).resolve()}:/opt/lab/bin/{name}:ro" for name in names]
    volumes.append(
        "{0}:{0}:ro".format(cache.root() / "packages")
    )  # Some are wrappers around these.
    override = {"services": {"node": {"volumes": volumes}}}
    (checkout / "compose.override.yaml").write_text(json.dumps(override))


def test_a_claim_goes_through_the_stack_and_nothing_is_left(
    docker_lab, engine, checkout, image, show_logs, request
):
    show_logs(docker_lab)
    host, command = engine.host, ("env", "-C", checkout, "docker-compose")
    lend_programs(checkout)
    links = host.links()

    def compose(*args):
        return host.run(*command, *args, env=ENV, timeout_s=400)

    def on_node(*args):
        return compose("exec", "-T", "node", *args)

    request.addfinalizer(lambda: print(compose("logs", "--tail=30")))
    compose("up", "--wait")
    tap = host.spawn(*command, "exec", "-T", "node", "nicbus", "tap", "--exclude=status", env=ENV)
    tap.wait_output("listening")
    on_node("kubectl", "apply", "-f", "k8s/examples/dhcp.yaml")
    on_node("kubectl", "wait", "--for=condition=Ready", "pod/dhcp", "--timeout=100s")
    on_node("kubectl", "exec", "dhcp", "--", "ping", "-c1", "192.0.2.1")
    assert re.search(
        r"<- nicbus.pod.(begin|attach) .* ok: net1 192.0.2.1\d\d/24", tap.wait_output("ok: net1")
    )
    assert re.search("^shared0 .* yes .* shared$", on_node("nicbus", "devices"), re.M)
    assert host.links() == links
    wait_for(lambda: "the duties have begun" in compose("logs", "controller"))

    with (checkout / "services/netagent/nicbus_netagent/__init__.py").open("a") as source:
        source.write('print("an edit", flush=True)\n')
    compose("restart", "netagent")
    wait_for(lambda: "an edit" in compose("logs", "netagent"))
    wait_for(lambda: "attached" in on_node("nicbus", "status"))
    on_node("kubectl", "delete", "pod/dhcp")
    assert on_node("ip", "-brief", "link").count("data") == 4

    compose("down", "--volumes")
    assert engine.docker("ps", "--all", "--quiet") + engine.docker("volume", "ls", "--quiet") == ""
    assert "kubelet" not in host.read("/proc/self/mounts")
