"""The flags that limit what a claim may say."""

from tests.support import Driver

REFUSED = "ClaimPrepareFailed"


def test_the_flags_and_a_final_class_bind_a_claim_and_leave_the_class_free(cluster, node):
    node.add_nics(["data0", "data1", "data2", "data3"])
    node.add_nic("data4", "192.0.2.2/24")
    fields = "--claim-fields=interface.name,interface.addresses,interface.mtu"
    Driver(node, fields, "--reserved-subnets=192.0.2.0/28").start()
    final = {"final": True, "interface": {"mtu": 1400}}
    route = {"routes": [{"destination": "198.51.100.0/24", "scope": 253}]}
    refused = {
        "--claim-fields": cluster.claim("data0", route),
        "--reserved-subnets": cluster.claim(
            "data1", {"interface": {"addresses": ["192.0.2.1/24"]}}
        ),
        "is final": cluster.claim("data2", {"interface": {"mtu": 9000}}, class_config=final),
        "192.0.2.0/28": cluster.claim("data4"),
    }
    waiting = [cluster.pod(claim) for claim in refused.values()]
    own = {"interface": {"name": "net1", "addresses": ["192.0.2.20/24"]}}
    pod = cluster.start_pod(cluster.claim("data3", own, class_config=final | route))

    assert pod.net.links()["net1"]["mtu"] == 1400
    assert pod.net.ip_json("route get 198.51.100.1")[0]["dev"] == "net1"
    for rule, claim in refused.items():
        claim.wait_event(REFUSED, rule)
    assert not any(one.has_started() for one in waiting)
