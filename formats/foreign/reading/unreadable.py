"""Files and folders that people bring and that no reader takes, each with the way to one that is read."""

import re
from pathlib import Path

from timeloom.formats.base.errors import TimeloomError, UnknownFormatError
from timeloom.formats.base.text import shell_words
from timeloom.formats.foreign.reading.source import Source
from timeloom.formats.registry import READERS

# In these sentences {} stands for the name as a shell takes it.
_UFTRACE = "a uftrace recording. Run `uftrace dump -d {} --chrome > trace.json`, and name that file"
_CUBE = (
    "a Score-P profile in the Cube format. Run the program with SCOREP_ENABLE_TRACING=true, "
    "and name its traces.otf2"
)
_HPCRUN = "raw HPCToolkit measurements. Run `hpcprof` of a version that writes experiment.xml, and name that"

_BY_START = (
    (rb"gmon[\0\1]\0\0[\0\1]", "gprof's raw data. Run `gprof PROGRAM {} > gprof.txt`, and name that file"),
    (rb"Ftrace!\0", "part of " + _UFTRACE.replace("{}", "FOLDER")),
    (rb"\x7fELF..........(\x04\0|\0\x04)", "a core dump. Open it with a debugger"),
    (rb"\x7fELF|#! ?/", "a program, not a trace. Record it with `timeloom record -- PROGRAM`"),
    (rb"(?=.{257}ustar)(anchor\.xml|\d+\.(data|index)|remapping\.spec)\0", _CUBE),
    (rb".{257}ustar[\0 ]|PK\x03\x04", "an archive. Unpack it, and name the trace in it"),
    (rb"HPCRUN-", _HPCRUN),
    (rb"MOJ[\1-\x1f]", "Austin's binary output. Run `mojo2austin {} samples.austin`, and name that file"),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4. Run `lz4 -d {}`, and name the result"),
    (
        rb"v [0-9a-f]+ [0-9a-f]+\n[XxI] ",
        "heaptrack's data. Run `heaptrack_print -f {} -F stacks.folded`, and name that file",
    ),
)

_BY_MEMBER = (
    ("task.txt", _UFTRACE),
    ("*.cubex", _CUBE),
    ("*.hpcrun", _HPCRUN),
    ("meta.db", "an HPCToolkit database of the binary kind. Only those with an experiment.xml are read"),
    ("samples/current", "OProfile's data. Run `opreport -l --session-dir {} > report.txt`, and name that"),
)

_ANCHORS = ("*.otf2", "experiment.xml", "experiment.xml.*", "data")


class PlainFolderError(UnknownFormatError):
    """A folder is no tool's own, so what it holds may be runs."""


def _refusal(path: Path, what: str) -> UnknownFormatError:
    return UnknownFormatError(f"{path} is {what.replace('{}', shell_words([str(path)]))}.")


def anchor_of(folder: Path) -> Path:
    """The file that stands for an OTF2 archive, an HPCToolkit database or `perf record --threads`."""
    if folder.suffix == ".spool":
        raise TimeloomError(f"{folder} is a spool. Build its trace with `timeloom recover`.")
    for pattern in _ANCHORS:
        found = sorted(path for path in folder.glob(pattern) if path.is_file())
        if len(found) > 1:
            raise TimeloomError(f"{folder} holds several traces. Name one, such as {found[0]}.")
        if found:
            return found[0]
    for pattern, what in _BY_MEMBER:
        if any(folder.glob(pattern)):
            raise _refusal(folder, what)
    raise PlainFolderError(
        f"{folder} is a folder with no OTF2 archive or HPCToolkit database in it. Name a file."
    )


def refuse_by_signature(source: Source) -> None:
    for signature, what in _BY_START:
        if re.match(signature, source.head, re.DOTALL):
            raise _refusal(source.path, what)


def unknown(source: Source) -> UnknownFormatError:
    """For a file that no reader knows."""
    if not source.head:
        return _refusal(source.path, "empty. Name a trace or a profile")
    return _refusal(
        source.path,
        "not a trace or a profile, to judge by its content. If it is one, give --input-format "
        f"(in Python, input_format) one of: {', '.join(READERS)}",
    )
