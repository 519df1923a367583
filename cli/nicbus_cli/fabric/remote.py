"""The two programs of a test pod, as the command talks to them: the prober, and a shell."""

import asyncio
import json
import shlex
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

import msgspec

T = TypeVar("T")

_ANSWER_S = 120.0
_END = "nicbus-exit-status"


class Lost(Exception):
    """The pod can't be used. The text says why."""


class Stream(Protocol):
    """A program's standard input and output. Both methods raise OSError once it has gone."""

    async def write(self, data: bytes) -> None: ...

    async def read_line(self) -> bytes: ...


class Interface(msgspec.Struct):
    mtu: int
    addresses: dict[str, str]  # By kind: ipv4, ipv6 and link_local.


class Target(msgspec.Struct):
    link: str
    peer_link: str
    address: str
    peer_mtu: int
    packets: int
    is_strict: bool


class Probed(msgspec.Struct):
    has_reached: bool
    sent: int = 0
    lost: int = 0
    round_trip_us: float = 0.0
    largest_out: int = 0
    largest_back: int = 0


class _Answer(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: str = ""


class Prober:
    """prober.py documents the requests. Each raises Lost, and they must not overlap."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def open(self, token: str, links: Sequence[str]) -> dict[str, Interface]:
        return await self._ask(dict[str, Interface], "open", token=token, links=links)

    async def probe(self, targets: Sequence[Target]) -> list[Probed]:
        return await self._ask(list[Probed], "probe", targets=msgspec.to_builtins(targets))

    async def broadcast(self, labels: dict[str, str]) -> None:
        await self._ask(type(None), "broadcast", labels=labels)

    async def heard(self) -> list[tuple[str, str]]:
        return await self._ask(list[tuple[str, str]], "heard")

    async def longest_hold(self) -> float:
        return await self._ask(float, "longest_hold")

    async def gid(self, device: str, link: str) -> tuple[int, int | None]:
        return await self._ask(tuple[int, int | None], "gid", device=device, link=link)

    async def _ask(self, kind: type[T], request: str, **arguments: object) -> T:
        try:
            async with asyncio.timeout(_ANSWER_S):
                await self._stream.write(
                    json.dumps({"request": request, **arguments}).encode() + b"\n"
                )
                answer = msgspec.json.decode(await self._stream.read_line(), type=_Answer)
            if answer.error:
                raise Lost(f"its prober failed: {answer.error}")
            return msgspec.json.decode(answer.result, type=kind)
        except (OSError, msgspec.DecodeError) as error:
            raise Lost(f"its prober does not answer: {str(error) or 'it timed out'}") from None


class Ran(NamedTuple):
    status: int
    output: str


class Shell:
    """`sh` in the container of --image. Both methods raise Lost, and must not overlap."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    async def run(self, *argv: object, limit_s: float) -> Ran:
        return await self._run(f"{_limited(argv, limit_s)} </dev/null 2>&1", limit_s)

    async def start(self, *argv: object, limit_s: float) -> None:
        await self._run(f"({_limited(argv, limit_s)} </dev/null >/dev/null 2>&1 &)", 0)

    async def _run(self, script: str, limit_s: float) -> Ran:
        lines = []
        try:
            async with asyncio.timeout(limit_s + _ANSWER_S):
                await self._stream.write(f"{script}; printf '\\n{_END} %s\\n' $?\n".encode())
                while not (line := await self._stream.read_line()).startswith(_END.encode()):
                    lines.append(line)
        except OSError as error:
            raise Lost(f"its shell does not answer: {str(error) or 'it timed out'}") from None
        return Ran(int(line.split()[1]), b"".join(lines).decode(errors="replace").strip())


def _limited(argv: Sequence[object], limit_s: float) -> str:
    return shlex.join(["timeout", "-s", "KILL", str(round(limit_s)), *map(str, argv)])


class Device(NamedTuple):
    """A link as its pod has it."""

    interface: str  # Empty for a device that has only RDMA.
    rdma_device: str = ""
    speed_mbps: int = 0


class Pod(NamedTuple):
    prober: Prober
    devices: dict[str, Device]  # By rail.
    shell: Shell | None = None
    address: str = ""  # On the cluster's own network.
