"""containerd 2: one NRI call for each kind of event, and plugins that a pod can require."""

from tests.support import Driver
from tests.support.stage import ALLOW, Stage

REQUIRED = {"required-plugins.noderesource.dev": '["dra.net"]'}


def test_a_pod_that_requires_the_plugin_waits_for_it_though_it_lists_no_claim(make_cluster):
    cluster = make_cluster(containerd2=True, start_guard=False)
    stage, driver = Stage(cluster, cluster.nodes[0]), Driver(cluster.nodes[0], ALLOW).start()
    assert "containerd 2." in driver["plugin"].output()
    running = stage.actor()
    running.assert_never_bare()

    with stage.sandboxes_held():
        required = stage.actor(listed=False, annotations=REQUIRED)
        listed, unlisted = stage.pair()
        plain = stage.plain()
        stage.wait_sandboxes(5)
        driver.freeze()

    plain.wait_starts()
    assert unlisted.wait_starts() == [False]
    required.pod.wait_event("Failed", 'required plugin "dra.net" not present')
    listed.pod.wait_event("Failed", "unresolvable CDI devices dra.net/nic")
    assert not required.starts() + listed.starts()

    driver.thaw()

    for actor in (required, listed):
        actor.hurry_once_attached()
        assert actor.wait_starts() == [True]
    unlisted.assert_mended_and_told()
    running.kill_sandbox()
    running.assert_never_bare(2)
    stage.end(running, required, listed, unlisted, plain)
