"""DeviceClasses, with the selectors and configs that claims have too."""

import msgspec

from nicbus import DRIVER
from nicbus.kube.objects import Fields, Object


class CelExpression(Fields, kw_only=True):
    expression: str = ""


class DeviceSelector(Fields, kw_only=True):
    cel: CelExpression = msgspec.field(default_factory=CelExpression)


class Opaque(Fields, kw_only=True):
    driver: str
    parameters: msgspec.Raw = msgspec.Raw()


class ConfigEntry(Fields, kw_only=True):
    source: str = ""  # FromClass or FromClaim. Only an allocation's entries have it.
    requests: tuple[str, ...] = ()
    opaque: Opaque | None = None

    @property
    def own_parameters(self) -> bytes | None:
        """The config as JSON, or None if it is for another driver."""
        if self.opaque is None or self.opaque.driver != DRIVER:
            return None
        return bytes(self.opaque.parameters)


class DeviceClassSpec(Fields, kw_only=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[ConfigEntry, ...] = ()


class DeviceClass(Object, kw_only=True):
    spec: DeviceClassSpec = msgspec.field(default_factory=DeviceClassSpec)
