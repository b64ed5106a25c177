"""Perfetto's protobuf."""

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.foreign.reading.unreadable import unknown


def recognises(source: Source) -> bool:
    return False


def read(source: Source, builder: Builder) -> None:
    raise unknown(source)
