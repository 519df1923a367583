"""The interface of a cloud's module, and what several of them need."""

import abc
import time
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, TypeVar

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Device
from nicbus.config.faults import Fault
from nicbus.config.model import Config
from nicbus.providers.address import Address
from nicbus.providers.answers import BadAnswer, BadStatus, Identity
from nicbus.providers.http import Http, Response
from nicbus.settings.model import Settings

if TYPE_CHECKING:
    from nicbus.providers.child_profiles import Child

T = TypeVar("T")

REQUEST_S = 5.0
TOKEN_LIFE_S = 21600
MAX_TOKEN = 4096


class Cloud(abc.ABC):
    name: ClassVar[str]
    endpoint: ClassVar[str] = "http://169.254.169.254"
    # The variable by which the cloud's own libraries are given another endpoint.
    endpoint_variable: ClassVar[str] = ""
    # Files of /sys/class/dmi/id, each with text that shows the cloud.
    firmware: ClassVar[Sequence[tuple[str, str]]]
    # False if `config` is always empty, so that a claim need not wait for metadata.
    gives_config: ClassVar[bool] = False
    profile: ClassVar[str] = ""  # The name of its own profile for ipvlan children.

    def __init__(self, address: Address, settings: Settings) -> None:
        self.http, self.settings = Http(address, REQUEST_S), settings

    @abc.abstractmethod
    async def probe(self) -> None:
        """Return if this cloud's metadata service answers. Raises ProviderError."""

    @abc.abstractmethod
    async def fetch(self, faults: list[Fault]) -> None:
        """Read the metadata afresh. If this raises ProviderError, what was read before stays.

        A bad field that spoils no other is added to `faults` and left out.
        """

    @abc.abstractmethod
    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        """From the last fetch. Empty text counts as absent."""

    def config(self, device: Identity) -> Config:
        return Config()

    def child_config(self, child: "Child") -> Config:
        """The layer that `profile` gives. Raises ValueError while the parent lacks something."""
        return Config()

    def gives_only_children(self, device: Device) -> bool:
        """Whether the device stays on the node, and gives ipvlan children by default."""
        return False

    def against_moving(self, device: Device) -> str:
        """Why no pod may take a device that can't give children either, and what to do instead."""
        return ""

    def why_it_must_stay(self, device: Device, config: Config) -> str:
        """Empty unless the config would take a device that the cloud needs on the node."""
        kind, is_vfio = config.interface.type, bool(config.vf and config.vf.driver)
        if device.use == "share" or kind not in (None, "Passthrough"):
            return ""
        why = self.against_moving(device)
        if not why and (kind or is_vfio) and self.gives_only_children(device):
            field = "vf.driver" if is_vfio else "interface.type"
            why = f"on {self.name} it gives ipvlan children, so remove {field}"
        way_round = "To move it all the same, start nicbus with --profile-provider=none"
        return why and f"{why}. {way_round}"

    @property
    def child_range(self) -> str:
        """The subnet of all children, if there is one. The node may have no route into it."""
        return ""

    def may_describe(self, device: Identity) -> bool:
        """False if no metadata could add anything to the device, which then need not wait."""
        return True

    def covers(self, device: Identity) -> bool:
        """False if the metadata lists NICs and the last fetch did not list this one."""
        return True

    def is_in_firmware(self) -> bool:
        folder = self.settings.sysfs_root / "class/dmi/id"
        return any(mark in read_sysfs(folder / name) for name, mark in self.firmware)


def read_sysfs(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


async def optional(call: Awaitable[Response]) -> Response | None:
    """None if there is no such document. An outage is raised, so that the last answer is kept."""
    try:
        return await call
    except BadStatus as error:
        if error.status != 404:
            raise
        return None


def each(
    entries: Sequence[msgspec.Raw], shape: type[T], field: str, faults: list[Fault]
) -> Iterator[tuple[int, T]]:
    """The entries that can be read, with their positions. One NIC's fault harms no other."""
    for index, entry in enumerate(entries):
        try:
            yield index, msgspec.json.decode(entry, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            faults.append(Fault(f"{field}[{index}]", {}, str(error)))


def plain_mac(mac: str) -> str:
    return mac.lower().replace(":", "").replace("-", "")


class Tokens:
    """GETs under a session token, which is renewed before it ends and when it is refused."""

    def __init__(self, http: Http, header: str, *, tokenless_on: Sequence[int] = ()) -> None:
        self._http, self._header, self._tokenless_on = http, header, tokenless_on
        self._headers: dict[str, str] = {}
        self._renew_at = 0.0

    async def get(self, path: str) -> Response:
        if time.monotonic() < self._renew_at:
            try:
                return await self._http.call("GET", path, self._headers)
            except BadStatus as error:
                if error.status not in (401, 403):
                    raise
        await self._renew()
        return await self._http.call("GET", path, self._headers)

    async def _renew(self) -> None:
        self._headers, self._renew_at = {}, 0.0
        life = {f"{self._header}-ttl-seconds": str(TOKEN_LIFE_S)}
        try:
            answer = await self._http.call("PUT", "/latest/api/token", life)
        except BadStatus as error:
            if error.status in self._tokenless_on:
                return
            raise
        token = answer.text()
        if not (0 < len(token) <= MAX_TOKEN and token.isascii() and token.isprintable()):
            raise BadAnswer(f"{answer.call} answered with a token that does not fit in a header")
        self._headers = {self._header: token}
        self._renew_at = time.monotonic() + TOKEN_LIFE_S / 2
