"""The formats that are read and written, and naming one for an input. This loads no array library."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import NamedTuple

from timeloom.formats.base.errors import TimeloomError


class Format(NamedTuple):
    """Its modules are in formats/foreign. One that sets PUBLISHES gets the final name and `force`."""

    title: str
    reader: str | None  # Has recognises(source) and read(source, builder).
    writer: str | None = None  # Has write(trace, selection, path), which returns what was lost.
    names: str = ""  # Patterns for the outputs that imply it.


HDF5 = "hdf5"

# The first that recognises a file reads it, so the least particular come last.
FORMATS = {
    HDF5: Format("timeloom", None, "own_trace", "*.h5 *.hdf5"),
    "otf2": Format("OTF2", "otf2.reader", "otf2.writer", "*.otf2"),
    "csv": Format("flat profile", None, "flat_csv", "*.csv"),
    "autofdo": Format("clang's sample profile", None, "feedback.autofdo", "*.afdo"),
    "bolt": Format("BOLT's fdata", None, "feedback.bolt", "*.fdata"),
    "perf-data": Format("perf.data", "perf_data"),
    "pstats": Format("pstats", "pstats.reader", "pstats.writer", "*.pstats *.prof"),
    "igprof": Format("IgProf", "igprof"),
    "speedscope": Format(
        "speedscope JSON",
        "speedscope.reader",
        "speedscope.writer",
        "*.speedscope.json *.speedscope speedscope.json",
    ),
    "cpuprofile": Format("V8 .cpuprofile", "chrome.cpuprofile"),
    "firefox": Format("Firefox profile", "firefox.reader"),
    "chrome": Format("Chrome Trace Event JSON", "chrome.reader", "chrome.writer", "*.json"),
    "hpctoolkit": Format("HPCToolkit experiment.xml", "hpctoolkit.reader"),
    "hpctoolkit-xml": Format(
        "HPCToolkit PROFILE XML", "hpctoolkit.flat_reader", "hpctoolkit.flat_writer", "*.xml"
    ),
    "memcheck": Format("valgrind memcheck XML", "memcheck"),
    "opreport-xml": Format("opreport XML", "opreport.xml_reader"),
    "perfetto": Format(
        "Perfetto protobuf", "perfetto.reader", "perfetto.writer", "*.pftrace *.perfetto-trace"
    ),
    "pprof": Format("pprof", "pprof.reader", "pprof.writer", "*.pprof *.pb"),
    "ninja": Format("ninja log", "ninja_log"),
    "austin": Format("Austin", "austin"),
    "callgrind": Format(
        "callgrind", "callgrind.reader", "callgrind.writer", "*.callgrind callgrind.out* *.callgrind.out"
    ),
    "gprof": Format("gprof", "gprof"),
    "opreport": Format("opreport text", "opreport.reader"),
    "timereport": Format("CMSSW TimeReport", "cmssw.reader"),
    "edm-size": Format("CMSSW edmEventSize", "edm_size"),
    "perf-script": Format("perf script", "perf_script.reader"),
    "collapsed": Format("collapsed stacks", "collapsed.reader", "collapsed.writer", "*.folded *.collapsed"),
}
READERS = {name: known.reader for name, known in FORMATS.items() if known.reader}
WRITERS = {name: known.writer for name, known in FORMATS.items() if known.writer}

_named: ContextVar[str | None] = ContextVar("input format", default=None)


def load(module: str) -> ModuleType:
    return importlib.import_module(f"timeloom.formats.foreign.{module}")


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
