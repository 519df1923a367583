"""Kubernetes quantities. The API server respells them (1000M as 1G), so compare their values."""

import math
import re
from fractions import Fraction

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_QUANTITY = re.compile(
    r"([+-]?(?:\d{1,64}\.?\d{0,64}|\.\d{1,64}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]?))",
    re.ASCII,
)


def parse_quantity(text: str | int) -> int:
    """The value, rounded up to a whole number as Kubernetes rounds it. Raises ValueError."""
    if (match := _QUANTITY.fullmatch(str(text))) is None:
        raise ValueError(f"{text!r} is not a quantity: write it like 100, 500M, 1.5G or 2Gi")
    number, exponent, suffix = match.groups()
    if suffix in _BINARY:
        return math.ceil(Fraction(number) * (1 << _BINARY[suffix]))
    return math.ceil(Fraction(number) * Fraction(10) ** int(exponent or _DECIMAL[suffix]))
