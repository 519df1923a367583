"""`nicbus up` on a bare node. No API server answers there, which must stop no service."""

import os
import re
import signal
import sys

import pytest

from nicbus_lab import kube_config
from tests.support import NICBUS, wait_for

PARTS = ("nats-server", "netagent", "plugin", "publisher", "events")


@pytest.fixture
def command(host):
    kube_config.write_keys(host.folder, "token")
    kube_config.write_kubeconfig(host.folder / "kubeconfig", host.folder / "api.crt", "token")
    return (*NICBUS, "up", f"--kubeconfig={host.folder}/kubeconfig", "--cloud-provider-hint=NONE")


def pids(up):
    return dict(re.findall(r"started (\S+), pid (\d+)", up.output()))


def living(host, up):
    return [name for name, pid in pids(up).items() if host.path(f"/proc/{pid}").exists()]


def wait_answering(host):
    def answering():
        rows = re.findall(r"^\w+ +\w+ +(.*)", host.attempt(*NICBUS, "status").stdout, re.M)
        return sum(row.startswith("version") and "status file" not in row for row in rows)

    wait_for(answering, until=lambda count: count == 4)


def test_it_restarts_what_is_killed_refuses_a_twin_and_stops_the_bus_last(host, command):
    up = host.spawn(*command)
    wait_answering(host)
    first = pids(up)
    groups = {host.read(f"/proc/{pid}/stat").split()[4] for pid in first.values()}
    assert groups == {host.read(f"/proc/{first['plugin']}/stat").split()[3]}

    twin = host.attempt(*command)
    assert (twin.returncode, twin.stderr.count("\n")) == (1, 1)
    assert "already running" in twin.stderr

    host.sh('kill -KILL "$@"', *first.values())
    wait_for(lambda: all(pids(up)[name] != first[name] for name in PARTS))
    wait_answering(host)

    host.sh('kill -STOP "$1"', pids(up)["events"])
    up.signal(signal.SIGTERM)
    assert up.wait() == 0
    last_words = up.output().split("up: stopping")[1]
    assert last_words.count(": stopping") == 4
    assert "the bus is away" not in last_words
    assert living(host, up) == []


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_no_child_outlives_it(host, command, number, status):
    up = host.spawn(*command)
    up.wait_output("started events")
    if number == signal.SIGINT:  # As a terminal sends it.
        wait_answering(host)
        os.killpg(up.pid, number)
    else:
        up.signal(number)
    assert up.wait() == status
    wait_for(lambda: living(host, up) == [])
    assert "Traceback" not in up.output()
    assert "restarting" not in up.output()


def test_a_service_that_can_never_start_ends_it_with_the_cause(host, command):
    up = host.spawn(*command, "--filter=1 +")
    assert up.wait() == 1
    assert "--filter" in up.output()
    assert "publisher can't start" in up.output()
    assert living(host, up) == []


def test_a_bus_port_that_is_taken_ends_it_with_the_cause(host, command):
    squat = "import socket, time; s = socket.create_server(('', 9178)); print(1); time.sleep(99)"
    host.spawn(sys.executable, "-c", squat).wait_output("1")
    up = host.spawn(*command)
    assert up.wait() == 1
    assert "address already in use" in up.output()


def test_a_missing_server_or_a_bad_flag_is_told_in_one_line(host, command):
    for argv, status, text in (
        (("env", "PATH=/nowhere", *command), 1, "nats-server is not on PATH"),
        ((*command, "--fitler=true"), 2, "did you mean --filter?"),
    ):
        done = host.attempt(*argv)
        assert (done.returncode, done.stderr.count("\n")) == (status, 1)
        assert text in done.stderr
