"""A class's or a claim's CEL selectors, evaluated as the scheduler does."""

import difflib
import functools
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

from nicbus import DRIVER
from nicbus.base import cel
from nicbus.base.attributes import Version
from nicbus.base.cel import Outcome
from nicbus.kube.quantity import parse_quantity
from nicbus.kube.resource_slice import Entry

ATTRIBUTES = (
    *("altNames", "defaultRoute"),
    *("ifName", "mac", "mtu", "encapsulation", "alias", "state", "type", "ipv4", "ipv6"),
    *("tcFilterNames", "tcxProgramNames", "ebpf", "sriov", "sriovVfs", "isSriovVf", "sfNumber"),
    *("virtual", "pciAddress", "pciId", "pciVendor", "pciDevice", "pciSubsystem", "numaNode"),
    *("pfName", "pfPciAddress", "vfIndex", "driver", "firmware", "speed", "rdma", "rdmaDevice"),
    *("switch", "switchPort", "switchMtu"),
)
# Kubernetes' CEL has these too, and nicbus's does not.
_OTHER_FUNCTIONS = re.compile(
    r"(?:\b(?:is(?:Semver|Quantity|IP|CIDR|URL)|ip|cidr|url|sets\.\w+|lists\.\w+|format\.\w+)"
    r"|\.(?:major|minor|patch|add|sub|sign|isInteger|as[A-Z]\w+|includes|find|findAll|sum|min|max"
    r"|isSorted|indexOf|lastIndexOf|slice|flatten|distinct|sort|sortBy|transform\w+|first|last))\("
    r"|\.(?:all|exists|existsOne)\(\w+, *\w+,"
)
_STRING = r"""[rR]?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_TOKEN = re.compile(rf"{_STRING}|//.*|&&|\|\||[.\[]\?|[\s\S]")
_READ = re.compile(
    r"""attributes\s*\[\s*["']([\w.-]+)["']\s*\]\s*(?:\.\??(\w+)\b(?!\()|\[\??["'](\w+)["']\])"""
)
_ASKED = re.compile(r"""["'](\w+)["']\s+in\s+device\.attributes\[["']([\w.-]+)["']\](?![.\[])""")


class Unsupported(ValueError):
    """The scheduler may well take the expression, but nicbus can't evaluate it."""


def attributes_in(expression: str) -> list[str]:
    """The full names of the attributes that the expression reads."""
    read = [f"{domain}/{field or key}" for domain, field, key in _READ.findall(expression)]
    asked = [f"{domain}/{name}" for name, domain in _ASKED.findall(expression)]
    return list(dict.fromkeys(read + asked))


def names_in_filter(expression: str) -> list[str]:
    """As `attributes_in`, for CEL in the shape of --filter."""
    return re.findall(r"""["']([\w.-]+/\w+)["']\s*(?:\]|in\s+attributes)""", expression)


def nearest_attribute(name: str, cutoff: float = 0.65) -> str:
    """The driver's attribute that is most like an unknown name. Empty if none is like it."""
    folded = {known.lower(): known for known in ATTRIBUTES}
    near = difflib.get_close_matches(name.lower(), folded, n=1, cutoff=cutoff)
    return folded[near[0]] if near else ""


def clauses(expression: str) -> list[str]:
    """The parts that must all be true."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(expression):
        depth += (token[0] in "([{") - (token in ")]}")
        if depth == 0 and token in ("||", "?"):
            return [" ".join(expression.split())]
        if depth == 0 and token == "&&":
            parts.append("")
        elif not token.startswith("//"):
            parts[-1] += " " if token == "\n" else token
    return [part.strip() for part in parts]


def _version(text: str) -> int:
    major, minor, patch = map(int, re.findall(r"\d+", text)[:3])
    return (major << 40) + (minor << 20) + patch


@functools.cache
def _environment() -> Any:
    """Quantities and versions are whole numbers here. The runtime is imported on use: 15 MiB."""
    from cel_expr_python import cel as runtime
    from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

    types = runtime.Type
    by_domain = types.Map(types.STRING, types.Map(types.STRING, types.DYN))
    variables = {
        "device.driver": types.STRING,
        "device.attributes": by_domain,
        "device.capacity": by_domain,
        "device.allowMultipleAllocations": types.BOOL,
    }
    readers = [("quantity", parse_quantity), ("semver", _version)]
    methods = [
        ("compareTo", types.INT, lambda left, right: (left > right) - (left < right)),
        ("isGreaterThan", types.BOOL, operator.gt),
        ("isLessThan", types.BOOL, operator.lt),
    ]
    overloads: list[tuple[str, tuple[Any, ...]]]
    overloads = [(name, (types.INT, [types.STRING], False, work)) for name, work in readers]
    overloads += ((name, (gives, [types.INT] * 2, True, work)) for name, gives, work in methods)
    return runtime.NewEnv(
        variables=variables,
        extensions=[
            ext_optional.ExtOptional(),
            ext_bindings.ExtBindings(),
            ext_strings.ExtStrings(),
        ],
        functions=[runtime.FunctionDecl(n, [runtime.Overload(n, *rest)]) for n, rest in overloads],
    )


class Selector:
    """Call it with one of the driver's devices. It never raises."""

    def __init__(self, expression: str) -> None:
        """Raises ValueError, or Unsupported."""
        self.expression = expression
        try:
            self._program = cel.program(expression, _environment())
        except ValueError:
            if _OTHER_FUNCTIONS.search(expression) or re.search(r"\bdevice\b(?!\.)", expression):
                raise Unsupported("it uses a function that only Kubernetes has") from None
            raise
        self._words = set(re.findall(r"\w+", expression))
        self._domains = re.findall(r"""\[\s*["']([\w.-]+)["']""", expression)
        self._outcomes: dict[str, Outcome] = {}  # Most devices are alike in what it reads.

    def __call__(self, device: Entry) -> Outcome:
        values = {name: value.plain() for name, value in self._named(device.attributes)}
        amounts = {name: int(capacity.value) for name, capacity in self._named(device.capacity)}
        key = repr((values, amounts, device.allow_multiple_allocations))
        if key not in self._outcomes:
            data = {
                "device.driver": DRIVER,
                "device.attributes": self._by_domain(values),
                "device.capacity": self._by_domain(amounts),
                "device.allowMultipleAllocations": device.allow_multiple_allocations,
            }
            self._outcomes[key] = cel.outcome(self._program, data)
        return self._outcomes[key]

    def _named(self, values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        return (pair for pair in values.items() if pair[0].rpartition("/")[2] in self._words)

    def _by_domain(self, values: Mapping[str, object]) -> dict[str, dict[str, object]]:
        by_domain: dict[str, dict[str, object]] = {domain: {} for domain in self._domains}
        for full_name, value in values.items():
            domain, _, name = full_name.rpartition("/")
            plain = _version(value.version) if isinstance(value, Version) else value
            by_domain.setdefault(domain or DRIVER, {})[name] = plain
        return by_domain
