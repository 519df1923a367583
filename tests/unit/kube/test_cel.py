import pytest

from nicbus.base import cel
from nicbus.base.attributes import Version
from nicbus.base.cel import DEFAULT_FILTER

ATTRIBUTES = {"s": "x", "i": 5, "b": True, "l": [0, 1], "v": Version(version="1.2.3")}


@pytest.mark.parametrize(
    "expression",
    [
        'attributes["s"].StringValue.startsWith("x")',
        'attributes["i"].IntValue > 4 && attributes["b"].BoolValue',
        '1 in attributes["l"].IntValues && attributes["v"].VersionValue == "1.2.3"',
        'attributes["s"].IntValue == 0 && !has(attributes["s"].IntValue)',
        '!("other" in attributes)',
        'attributes["other"].BoolValue || true',
    ],
)
def test_attributes_have_the_shape_that_dranets_filters_expect(expression):
    assert cel.compile(expression)(ATTRIBUTES) == cel.Outcome(True)


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("false", ""),
        ('attributes["other"].StringValue != "x"', "the device has no attribute other"),
        ('1 / attributes["s"].IntValue == 1', "divide by zero"),
        ("dyn(1)", "it gave int, not true or false"),
    ],
)
def test_an_error_is_told_from_false_and_never_matches(expression, error):
    outcome = cel.compile(expression)(ATTRIBUTES)
    assert (bool(outcome), outcome.error) == (False, error)


@pytest.mark.parametrize(
    ("expression", "fault"),
    [
        ("1 +", "column 4: Syntax error"),
        ("device.driver == 1", "undeclared reference"),
        ('attributes["s"].string == ""', "undefined field 'string'"),
        ('attributes["i"].IntValue == "5"', "no matching overload"),
        ('attributes["s"].StringValue', "it gives string, not true or false"),
    ],
)
def test_a_faulty_expression_is_refused_before_any_device_is_seen(expression, fault):
    with pytest.raises(ValueError, match=fault):
        cel.compile(expression)


@pytest.mark.parametrize("kind", [None, "veth", "device", "", 0, True])
def test_the_default_filter_without_the_runtime_agrees_with_the_runtime(kind):
    attributes = {} if kind is None else {"dra.net/type": kind}
    assert cel.compile(DEFAULT_FILTER)(attributes) == cel.compile(f"({DEFAULT_FILTER})")(attributes)
