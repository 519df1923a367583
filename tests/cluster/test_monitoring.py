"""The metrics, and the chart's alerts and dashboard, with Debian's Prometheus."""

import base64
import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from nicbus.base.reasons import Reason
from nicbus_lab import image_chart, programs
from nicbus_lab.apt import output_of
from nicbus_lab.programs import Package
from tests.support import Driver, wait_for
from tests.support.sysfs import Sysfs

PROMETHEUS = Package(("prometheus", "promtool"), debian="prometheus")
POOLED = {"interface": {"name": "net1"}, "ipam": {"ranges": [{"subnet": "192.0.2.16/28"}]}}
RAIL = "0000:41:00.0"


@pytest.fixture
def installed(pytestconfig):
    settings = (f"monitoring.{one}=true" for one in ("podMonitor", "alerts", "dashboard"))
    found = image_chart.objects(pytestconfig.rootpath / image_chart.CHART, *settings)
    return {one["kind"]: one for one in found if one["metadata"]["name"] != "nicbus-controller"}


def samples(driver, name, **labels):
    families = text_string_to_metric_families(driver.http_get("/metrics")[1])
    every = (sample for family in families for sample in family.samples if sample.name == name)
    return [one.value for one in every if labels.items() <= one.labels.items()]


def test_each_alert_fires_for_its_fault_alone(installed, pytestconfig):
    top, promtool = pytestconfig.rootpath, programs.require([PROMETHEUS]) / "promtool"
    for cases in (top / "tests/monitoring").glob("*alerts.yaml"):
        assert "SUCCESS" in output_of(promtool, "test", "rules", cases)
    tested = yaml.safe_load((top / image_chart.CHART / "files/alerts.yaml").read_text())
    assert installed["PrometheusRule"]["spec"] == tested


def test_a_devices_series_follow_it_into_a_pod_and_end_with_that(cluster, node):
    cluster.switch.add_address("192.0.2.1/24")
    nic = node.add_nic("data0")
    driver = Driver(node).start()
    for reason in Reason:
        assert set(samples(driver, "nicbus_failures_total", reason=reason)) == {0}
    said = {"interface": {"name": "net1", "addresses": ["192.0.2.5/24"]}}
    pod = cluster.start_pod(cluster.claim("data0", said))
    own = {"device": "data0", "namespace": pod.namespace, "pod": pod.name, "interface": "net1"}
    [before] = samples(driver, "nicbus_device_transmit_bytes_total", **own)

    assert pod.can_ping("192.0.2.1", "-s1400")
    assert samples(driver, "nicbus_device_transmit_bytes_total", **own)[0] > before + 1400
    assert samples(driver, "nicbus_device_healthy", device="data0") == [1]
    nic.set_carrier(False)
    wait_for(lambda: samples(driver, "nicbus_device_healthy", **own) == [0])

    pod.delete()
    assert pod.name not in driver.http_get("/metrics")[1]
    wait_for(lambda: samples(driver, "nicbus_device_healthy", device="data0") == [0])


def test_other_hosts_see_pods_only_with_the_token_of_the_moment(cluster, node):
    node.add_nics(["data0", "data1"])
    node.write("/run/token", "first\n")
    driver = Driver(node, "--metrics-token-file=/run/token").start()
    pod = cluster.start_pod(cluster.claim("data0", name="private"), name="private")

    def get(path, token=""):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        with closing(HTTPConnection(node.address, 9177, timeout=10)) as connection:
            with cluster.control_plane.entered():
                connection.connect()
            connection.request("GET", path, headers=headers | {"X-Forwarded-For": "127.0.0.1"})
            return connection.getresponse().read().decode()

    for page in (get("/metrics"), get("/metrics", "wrong")):
        assert pod.name not in page
        assert pod.namespace not in page
        assert 'device="data1"' in page
        assert "dranet_driver_dra_plugin_requests_total{" in page
        assert 'nicbus_pod_series_withheld{service="events"} 1' in page
    assert pod.name in get("/metrics", "first")
    node.write("/run/token", "second")
    assert pod.name not in get("/metrics", "first")
    assert pod.name in get("/metrics", "second")

    driver.kill("publisher")
    assert get("/healthz") == "publisher is not ok: `nicbus status` says why\n"
    assert "publisher is not answering" in get("/healthz", "second")
    driver.start("publisher")


def test_every_query_of_the_dashboard_finds_data(cluster, node, installed, tmp_path):
    programs.require([PROMETHEUS])
    node.add_nics(["data0", "rail0"])
    sysfs = Sysfs(tmp_path / "sys")
    sysfs.add_function(RAIL)
    sysfs.add_link(RAIL, "rail0")
    sysfs.add_rdma(RAIL, "mlx5_0", layer="Ethernet", links=("rail0",))
    port = "class/infiniband/mlx5_0/ports/1"
    sysfs.write(f"{port}/counters", port_rcv_data=5, port_xmit_data=7, symbol_error=0)
    sysfs.write(f"{port}/hw_counters", np_cnp_sent=3)
    [endpoint] = installed["PodMonitor"]["spec"]["podMetricsEndpoints"]
    key = endpoint["authorization"]["credentials"]["key"]
    node.write("/run/token", base64.b64decode(installed["Secret"]["data"][key]).decode())
    driver = Driver(node, f"--sysfs-root={sysfs.root}", "--metrics-token-file=/run/token").start()
    # What the operator makes of the PodMonitor, for a pod that it has found.
    found = {"__meta_kubernetes_pod_node_name": node.name, "namespace": "kube-system", "pod": "own"}
    relabel = json.dumps(endpoint["relabelings"]).replace("Label", "_label")
    job = {
        "job_name": "podMonitor/kube-system/nicbus/0",
        "scrape_interval": "1s",
        "honor_labels": endpoint["honorLabels"],
        "relabel_configs": json.loads(relabel),
        "static_configs": [{"targets": [f"{node.address}:9177"], "labels": found}],
        "authorization": {"credentials_file": "/run/token"},
    }
    node.write("/run/prometheus.yml", json.dumps({"scrape_configs": [job]}))
    flags = ("--config.file=/run/prometheus.yml", "--storage.tsdb.path=/run/prometheus")
    server = node.spawn("prometheus", *flags, "--web.listen-address=127.0.0.1:9090")

    def ask(query):
        url = f"http://127.0.0.1:9090/api/v1/query?{urlencode({'query': query})}"
        results = json.loads(node.run("busybox", "wget", "-qO-", "-Y", "off", url))["data"][
            "result"
        ]
        return [one["metric"] for one in results if one["value"][1] != "NaN"]

    try:
        wait_for(lambda: ask('up{job="nicbus"} == 1'))
        pod = cluster.start_pod(cluster.claim("data0", POOLED))
        panels = json.loads(installed["ConfigMap"]["data"]["nicbus.json"])["panels"]
        for query in (target["expr"] for panel in panels for target in panel["targets"]):
            filled = query.replace("$node", node.name).replace("$__rate_interval", "2m")
            wait_for(lambda filled=filled: ask(filled), filled, timeout_s=20)
        pods = {one["device"]: one.get("pod") for one in ask("nicbus_device_healthy")}
        assert pods == {"data0": pod.name, "pci-0000-41-00-0": None}
        assert samples(driver, "nicbus_rdma_port_receive_bytes_total") == [20]
    finally:
        server.stop()
