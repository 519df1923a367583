"""Label selectors. tests/cluster/test_services.py also asks the API server about these texts."""

import msgspec
import pytest

from nicbus.kube.labels import LabelSelector, parse_selector
from tests.support.selectors import BAD, LABELS, SELECTED


@pytest.mark.parametrize("text", SELECTED)
def test_a_selector_picks_what_kubectl_picks(text):
    selector = parse_selector(text)
    assert [name for name in LABELS if selector.matches(LABELS[name])] == SELECTED[text].split()


@pytest.mark.parametrize("text", BAD)
def test_a_bad_selector_is_refused_with_its_cause(text):
    with pytest.raises(ValueError, match=BAD[text]):
        parse_selector(text)


def test_a_selector_has_a_bounded_length():
    with pytest.raises(ValueError, match="the limit is 4096"):
        parse_selector("a=b," * 2000 + "c")


def test_an_objects_selector_needs_all_of_its_labels_and_expressions():
    def picked(**fields):
        selector = msgspec.convert(fields, LabelSelector)
        return [name for name in LABELS if selector.matches(LABELS[name])]

    no_rank = [{"key": "rank", "operator": "DoesNotExist"}]
    assert picked() == list(LABELS)
    assert picked(matchLabels={"app": "web"}) == ["web"]
    assert picked(matchLabels={"app": "web"}, matchExpressions=no_rank) == []
    assert picked(matchExpressions=[{"key": "app", "operator": "Like"}]) == []
