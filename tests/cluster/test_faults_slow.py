"""Work that takes longer than the 2 s that the runtime gives an NRI plugin."""

from tests.support import Driver, opaque, request, wait_for
from tests.support.hurt import HURT
from tests.support.stage import ALLOW


def test_with_dhcp_answering_after_5_s_no_container_starts_before_its_lease(stage, cluster, driver):
    cluster.switch.add_address("203.0.113.1/24")
    nics = [stage.add_nic(), stage.add_nic()]
    leases = {nic: f"203.0.113.{50 + number}" for number, nic in enumerate(nics)}
    server = cluster.switch.dnsmasq(
        "--dhcp-range=203.0.113.10,203.0.113.99",
        "--dhcp-reply-delay=5",
        *(f"--dhcp-host={stage.node.nics[nic].mac},{address}" for nic, address in leases.items()),
    )
    server.freeze()
    config = {"interface": {"name": "net1", "dhcp": True}}
    pair = [
        stage.cast(cluster.claim(nic, config), nic, {"net1": leases[nic]}, listed=listed)
        for nic, listed in zip(nics, (True, False), strict=True)
    ]
    wait_for(lambda: sum("journal row" in one for one in stage.leftovers()) == 2)

    plain = stage.plain()
    plain.wait_starts()
    assert not any(actor.starts() for actor in pair)
    server.thaw()

    for actor in pair:
        actor.assert_never_bare()
    stage.end(*pair, plain)


def test_eight_nics_that_each_take_half_a_second_are_all_there_at_the_start(stage, cluster, node):
    Driver(node, command=HURT).start()
    stage.order("slow 0.5")
    pair = []
    for listed in (True, False):
        nics = {f"net{number}": stage.add_nic() for number in range(8)}
        claim = cluster.claim_devices(
            [request(nic, name) for name, nic in nics.items()],
            [opaque({"interface": {"name": name}}, name) for name in nics],
        )
        wanted = {name: stage.address_of(nic) for name, nic in nics.items()}
        pair.append(stage.cast(claim, "", wanted, listed=listed))

    for actor in pair:
        actor.hurry_once_attached()
        actor.assert_never_bare()
        assert not actor.pod.events("FailedCreatePodSandBox")
    stage.end(*pair)


def test_an_attach_that_fails_after_its_sandbox_was_accepted_is_told_and_retried(
    stage, node, no_start_guard
):
    Driver(node, ALLOW, command=HURT).start()
    stage.order("hold")
    unlisted = stage.actor(listed=False)
    unlisted.pod.wait_event("Failed", "not attached yet")
    sandbox = unlisted.pod.task().id

    stage.order("slow 0 fail")

    unlisted.pod.wait_event("NetworkDeviceAttachFailed", "the card has stopped answering")
    unlisted.assert_never_bare()
    assert unlisted.pod.task().id == sandbox
    stage.end(unlisted)
