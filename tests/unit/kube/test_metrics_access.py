"""Who sees the series that name a pod. test_monitoring.py asks a real port."""

import pytest

from nicbus.service.service import Service
from nicbus.settings.model import Settings
from nicbus_events import scrape
from nicbus_events.access import CHECK, Access

OUTSIDE = "192.0.2.7"


def service_with(**settings):
    return Service("events", Settings(**settings))


@pytest.mark.parametrize(
    ("peer", "is_allowed"),
    [
        *((peer, True) for peer in ("127.0.0.1", "::1", "::ffff:127.0.0.1")),
        *((peer, False) for peer in (OUTSIDE, f"::ffff:{OUTSIDE}", "fe80::1%eth0", "", None)),
    ],
)
async def test_with_nothing_set_only_loopback_sees_pods(peer, is_allowed):
    assert Access(service_with()).may_see_pods(peer, "Bearer ") == is_allowed
    assert Access(service_with(public_pod_metrics=True)).may_see_pods(peer, "")


async def test_only_the_whole_token_counts(tmp_path):
    (tmp_path / "token").write_text("s3cret\n")
    access = Access(service_with(metrics_token_file=f"{tmp_path}/token"))
    for header in ("Bearer s3cret", "bearer  s3cret"):
        assert access.may_see_pods(OUTSIDE, header)
    for header in ("", "s3cret", "Basic s3cret", "Bearer s3c", "Bearer s3cret2", "Bearer é\udcff"):
        assert not access.may_see_pods(OUTSIDE, header)


@pytest.mark.parametrize("content", [None, "", "\n", "a b", "a" * 5000], ids=lambda c: repr(c)[:9])
async def test_a_bad_token_file_admits_nobody_and_is_reported_until_it_is_mended(tmp_path, content):
    path = tmp_path / "token"
    if content is not None:
        path.write_text(content)
    service = service_with(metrics_token_file=str(path))
    access = Access(service)

    def check():
        return next(check for check in service.status().checks if check.name == CHECK)

    assert (check().ok, check().required, str(path) in check().message) == (False, False, True)
    assert not access.may_see_pods(OUTSIDE, f"Bearer {content or ''}")
    path.write_text("new")
    assert access.may_see_pods(OUTSIDE, "Bearer new")
    assert check().ok


@pytest.mark.parametrize(
    ("labels", "is_public"),
    [
        ('device="a"', True),
        ('device="a",pod=""', True),
        (r'device="a,pod=\"b"', True),
        ('device="a",pod="b"', False),
        ('namespace="b"', False),
        ('claim="b",device="a"', False),
    ],
)
def test_a_series_is_public_unless_it_names_a_pod_a_namespace_or_a_claim(labels, is_public):
    texts = {"netagent": f"# TYPE a gauge\na{{{labels}}} 1\n"}
    assert (labels in scrape.merge(texts, with_pods=False)) == is_public
    assert labels in scrape.merge(texts, with_pods=True)
