"""The journal across releases, damage and a full disk."""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Hold
from nicbus.bus.messages import Refused
from nicbus_netagent.claims.store import ClaimStore
from nicbus_netagent.journal.database import Journal
from nicbus_netagent.journal.records import ClaimRecord
from tests.support import Driver
from tests.support.agent import allocation
from tests.support.nics import add_rich_nic, settled_dump

JOURNAL = "/var/lib/nicbus/journal.db"
STORED = "var/lib/nicbus/journal.db"  # sqlite3 would resolve /proc/PID/root to our own root.
VERSION_1 = Path(__file__).with_name("journal-v1.sql")
NET1 = {"interface": {"name": "net1", "mtu": 1400}}


def edit_journal(host, script="", change=None):
    """`change` gets each record as a dict."""
    with closing(sqlite3.connect(host.folder / STORED)) as db, db:
        db.executescript(script)
        for uid, body in db.execute("SELECT uid, record FROM claims").fetchall() if change else ():
            record = json.loads(body)
            change(record)
            db.execute("UPDATE claims SET record = ? WHERE uid = ?", (json.dumps(record), uid))


def test_a_saved_journal_of_version_1_opens_whole_and_restores_its_nic(host, start_agent):
    """It was saved with the NIC of `add_rich_nic` in a pod, as link 4 there and on the host."""
    pod = host.add_netns("pod")
    pod.ip("link add net1 index 4 mtu 1400 type veth peer name far index 9", "link set far up")
    pod.ip("link set net1 address 02:00:00:01:00:03")  # Or it would be a workload's own veth.
    inode = int(host.run("stat", "--format=%i", pod.path))
    boot_id = host.read("/proc/sys/kernel/random/boot_id").strip()
    host.run("mkdir", "-p", "/var/lib/nicbus")

    def make_current(record):
        record.update(boot_id=boot_id, netns_inode=inode)
        record["sandbox"]["netns"] = pod.path

    edit_journal(host, VERSION_1.read_text(), make_current)
    agent = start_agent(host)
    (claim,) = agent.claims()
    assert (claim.phase, claim.devices[0].interface_name) == ("attached", "net1")
    assert claim.holds == (Hold("address", "nic#0", {"address": "192.0.2.7"}),)

    agent.unprepare(claim.claim)
    link = host.links()["data0"]
    assert (link["mtu"], link["ifalias"], link["txqlen"]) == (9000, "rail 0", 2000)
    assert {"192.0.2.10/24", "2001:db8:1::10/64"} <= set(host.addresses("data0"))
    assert "198.51.100.0/24 via 192.0.2.1" in host.run("ip", "route", "show", "table", "120")
    assert "02:00:00:00:00:50 PERMANENT" in host.run("ip", "neighbour")
    assert host.read("/proc/sys/net/ipv4/conf/data0/rp_filter").strip() == "2"
    assert "pfifo 1:" in host.run("tc", "qdisc", "show", "dev", "data0")
    assert agent.failures == []


def test_fields_that_another_release_added_or_dropped_cost_no_packet_and_no_nic(host, agent):
    before = add_rich_nic(host)
    host.switch.add_address("192.0.2.1/24")
    pod = agent.start_pod("data0", NET1)
    ping = pod.net.spawn("busybox", "ping", "-i", "0.05", "192.0.2.1")
    ping.wait_output("seq=1 ")
    agent.driver.stop("netagent")

    def as_another_release(record):
        record["colour"] = "blue"
        record["devices"][0]["snapshot"]["future"] = {"a": [1]}
        del record["devices"][0]["mac"]

    script = "ALTER TABLE claims ADD COLUMN since TEXT; CREATE TABLE extra (x);"
    edit_journal(host, script, as_another_release)
    agent.restart()
    ping.stop()
    numbers = [int(part.split()[0]) for part in ping.output().split("seq=")[1:]]
    assert numbers == list(range(len(numbers)))
    agent.end_pod(pod)
    assert settled_dump(host) == before


def test_a_journal_of_a_newer_version_is_refused_and_left_untouched(host, agent):
    host.add_nic("data0")
    agent.start_pod("data0")
    agent.driver.stop("netagent")
    edit_journal(host, "PRAGMA user_version = 2")
    saved = (host.folder / STORED).read_bytes()
    for command in ("netagent", "cleanup"):
        result = agent.driver.cli(command)
        assert result.returncode == 1
        assert "has format 2, and this nicbus reads up to 1" in result.stderr
    assert (host.folder / STORED).read_bytes() == saved


