"""The publisher's process, between a stand-in netagent on the real bus and the real API server."""

import json
import re
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from nicbus.bus.messages import AskStatus, Device, Refused, Unhealthy
from nicbus.bus.subjects import status
from tests.support import Driver, wait_for
from tests.support.stand_ins import Netagent, StandIn, device, devices

NO_CARRIER = Unhealthy(reason="NoCarrier", message="it has no carrier")


class Rig:
    def __init__(self, cluster, stack):
        self.cluster, self.api, self.stack = cluster, cluster.api, stack
        self.host = cluster.add_host()
        self.node = self.api.create({"kind": "Node", "metadata": {"name": self.host.name}})
        self.driver = Driver(self.host).start("nats")
        self.tap = stack.enter_context(StandIn(self.host, "tap"))
        self.plugin = stack.enter_context(StandIn(self.host, "plugin"))

    def start(self, offered, *flags):
        self.netagent = self.stack.enter_context(Netagent(self.host, offered))
        self.driver.start("publisher", "events", flags=flags)

    def wait_pool(self, offered):
        """Wait for a complete pool of exactly these devices, and return its slices."""

        def probe():
            slices = self.cluster.slices()
            names = [entry["name"] for piece in slices for entry in piece["spec"]["devices"]]
            assert sorted(names) == sorted(each.name for each in offered)
            for piece in slices:
                assert piece["spec"]["pool"] == {
                    "name": self.host.name,
                    "generation": slices[0]["spec"]["pool"]["generation"],
                    "resourceSliceCount": len(slices),
                }
                assert len(piece["spec"]["devices"]) <= 64
            return slices

        return wait_for(probe, until=lambda _: True)

    def offer(self, offered):
        self.netagent.offer(offered)
        return self.wait_pool(offered)

    def writes(self):
        """As the API server counts them."""
        lines = re.findall(
            r"apiserver_request_total\{(.*)\} (\d+)", self.api.request("GET", "/metrics")
        )
        return sum(
            int(count)
            for labels, count in lines
            if 'resource="resourceslices"' in labels
            and 'dry_run=""' in labels
            and re.search(r'verb="(POST|PUT|DELETE)"', labels)
        )

    def status(self):
        try:
            ask = self.tap.service.bus.request
            return self.tap.call(ask, status("publisher"), AskStatus(devices=True), 1)
        except Refused as refusal:
            raise LookupError(refusal) from None

    def check(self, name):
        return {check.name: check for check in self.status().checks}[name]

    def verdicts(self):
        return {verdict.device.name: verdict for verdict in self.status().devices}

    def wait_event(self, reason):
        return wait_for(lambda: self.api.events("Node", self.host.name, reason))[0]

    def leave_slice(self, name, names, pool=None):
        spec = {
            "driver": "dra.net",
            "nodeName": self.host.name,
            "pool": {"name": pool or self.host.name, "generation": 7, "resourceSliceCount": 1},
            "devices": [{"name": each} for each in names],
        }
        return self.api.create({"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})


@pytest.fixture
def rig(control_plane):
    with ExitStack() as stack:
        yield Rig(control_plane, stack)


def test_a_pool_of_any_size_is_split_and_one_change_is_one_write(rig):
    rig.start(devices(129))
    first = rig.wait_pool(devices(129))
    assert len(first) == 3
    (owner,) = first[0]["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["uid"]) == ("Node", rig.node["metadata"]["uid"])
    assert len(rig.offer(devices(300))) == 5

    before = rig.writes()
    rig.netagent.offer(devices(300))
    rig.offer([device("a-first"), *devices(300)])
    rig.offer([device("a-first"), *devices(300)[1:]])
    assert rig.writes() - before == 2

    assert len(rig.offer(devices(300)[::30])) == 1
    wait_for(lambda: 'devices_total{feature="total"} 10.0' in rig.driver.http_get("/metrics")[1])
    assert rig.offer([]) == []


def test_a_burst_takes_few_writes_and_a_restart_takes_none(rig):
    rig.start(devices(1))
    rig.wait_pool(devices(1))
    before = rig.writes()
    for count in range(2, 61):
        rig.netagent.offer(devices(count))
    slices = rig.wait_pool(devices(60))
    assert rig.writes() - before < 30

    rig.netagent.stop()
    rig.driver.restart("publisher")
    wait_for(lambda: rig.check("api-server").ok and not rig.check("netagent").ok)
    assert rig.cluster.slices() == slices
    with Netagent(rig.host, devices(60)):
        wait_for(lambda: rig.check("slices").ok)
    assert rig.cluster.slices() == slices


def test_each_new_netagent_is_told_the_nodes_addresses_before_it_is_believed(rig):
    rig.api.delete("Node", rig.host.name)
    rig.start(devices(1))
    wait_for(lambda: "set --hostname-override" in rig.check("node").message)
    rig.netagent.offer(devices(2))
    addresses = [
        {"type": "InternalIP", "address": "192.0.2.7"},
        {"type": "Hostname", "address": "a"},
    ]
    assert not rig.verdicts()
    rig.api.create(
        {"kind": "Node", "metadata": {"name": rig.host.name}, "status": {"addresses": addresses}}
    )
    rig.wait_pool(devices(2))
    told = rig.netagent.questions[0]
    assert told.node_addresses == ("192.0.2.7",)
    assert told.api_server_addresses == (rig.cluster.control_plane.address,)

    rig.netagent.stop()
    with Netagent(rig.host) as restarted:
        restarted.offer(devices(3))
        rig.wait_pool(devices(3))
        assert restarted.questions[0] == told


def test_odd_devices_are_cut_to_fit_and_harm_no_other(rig):
    addresses = [f"2001:db8::{number:x}/64" for number in range(1, 41)]
    offered = [
        device("addresses", {"dra.net/ipv6": ",".join(addresses)}),
        device("described", {"dra.net/alias": "x" + "é" * 45}),
        device("crowded", {f"example.com/a{n}": n for n in range(40)} | {"dra.net/bad-name": 1}),
        device("numa", {"resource.kubernetes.io/numaNode": [1, 0]}),
    ]
    withheld = [device("Bad_Name"), device("uplink", use="none", why_not="it is the uplink")]
    rig.start(offered + withheld, "--feature-gates=DRAListTypeAttributes=true")
    rig.wait_pool(offered)

    found = {name: entry["attributes"] for name, entry in rig.cluster.published().items()}
    assert found["addresses"]["dra.net/ipv6"] == {"string": ",".join(addresses[:4])}
    assert found["described"]["dra.net/alias"] == {"string": "x" + "é" * 31}
    assert len(found["crowded"]) == 32
    # The lab's cluster has no gate for lists.
    assert found["numa"]["resource.kubernetes.io/numaNode"] == {"int": 1}
    assert rig.verdicts()["uplink"].why_not == "it is the uplink"
    shown = rig.driver.cli("devices").stdout
    assert "dra.net/alias was cut from 91 to 63 bytes" in shown
    assert "its name is not a DNS label" in shown


def test_wiped_and_edited_slices_come_back_also_after_the_api_server_was_away(rig):
    rig.start(devices(70))
    name = rig.wait_pool(devices(70))[0]["metadata"]["name"]
    rig.api.patch("ResourceSlice", name, {"spec": {"devices": [{"name": "stranger"}]}})
    rig.wait_pool(devices(70))

    rig.api.delete("Node", rig.host.name)
    node = rig.api.create({"kind": "Node", "metadata": {"name": rig.host.name}})
    rig.api.delete("ResourceSlice")
    for piece in rig.wait_pool(devices(70)):
        assert piece["metadata"]["ownerReferences"][0]["uid"] == node["metadata"]["uid"]

    rig.cluster.control_plane.stop("kube-apiserver")
    wait_for(lambda: "connection refused" in rig.check("api-server").message)
    rig.netagent.offer(devices(71))
    assert not wait_for(lambda: rig.verdicts()["nic070"]).published
    rig.cluster.control_plane.start("kube-apiserver")
    rig.wait_pool(devices(71))
    wait_for(lambda: rig.status().ready)


def test_dranets_slices_are_left_alone_while_it_lives_and_taken_over_afterwards(rig):
    left = rig.leave_slice("from-dranet", [each.name for each in devices(100)])
    rig.leave_slice("other-pool", ["nic000"], pool="elsewhere")
    before = rig.cluster.slices()
    rig.plugin.check("dranet", False, "DraNet is still running")
    rig.start(devices(100))
    wait_for(lambda: not rig.check("dranet").ok)
    assert rig.cluster.slices() == before

    rig.plugin.check("dranet", True)
    slices = rig.wait_pool(devices(100))
    assert left["metadata"]["uid"] in [piece["metadata"]["uid"] for piece in slices]
    assert slices[0]["spec"]["pool"]["generation"] == 8


def test_a_filter_error_withholds_the_device_and_says_so(rig):
    kept = [
        device("physical", {"dra.net/virtual": False}),
        Device(name="ib-only", attributes={"dra.net/rdma": True}),
    ]
    dropped = [device("virtual", {"dra.net/virtual": True}), device("odd")]
    rig.start(kept + dropped, '--filter=attributes["dra.net/virtual"].BoolValue == false')
    rig.wait_pool(kept)
    assert rig.verdicts()["virtual"].why_not == "--filter rejects it"
    assert "has no attribute dra.net/virtual" in rig.verdicts()["odd"].why_not
    assert "--filter fails on odd" in rig.wait_event("ResourceSlicePublishFailed")["message"]
    assert 'devices_total{feature="rdma"} 1.0' in rig.driver.http_get("/metrics")[1]

    rig.driver.stop("publisher")
    rig.driver.start("publisher", flags=['--filter=attributes["dra.net/mtu"].intValue > 0'])
    assert rig.driver["publisher"].wait() == 1
    assert "undefined field 'intValue'" in rig.driver["publisher"].output()


class Webhook(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"cloudProvider": True})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        described = self.path == "/GetDeviceAttributes"
        self.answer({"example.com/firmware": {"version": "1.2.3"}} if described else {})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def test_a_published_device_outlives_a_restart_while_its_provider_is_away_but_a_new_one_waits(rig):
    with rig.host.entered():
        server = rig.stack.enter_context(HTTPServer(("127.0.0.1", 8080), Webhook))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    rig.driver.flags += ["--cloud-provider-hint=webhook", "--webhook-url=http://127.0.0.1:8080"]
    rig.start(devices(1))
    slices = rig.wait_pool(devices(1))
    attributes = rig.cluster.published()["nic000"]["attributes"]
    assert attributes["example.com/firmware"] == {"version": "1.2.3"}

    rig.driver.kill("publisher")
    server.shutdown()
    server.server_close()
    rig.netagent.offer(devices(2))
    rig.driver.start("publisher")
    wait_for(lambda: rig.check("slices").ok)
    assert "not known yet" in rig.verdicts()["nic001"].why_not
    assert "webhook" in rig.wait_event("ProviderFailed")["message"]
    assert rig.cluster.slices() == slices


def test_a_service_accounts_refused_write_is_an_event_and_moves_no_timestamp(rig):
    account = {"kind": "ServiceAccount", "name": "default", "namespace": rig.api.namespace}
    rules = [
        {"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]},
        {
            "apiGroups": ["resource.k8s.io"],
            "resources": ["resourceslices"],
            "verbs": ["list", "watch"],
        },
    ]
    named = {"metadata": {"name": "reader"}}
    rig.api.create({"kind": "ClusterRole", "rules": rules} | named)
    role = {"kind": "ClusterRole", "name": "reader"}
    rig.api.create({"kind": "ClusterRoleBinding", "subjects": [account], "roleRef": role} | named)
    answer = rig.api.request("POST", rig.api.path("ServiceAccount", "default/token"), {"spec": {}})
    token = json.loads(answer)["status"]["token"]
    in_a_pod = rig.cluster.control_plane.give_service_account(rig.host, token)
    rig.driver.start("publisher", flags=["--kubeconfig="], env=in_a_pod)
    rig.start(devices(1))

    assert "cannot create" in rig.wait_event("ResourceSlicePublishFailed")["message"]
    assert not rig.check("slices").ok
    assert "last_published_time_seconds 0.0" in rig.driver.http_get("/metrics")[1]

    rules[1]["verbs"] += ["create", "update", "delete"]
    rig.api.patch("ClusterRole", "reader", {"rules": rules})
    rig.wait_pool(devices(1))
    wait_for(lambda: "last_published_time_seconds 1" in rig.driver.http_get("/metrics")[1])


def test_the_scheduler_counts_shares_and_bandwidth_and_skips_a_tainted_device(rig):
    offered = [device("shared", use="share", speed_mbps=1000), device("sick", unhealthy=NO_CARRIER)]
    rig.start(offered, "--share-max-interfaces=3")
    rig.wait_pool(offered)
    (taint,) = rig.cluster.published()["sick"]["taints"]
    assert (taint["key"], taint["value"]) == ("dra.net/unhealthy", "NoCarrier")
    before = rig.writes()
    rig.offer([*offered, device("more")])
    assert rig.cluster.published()["sick"]["taints"] == [taint]

    def schedule(link, **amounts):
        """What the claim consumes, or None if it can't be allocated."""
        claim = rig.cluster.claim(link, **({"capacity": {"requests": amounts}} if amounts else {}))
        pod = rig.cluster.pod(claim, tolerations=[{"operator": "Exists"}])
        (scheduled,) = wait_for(lambda: pod.status()["conditions"])
        if scheduled["status"] != "True":
            assert "cannot allocate all claims" in scheduled["message"]
            return None
        return claim.status()["allocation"]["devices"]["results"][0].get("consumedCapacity", {})

    room = {"status": {"allocatable": {"pods": "20"}}}
    rig.api.patch("Node", rig.host.name, room, part="status")
    rig.cluster.control_plane.start("kube-scheduler")
    rig.stack.callback(rig.cluster.control_plane.stop, "kube-scheduler")
    assert schedule("sick") is None
    assert schedule("more") == {}
    assert schedule("shared") == {"interfaces": "1", "bandwidth": "0"}
    assert schedule("shared", bandwidth="600M") == {"interfaces": "1", "bandwidth": "600M"}
    assert schedule("shared", bandwidth="600M") is None
    assert schedule("shared", interfaces="2") is None
    assert schedule("shared", bandwidth="400M") == {"interfaces": "1", "bandwidth": "400M"}
    assert schedule("shared") is None
    assert rig.writes() - before == 1
    assert "WARNING" not in rig.driver["publisher"].output()


def test_where_the_gates_are_off_a_sick_device_is_withdrawn_and_sharing_is_reported(make_cluster):
    with ExitStack() as stack:
        rig = Rig(make_cluster(nodes=0, feature_gates=False), stack)
        shared = device("shared", use="share", speed_mbps=1000)
        rig.start([shared, device("sick", unhealthy=NO_CARRIER)])
        rig.wait_pool([shared])
        assert "DRAConsumableCapacity" in rig.wait_event("DeviceSharingUnavailable")["message"]
        assert not rig.check("sharing").ok
        assert rig.status().ready
        assert "drops device taints" in rig.verdicts()["sick"].why_not

        rig.offer([shared, device("sick")])
        assert rig.writes() == 2


@pytest.mark.parametrize(
    ("rule", "told"), [("4: 'rack' in node.labels", {"rack": "r7"}), ("4: true", None)]
)
def test_netagent_is_told_the_nodes_labels_only_if_a_vf_rule_reads_them(rig, rule, told):
    rig.cluster.kubectl("label", "node", rig.host.name, "rack=r7")
    rig.start(devices(1), f"--sriov-vfs={rule}")
    rig.wait_pool(devices(1))
    assert rig.netagent.questions[-1].node_labels == told
