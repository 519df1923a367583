"""What the sections of the config have in common."""

import msgspec


class Section(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    pass
