"""The formats that can be read, and naming one in place of detection. This loads no array library."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from timeloom.formats.errors import TimeloomError

# Each format's module in formats/foreign, with NAME, recognises(source) and read(source, builder).
# The first that recognises a file reads it, so the least particular come last.
READERS = {
    "otf2": "otf2",
    "perf-data": "perf_data",
    "pstats": "pstats",
    "igprof": "igprof",
    "speedscope": "speedscope",
    "chrome": "chrome",
    "hpctoolkit": "hpctoolkit",
    "hpctoolkit-xml": "hpctoolkit_flat",
    "memcheck": "memcheck",
    "opreport-xml": "opreport_xml",
    "pprof": "pprof",
    "austin": "austin",
    "callgrind": "callgrind",
    "gprof": "gprof",
    "opreport": "opreport",
    "timereport": "timereport",
    "edm-size": "edm_size",
    "perf-script": "perf_script",
    "collapsed": "collapsed",
}

_named: ContextVar[str | None] = ContextVar("input format", default=None)


def named_format() -> str | None:
    return _named.get()


@contextmanager
def reading_as(name: str | None) -> Iterator[None]:
    """Within this, each file that is not a trace of ours is read as that format. With None it is detected."""
    if name not in (None, *READERS):
        raise TimeloomError(f"there is no input format {name!r}. Choose one of: {', '.join(READERS)}.")
    token = _named.set(name)
    try:
        yield
    finally:
        _named.reset(token)
