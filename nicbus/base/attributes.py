"""The values that a device's attribute can have."""

import msgspec


class Version(msgspec.Struct, frozen=True):
    """An attribute of the API's `version` type. Only a webhook gives these."""

    version: str


Attribute = str | bool | int | list[int] | Version
