"""`nicbus test` where nicbus runs from its chart, so that the probers run in nicbus's own image."""

import json

import pytest

from nicbus_lab import image_chart
from nicbus_lab.cluster import Cluster
from nicbus_lab.fabric import Fabric
from tests.support import NICBUS
from tests.support.helm import Release

pytestmark = [pytest.mark.xdist_group("docker"), pytest.mark.timeout(900)]


def test_a_sound_fabric_passes_with_no_image_but_nicbuss(engine, image, show_logs):
    with Cluster(nodes=2, start_guard=False) as cluster:
        show_logs(cluster)
        engine.docker("save", f"--output={cluster.folder}/image.tar", image)
        for node in cluster.nodes:
            node.import_image(cluster.folder / "image.tar")
        cluster.api.delete("DeviceClass", "dra.net")  # The chart brings its own.
        fabric = Fabric(cluster.nodes, rails=1)
        Release(cluster, image_chart.CHART, image).install(None, "--set=controller.enabled=false")
        cluster.api.create(fabric.device_class())
        fabric.wait_published(cluster)

        command = ("env", "--unset=NICBUS_PROBE_IMAGE", *NICBUS, "test", "rails", "-o", "json")
        done = cluster.control_plane.attempt(*command, timeout_s=240)

        assert done.returncode == 0, done.stdout + done.stderr
        report = json.loads(done.stdout)
        assert (report["findings"], report["untested"]) == ([], [])
        events = cluster.api.list("Event", "default")
        pulls = [event["message"] for event in events if event["reason"] == "Pulled"]
        assert len(pulls) == 2
        assert all(image in message for message in pulls)
