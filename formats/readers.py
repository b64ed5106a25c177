"""The formats that can be read, and naming one in place of detection. This loads no array library."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from timeloom.formats.base.errors import TimeloomError

# Each format's module in formats/foreign, with NAME, recognises(source) and read(source, builder).
# The first that recognises a file reads it, so the least particular come last.
READERS = {
    "otf2": "otf2.reader",
    "perf-data": "perf_data",
    "pstats": "pstats.reader",
    "igprof": "igprof",
    "speedscope": "speedscope.reader",
    "chrome": "chrome.reader",
    "hpctoolkit": "hpctoolkit.reader",
    "hpctoolkit-xml": "hpctoolkit.flat_reader",
    "memcheck": "memcheck",
    "opreport-xml": "opreport.xml_reader",
    "pprof": "pprof.reader",
    "austin": "austin",
    "callgrind": "callgrind.reader",
    "gprof": "gprof",
    "opreport": "opreport.reader",
    "timereport": "timereport",
    "edm-size": "edm_size",
    "perf-script": "perf_script.reader",
    "collapsed": "collapsed.reader",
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
