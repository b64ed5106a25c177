"""The files that `perf record` writes. They share their decoder with live recordings."""

from timeloom.formats.build.builder import Builder
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.perf.abi import MAGIC


def recognises(source: Source) -> bool:
    return source.head.startswith((MAGIC, MAGIC[::-1]))


def read(source: Source, builder: Builder) -> None:
    from timeloom.formats.perf.datafile import read_perf_data

    read_perf_data(source.local(), builder, name=source.path)
