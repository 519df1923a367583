import json
import os

import msgspec
import pytest
from msgspec.structs import replace

from nicbus.bus.claim_messages import Attachment, Condition, DeviceNode, DeviceStatus
from nicbus.bus.messages import Ref, Refused, Sandbox
from nicbus.kube.claims import Claim
from nicbus.kube.pods import Pod
from nicbus.settings.model import Settings
from nicbus_plugin.containers import cdi
from nicbus_plugin.effects import status
from nicbus_plugin.effects.checkpoint import JsonStore
from nicbus_plugin.folders import DiskFolder
from nicbus_plugin.lifecycle.configs import user_configs
from nicbus_plugin.lifecycle.needs import grants
from nicbus_plugin.lifecycle.saved import PodNeeds

REF = Ref(namespace="default", name="a", uid="1f")
VERBS = DeviceNode(path="/dev/infiniband/uverbs0", major=231, minor=192)


def device(name, request="nic", **more):
    return DeviceStatus(request=request, pool="node1", device=name, **more)


def attachment(*devices):
    sandbox = Sandbox(id="s", pod=REF, netns="/run/netns/cni-1")
    return Attachment(claim=REF, sandbox=sandbox, devices=devices)


def specs(folder, **settings):
    kubelet = folder.with_name(f"{folder.name}-kubelet")
    return cdi.Specs(
        Settings(cdi_dir=folder, kubelet_root_dir=kubelet, **settings), DiskFolder, {}.get
    )


def written(folder, one, **settings):
    specs(folder, **settings).write([one])
    [path] = folder.iterdir()
    return json.loads(path.read_text())


def test_a_spec_defines_exactly_the_ids_that_prepare_gave_in_any_order(tmp_path):
    devices = [
        device("b", share_id="2", env={"PCI": "b"}),
        device("a", "nic-2", nodes=(VERBS,)),
        device("b", share_id="1", env={"PCI": "a"}),
        device("c", "fast/second"),
    ]
    spec = written(tmp_path, attachment(*devices))

    promised = cdi.ids(REF.uid, grants(reversed(devices))).values()
    assert len(set(promised)) == 4
    assert {f"{spec['kind']}={one['name']}" for one in spec["devices"]} == set(promised)
    edits = spec["devices"][1]["containerEdits"]
    assert "PCI=b,a" in edits["env"]
    assert [(n["path"], n["major"], n["minor"]) for n in edits["deviceNodes"]] == [
        ("/dev/infiniband/uverbs0", 231, 192)
    ]


def test_a_mount_stands_in_for_the_hook_on_a_host_that_has_no_test_program(tmp_path):
    usr, one = tmp_path / "usr", attachment(device("a"))
    edits = written(tmp_path / "cdi", one, host_usr_dir=usr)["containerEdits"]
    assert "hooks" not in edits
    assert [mount["hostPath"] for mount in edits["mounts"]] == ["/run/netns/cni-1"]

    (usr / "bin").mkdir(parents=True)
    (usr / "bin/test").symlink_to("/bin/only-on-the-host")
    [hook] = written(tmp_path / "cdi", one, host_usr_dir=usr)["containerEdits"]["hooks"]
    assert hook["args"] == ["test", "/proc/self/ns/net", "-ef", "/run/netns/cni-1"]


def test_removing_stale_specs_spares_other_drivers(tmp_path):
    written(tmp_path, attachment(device("a")))
    (tmp_path / "gpu.json").touch()
    specs(tmp_path).keep_only([])
    assert [path.name for path in tmp_path.iterdir()] == ["gpu.json"]


def test_a_uid_that_is_no_file_name_is_refused(tmp_path):
    with pytest.raises(Refused, match="not a Kubernetes name or uid"):
        specs(tmp_path).remove("../x")


def test_status_stays_within_the_apis_limits():
    ips = ("2001:DB8:0::1/64", "2001:db8::1/64", *(f"192.0.2.{n}/24" for n in range(1, 40)))
    [entry] = msgspec.to_builtins(status.entries([device("a", ips=ips, share_id="s")], ()))
    assert entry["shareID"] == "s"
    assert list(entry["networkData"]["ips"]) == ["2001:db8::1/64", *ips[2:17]]


