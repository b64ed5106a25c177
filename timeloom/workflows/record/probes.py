"""Whether the functions of --probe are patched in memory, or get uprobes. Those of --args need patches."""

import errno
import os
import platform
import shutil
import stat
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from timeloom.formats.base.errors import RecordError, TimeloomError
from timeloom.recorder.launch import cannot_run
from timeloom.recorder.loaded_image import is_static
from timeloom.recorder.patching.binaries import Binary, Program
from timeloom.recorder.patching.planner import Planner
from timeloom.recorder.patching.words import Word, captured_words
from timeloom.recorder.uprobes.definition import tracefs
from timeloom.workflows.record.options import RecordOptions

if TYPE_CHECKING:
    from timeloom.recorder.uprobes.choice import Choice


class Probes(NamedTuple):
    planner: Planner | None
    uprobes: "Choice | None"


def _why_unpatched(options: RecordOptions, program: Program, logs_calls: bool) -> str:
    """Why the probe cannot get into the program, if it cannot."""
    if not options.command:
        return "a running process"
    if not logs_calls:
        return "with --no-instrument"
    status = os.stat(program.executable)
    for bit, owner, own in (
        (stat.S_ISUID, status.st_uid, os.getuid()),
        (stat.S_ISGID, status.st_gid, os.getgid()),
    ):
        if status.st_mode & bit and owner != own:
            return "a set-user-ID or set-group-ID program"
    with open(program.executable, "rb") as file:
        return "a static program" * is_static(file)


def _refuse_native(captured: list[tuple[str, Word]], program: Program, cause: str) -> None:
    """A word that names no file of the program may be meant for a module of Python."""
    for text, word in captured:
        if (path := program.library(word.library or "")) and Binary(path).find(word.pattern)[0]:
            raise TimeloomError(
                f"--args {text} names a native function, and timeloom cannot patch {cause} to read its"
                " arguments. Drop it, or pass them to a region of timeloom.h."
            )


def _words_of_triggers(options: RecordOptions, program: Program) -> list[str]:
    """For --probe, the native functions that they name. A name with a colon is a region's."""
    names = [each.pattern for each in options.parsed_triggers if not Word.of(each.pattern).library]
    return [f"{word.library}:{word.pattern}" for _, word in captured_words(names, program)]


def _uprobes(options: RecordOptions, program: Program, logs_calls: bool) -> Probes:
    from timeloom.recorder.uprobes.choice import choose  # Only this needs the disassembler at once.

    return Probes(None, choose(options.probes, program, options.rules, logs_calls))


def _choose(options: RecordOptions, program: Program, logs_calls: bool) -> Probes:
    captured = captured_words(options.args, program)
    cause = _why_unpatched(options, program, logs_calls)
    if obstacle := cause or "code for this CPU" * (platform.machine() != "x86_64"):
        _refuse_native(captured, program, obstacle)
        captured = []
    timed = [] if obstacle else _words_of_triggers(options, program)
    if not (options.probes or captured or timed):
        return Probes(None, None)
    if cause:
        if options.summarize:
            raise TimeloomError(f"--probe cannot patch {cause}, and uprobes log each call. Drop --summarize.")
        try:
            tracefs()
        except RecordError as error:
            raise RecordError(f"--probe cannot patch {cause}, and {error}") from None
        return _uprobes(options, program, logs_calls)
    planner = Planner([*options.probes, *timed], program, options.rules, options.progress, captured)
    if not planner.leftovers:
        return Probes(planner, None)
    if not (options.summarize or captured or options.last):
        with suppress(TimeloomError):
            tracefs()
            return _uprobes(options, program, logs_calls)
    raise planner.leftovers[0]


def choose_probes(options: RecordOptions, logs_calls: bool) -> Probes:
    """If a function that is named outright cannot be patched, all get uprobes, where those are allowed."""
    name = options.command[0] if options.command else None
    if name is not None and not shutil.which(name):
        raise cannot_run(name, errno.EACCES if "/" in name and os.access(name, os.F_OK) else errno.ENOENT)
    try:
        return _choose(options, Program(name, options.pid), logs_calls)
    except OSError as error:
        raise RecordError(
            f"cannot read the program for --probe or --args: {error}. Check that it exists."
        ) from None
