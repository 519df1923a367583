"""`nicbus controller` as a program: its Lease, probes and exit."""

from nicbus_lab.controller import LEASE
from tests.support import wait_for


def holder(api):
    return api.get(*LEASE)["spec"].get("holderIdentity", "")


def test_one_controller_leads_and_another_follows_it_however_it_ends(
    control_plane, start_controller
):
    api, brief = control_plane.api, "--lease-duration=6s"
    first = start_controller(control_plane, brief, "--hostname-override=first")
    second = start_controller(control_plane, brief, "--hostname-override=second", wait=False)
    wait_for(lambda: second.http_get("/readyz")[0] == 200)
    assert not second.is_leading()
    assert holder(api).startswith("first_")

    first.process.freeze()
    second.wait_leading()
    first.process.thaw()
    assert not first.is_leading()
    first.process.wait_output("lost the Lease")
    assert holder(api).startswith("second_")

    first.process.freeze()
    assert second.process.stop() == 0
    assert holder(api) == ""
    first.process.thaw()
    first.wait_leading()