def test_a_corrupt_file_is_set_aside_and_a_running_pods_nic_still_comes_home(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1")
    pod = agent.start_pod("data0", NET1)
    agent.driver.kill("netagent")
    host.sh(f"rm {JOURNAL}-*; echo not a database, by any means > {JOURNAL}")
    agent.restart()

    agent.wait_failure("JournalCorrupt", "journal.db.corrupt-")
    assert "not a database" in host.sh(f"cat {JOURNAL}.corrupt-*")
    assert "data1" in agent.start_pod("data1").net.links()
    agent.prepare(allocation("data0", NET1), claim=pod.claim, running_in=pod.message)
    agent.end_pod(pod)
    assert host.addresses("data0") == ["192.0.2.10/24"]


def test_one_corrupt_record_costs_no_other(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0")
    agent.driver.stop("netagent")
    edit_journal(host, "INSERT INTO claims VALUES ('broken', '{\"claim\": 7')")
    agent.restart()
    agent.wait_failure("JournalCorrupt", "the record of claim broken")
    assert [claim.claim for claim in agent.claims()] == [pod.claim]


def test_a_full_disk_fails_prepare_untouched_and_does_not_keep_a_nic_from_home(host, start_agent):
    host.sh("mkdir -p /var/lib/nicbus && mount -t tmpfs -o size=1m tmpfs /var/lib/nicbus")
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", up=False)
    before = settled_dump(host), host.dump("data1")
    agent = start_agent(host)
    pod = agent.start_pod("data0", NET1)
    host.attempt("dd", "if=/dev/zero", "of=/var/lib/nicbus/filler", "bs=4k")

    with pytest.raises(Refused, match="disk is full"):
        agent.prepare(allocation("data1", {"interface": {"dhcp": True}}))
    agent.end_pod(pod)
    assert (settled_dump(host), host.dump("data1")) == before

    host.run("rm", "/var/lib/nicbus/filler")
    heir = agent.start_pod("data0")
    assert "data0" in heir.net.links()
    agent.driver.kill("netagent")
    agent.restart()
    assert [one.claim for one in agent.claims()] == [heir.claim]


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_netagent_starts_on_a_full_disk_and_brings_a_nic_home(host, start_agent, how):
    host.sh("mkdir -p /var/lib/nicbus && mount -t tmpfs -o size=1m tmpfs /var/lib/nicbus")
    host.add_nic("data0", "192.0.2.10/24")
    before = settled_dump(host)
    agent = start_agent(host)
    pod = agent.start_pod("data0", NET1)
    getattr(agent.driver, how)("netagent")
    host.attempt("dd", "if=/dev/zero", "of=/var/lib/nicbus/filler", "bs=4k")

    agent.restart()

    agent.end_pod(pod)
    assert settled_dump(host) == before


def test_a_second_netagent_is_refused(host, agent):
    result = Driver(host).cli("netagent")
    assert (result.returncode, "a running netagent holds" in result.stderr) == (1, True)


def test_a_commit_waits_for_the_disk_where_it_records_a_new_hold(tmp_path):
    record = ClaimRecord(m.Ref("default", "claim", "uid"))
    held = replace(record, holds=(Hold("address", "nic#0"),))
    with closing(Journal(tmp_path)) as journal:

        def waits(one):
            journal.commit({"uid": one})
            return journal._db.execute("PRAGMA synchronous").fetchone() == (2,)

        steps = (record, held, replace(held, prepared=True), record, held)
        assert list(map(waits, steps)) == [False, True, False, False, True]
        journal.flush()


async def test_other_commits_are_flushed_soon_after_though_an_earlier_flush_failed(
    tmp_path, monkeypatch
):
    loop, flushed = asyncio.get_running_loop(), asyncio.Queue()

    def fail(fd):
        loop.call_soon_threadsafe(flushed.put_nowait, Path(f"/proc/self/fd/{fd}").readlink())
        raise OSError("the disk is away")

    monkeypatch.setattr("os.fdatasync", fail)
    with closing(Journal(tmp_path)) as journal:
        store = ClaimStore(journal, "boot")
        flushing = asyncio.create_task(store.keep_flushing())
        await asyncio.sleep(0)
        for uid in ("first", "second"):
            record = ClaimRecord(m.Ref("default", "claim", uid), holds=(Hold("address", uid),))
            await store.transition(record, required=True)
            assert await asyncio.wait_for(flushed.get(), 60) == tmp_path / "journal.db-wal"
        flushing.cancel()
