"""What `nicbus bundle` takes from the cluster, and what it leaves there."""

import json
import secrets
import tarfile

from nicbus_lab import workloads
from tests.support import NICBUS, opaque, request

GPU, SECRET = "gpu.example.com", "hunter2"


def bundle(cluster, *args):
    """The text of each file, by its name."""
    path = cluster.folder / f"{secrets.token_hex(4)}.tar.gz"
    cluster.control_plane.run(*NICBUS, "bundle", path, *args)
    with tarfile.open(path) as archive:
        return {
            member.name.partition("/")[2]: archive.extractfile(member).read().decode()
            for member in archive
        }


def objects(text):
    return {item["metadata"]["name"]: item for item in map(json.loads, text.splitlines())}


def test_only_nicbuss_objects_and_listed_fields_go_in(control_plane):
    api = control_plane.api
    api.create(workloads.device_class("gpus", {"licence": SECRET}, driver=GPU))
    api.create(workloads.device_class("storage", {"interface": {"mtu": 9000, "psk": SECRET}}))
    gpu = request(None, "gpu", "gpus", selectors=[{"cel": {"expression": f'"{SECRET}" != ""'}}])
    configs = [opaque({"env": {"KEY": SECRET}, "routes": [{"pin": SECRET}]})]
    configs.append(opaque({"pin": SECRET}, driver=GPU))
    control_plane.claim_devices([gpu], name="only-a-gpu")
    control_plane.claim_devices([request(None, class_name="storage")], name="pending")
    control_plane.claim_devices([gpu, request(None)], configs, name="both")
    theirs, ours = ({"driver": driver, "pool": "a", "device": "b"} for driver in (GPU, "dra.net"))
    results = [theirs | {"request": "gpu"}, ours | {"request": "nic"}]
    allocated = [config | {"source": "FromClaim"} for config in configs]
    status = {
        "allocation": {"devices": {"results": results, "config": allocated}},
        "devices": [
            theirs | {"data": {"login": SECRET}, "networkData": {"interfaceName": SECRET}},
            ours | {"networkData": {"interfaceName": "net1"}},
        ],
    }
    api.patch("ResourceClaim", "both", {"status": status}, part="status")
    texts = {"annotations": {"note": SECRET}, "labels": {"note": SECRET}}
    api.patch("ResourceClaim", "both", {"metadata": texts})

    files = bundle(control_plane)

    assert [name for name, text in files.items() if SECRET in text or GPU in text] == []
    classes, claims = objects(files["deviceclasses.jsonl"]), objects(files["resourceclaims.jsonl"])
    assert (set(classes), set(claims)) == ({"dra.net", "storage"}, {"both", "pending"})
    (config,) = classes["storage"]["spec"]["config"]
    assert config["opaque"]["parameters"] == {"interface": {"mtu": 9000, "psk": "[redacted]"}}
    (device,) = claims["both"]["status"]["devices"]
    assert device["networkData"] == {"interfaceName": "net1"}
    assert claims["both"]["spec"]["devices"]["requests"][0] == {"name": "gpu"}


def test_with_a_namespace_nothing_of_another_goes_in(control_plane):
    api, own = control_plane.api, control_plane.api.namespace
    for number, namespace in enumerate(("rival", own), 1):
        control_plane.use_namespace(namespace)
        claim = control_plane.claim(name=f"claim-{number}")
        about = {"kind": claim.kind, "namespace": namespace, "name": claim.name}
        event = {"involvedObject": about, "reportingComponent": "dra.net"}
        api.create({"kind": "Event", "metadata": {"name": f"event-{number}"}, **event})
        parent = {"resource": "resourceclaims", "namespace": namespace, "name": claim.name}
        labels = {"ipaddress.kubernetes.io/managed-by": "dra.net"}
        metadata = {"name": f"192.0.2.{number}", "labels": labels}
        api.create({"kind": "IPAddress", "metadata": metadata, "spec": {"parentRef": parent}})
    lists = ("resourceclaims.jsonl", "events.jsonl", "ipaddresses.jsonl")

    every, narrowed = bundle(control_plane), bundle(control_plane, "-n", own)

    assert [len(objects(every[name])) for name in lists] == [2, 2, 2]
    assert [list(objects(narrowed[name])) for name in lists] == [
        ["claim-2"],
        ["event-2"],
        ["192.0.2.2"],
    ]
    assert [name for name, text in narrowed.items() if "rival" in text] == []
    assert f"not about the namespace {own}" in narrowed["README.txt"]
