"""The addresses that a config's ranges give out on any node, to any device."""

from collections.abc import Iterator

from nicbus.config.sections.ipam import ranges_of
from nicbus.config.sections.ranges import Range, conflicts
from nicbus.config.setting import Section


def whole_ranges_of(config: Section) -> Iterator[Range]:
    """A range that is invalid, as a class's may be, gives none. Nor does one from a link."""
    for source in ranges_of(config):
        if source.subnet and not source.from_link and not conflicts(source, ""):
            start, end = source.range_start, source.range_end
            exclude = tuple(filter(None, source.exclude))
            yield Range(subnet=source.subnet, range_start=start, range_end=end, exclude=exclude)