def test_a_condition_keeps_its_time_until_its_status_changes(monkeypatch):
    ready = Condition(type="Ready", ok=True, reason="NetworkDeviceReady")
    monkeypatch.setattr("time.time", lambda: 0)
    before = status.entries([device("a", conditions=(ready,))], ())
    monkeypatch.setattr("time.time", lambda: 60)

    assert status.entries([device("a", conditions=(ready,))], before) == before
    [after] = status.entries([device("a", conditions=(replace(ready, ok=False),))], before)
    assert after.conditions[0].last_transition_time == "1970-01-01T00:01:00Z"


def test_a_damaged_index_file_costs_only_its_own_pod(tmp_path):
    store = JsonStore(DiskFolder(tmp_path), PodNeeds)
    store.put("1f", PodNeeds(pod=REF))
    (tmp_path / "2e.json").write_bytes(b'{"pod": \xff')
    assert store.load() == {"1f": PodNeeds(pod=REF)}
    assert not (tmp_path / "2e.json").exists()


def test_a_pods_claims_are_named_by_its_spec_its_status_and_its_extended_resources():
    pod = {
        "metadata": {},
        "spec": {"resourceClaims": [{"resourceClaimName": "a"}, {"name": "templated"}]},
        "status": {
            "resourceClaimStatuses": [{"resourceClaimName": "b"}, {"name": "unneeded"}],
            "extendedResourceClaimStatus": {"resourceClaimName": "c"},
        },
    }
    assert msgspec.convert(pod, Pod).claim_names() == ("a", "b", "c")


def test_the_faults_of_all_requests_come_at_once():
    results = [{"request": r, "driver": "dra.net", "pool": "n", "device": r} for r in "ab"]
    config = [
        {"source": "FromClaim", "requests": [r], "opaque": {"driver": "dra.net", "parameters": p}}
        for r, p in {"a": {"interface": {"mtu": 1}}, "b": {"routs": []}}.items()
    ]
    allocation = {"devices": {"results": results, "config": config}}
    raw = json.dumps({"metadata": {}, "status": {"allocation": allocation}})
    with pytest.raises(Refused, match=r"request a .*interface\.mtu.*request b .*routs"):
        user_configs(msgspec.json.decode(raw, type=Claim))


def test_a_metadata_file_is_changed_in_place_and_outlives_its_spec(tmp_path):
    def mounted(**fields):
        spec = written(tmp_path, attachment(device("a", "fast/second", **fields)))
        [mount] = spec["devices"][0]["containerEdits"]["mounts"]
        return mount

    mount = mounted(ips=("192.0.2.5/24",), pod_claim_name="../../etc")
    assert mount["containerPath"].endswith("/resourceclaims/a/fast/dra.net-metadata.json")
    with open(mount["hostPath"]) as as_in_a_container:
        for _ in range(2):
            mounted(ips=("192.0.2.6/24",))
        seen, older = map(json.loads, as_in_a_container.read().strip().splitlines())
    versions = [version.pop("apiVersion").partition("/")[2] for version in (seen, older)]
    assert (versions, older) == (["v1beta1", "v1alpha1"], seen)
    [request] = seen["requests"]
    assert (seen["metadata"]["generation"], request["name"]) == (2, "fast/second")
    assert request["devices"][0]["networkData"] == {"ips": ["192.0.2.6/24"]}

    specs(tmp_path).remove(REF.uid)
    assert os.path.exists(mount["hostPath"])
    specs(tmp_path).metadata.remove(REF.uid)
    assert not os.path.exists(mount["hostPath"])


def test_a_running_containers_metadata_file_follows_a_device_that_goes_and_comes_back(tmp_path):
    well = device("a", conditions=(Condition("Ready", True, "NetworkDeviceReady"),))
    gone = device("a", conditions=(Condition("Ready", False, "DeviceMissing"),), missing=True)
    [mount] = written(tmp_path, attachment(well))["devices"][0]["containerEdits"]["mounts"]

    def health(file):
        file.seek(0)
        return json.loads(file.readline())["requests"][0]["devices"][0]["attributes"]

    with open(mount["hostPath"], "rb", buffering=0) as as_in_a_container:
        assert health(as_in_a_container) == {"dra.net/healthy": {"bool": True}}
        specs(tmp_path).remove(REF.uid)
        specs(tmp_path).metadata.update(REF, [gone])
        assert health(as_in_a_container) == {
            "dra.net/healthy": {"bool": False},
            "dra.net/unhealthyReason": {"string": "DeviceMissing"},
        }
        written(tmp_path, attachment(well))
        assert health(as_in_a_container) == {"dra.net/healthy": {"bool": True}}
