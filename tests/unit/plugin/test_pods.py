import msgspec
import pytest

from nicbus_plugin.objects import Pod

WHOLE, ONE_REQUEST = [{"name": "nic"}], [{"name": "nic", "request": "first"}]
EXTENDED = {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}


@pytest.mark.parametrize(
    ("init", "main", "status", "is_held_back"),
    [
        (WHOLE, WHOLE, {}, True),
        ([], WHOLE, {}, False),
        (WHOLE, [], {}, False),
        (WHOLE, ONE_REQUEST, {}, False),
        (WHOLE, WHOLE, EXTENDED, False),
    ],
)
def test_cdi_is_trusted_only_if_every_container_lists_every_claim_whole(
    init, main, status, is_held_back
):
    spec = {
        "resourceClaims": [{"name": "nic", "resourceClaimName": "fast"}],
        "initContainers": [{"resources": {"claims": init}}],
        "containers": [{"resources": {"claims": main}}],
    }
    pod = msgspec.convert({"metadata": {"name": "pod"}, "spec": spec, "status": status}, Pod)
    assert pod.lists_its_claims() is is_held_back
